/* What a node remembers of its ring's recent past: figures, events, and the progress of a move. */
#ifndef ADMIN_HISTORY_H
#define ADMIN_HISTORY_H

#include "admin/report_problems.h"

#define HISTORY_STEP_S 2
#define HISTORY_SAMPLES 450
#define HISTORY_EVENTS 100

struct history;

struct history *history_new(void);
void history_free(struct history *history);
/* With what report_problems makes of that situation. */
void history_note(struct history *history, const struct report_situation *situation,
                  const json_t *problems, uint32_t to_settle, struct instant now);

/* These return new references; doc/monitoring.md describes them. */
json_t *history_samples(const struct history *history, struct instant now);
json_t *history_events(const struct history *history);
/* Null if no partitions are `left` to settle. */
json_t *history_progress(const struct history *history, uint32_t left, struct instant now);

#endif

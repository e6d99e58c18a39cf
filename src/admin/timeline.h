/*
 * What a node remembers of its ring's recent past: figures, events, and the progress of a move. It
 * also logs when errors and warnings begin and end.
 */
#ifndef ADMIN_TIMELINE_H
#define ADMIN_TIMELINE_H

#include "admin/report_problems.h"

#define TIMELINE_STEP_S 2
#define TIMELINE_SAMPLES 450
#define TIMELINE_EVENTS 100

struct timeline;

struct timeline *timeline_new(void);
void timeline_free(struct timeline *timeline);
/* With what report_problems makes of that situation. */
void timeline_note(struct timeline *timeline, const struct report_situation *situation,
                   const json_t *problems, uint32_t to_settle, struct instant now);

/* These return new references; doc/monitoring.md describes them. */
json_t *timeline_samples(const struct timeline *timeline, struct instant now);
json_t *timeline_events(const struct timeline *timeline);
/* Null if no partitions are `left` to settle. */
json_t *timeline_progress(const struct timeline *timeline, uint32_t left, struct instant now);

#endif

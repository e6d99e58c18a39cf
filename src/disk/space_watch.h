/*
 * Measures the directory and its filesystem on a thread of its own, so that the figures are fresh
 * however long the writers' jobs take. All calls but the first three are safe on any thread.
 */
#ifndef DISK_SPACE_WATCH_H
#define DISK_SPACE_WATCH_H

#include "disk/journal.h"

struct space_watch;

struct space_watch *space_watch_new(struct volume *volume, const struct journal *journal);
/* After the first space_watch_publish. */
void space_watch_start(struct space_watch *watch);
/* Once the volume is `closing`, and nobody else uses the watch. */
void space_watch_close(struct space_watch *watch);

/* Takes what only a writer knows, as of a checkpoint, and measures the rest at once. */
void space_watch_publish(struct space_watch *watch, struct log_space log, uint64_t reusable_bytes);
/* Between checkpoints. Returns the size of the whole table, with that of its log. */
uint64_t space_watch_set_log_bytes(struct space_watch *watch, uint64_t log_bytes);
/* Brings `space` up to date. */
void space_watch_poll(struct space_watch *watch, struct disk_space *space);

#endif

/* Moves dirty items to the table, and asks for checkpoints. Owns `drain`. */
#ifndef STORE_DRAIN_H
#define STORE_DRAIN_H

#include "store/state.h"

/* Starts or continues a drain. True if it has more to do without waiting for the disk. */
bool drain_run(struct store *store);
void drain_finish(struct store *store, struct disk_job *job);
bool drain_is_complete(const struct store *store);
/* Whether a job in flight has a row there, which the table may therefore still lack. */
bool drain_has_position(const struct store_partition *partition, uint32_t position);

#endif

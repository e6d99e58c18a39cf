/* Decides when the disk should give space back, and asks it to. Owns `reclaim`. */
#ifndef STORE_RECLAIM_H
#define STORE_RECLAIM_H

#include "store/state.h"

/* Once a turn. It keeps at most one job in flight, so drains and it take turns. */
void reclaim_run(struct store *store);
void reclaim_finish(struct store *store, const struct disk_job *job);

#endif

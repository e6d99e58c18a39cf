/* Applies the journal's records at a start, through the calls that made them. */
#ifndef STORE_REPLAY_H
#define STORE_REPLAY_H

#include "base/reader.h"

/* As disk_recovery's `replay`. */
bool replay_batch(void *store, struct reader batch, uint64_t position);

#endif

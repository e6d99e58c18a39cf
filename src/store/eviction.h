/* Keeps the RAM table within its limit. Owns `ghosts`. */
#ifndef STORE_EVICTION_H
#define STORE_EVICTION_H

#include "store/state.h"

/* Compacts and evicts to stay within the limit. True if another turn would get further. */
bool eviction_run(struct store *store);

#endif

/* Watches what the nodes evict, so that the checker lets those items vanish and no others. */
#ifndef SIM_EVICTIONS_H
#define SIM_EVICTIONS_H

#include "world.h"

/* NULL if the settings ask for no eviction. */
struct evictions *evictions_new(const struct world *world);
void evictions_free(struct world *world);
/* After each of the machine's turns. */
void evictions_watch(struct machine *machine);
/* Adds the moves of the horizon over the key to the history. */
void evictions_permit(struct world *world, char *key, enum key_class class);
/* Whether it is full, and has nothing left that it may evict. */
bool evictions_exhausted(const struct machine *machine);

#endif

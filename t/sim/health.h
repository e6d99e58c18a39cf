/* Looks into the nodes. The functions for world_await say what is still amiss, or return NULL. */
#ifndef SIM_HEALTH_H
#define SIM_HEALTH_H

#include "world.h"

/* Every node runs, knows the true members, is ready and settled, and owes no hint. */
const char *health_unsettled(struct world *world);
/* That, and each partition is on the nodes that the placement names, alike on all of them. */
const char *health_diverged(struct world *world);
const char *health_tombstones(struct world *world);

/* Of a settled ring: a bit for each machine that owns the partition. */
uint64_t health_owners(const struct world *world, uint32_t partition);
/* Whether its node has joined, and hears every member. */
bool health_linked(const struct machine *machine);
/* Traces what each node knows of each partition, to explain a ring that does not heal. */
void health_trace(const struct world *world);

#endif

/* What a ring of hundreds of nodes costs. */
#ifndef SIM_LARGE_RING_H
#define SIM_LARGE_RING_H

#include "world.h"

/* Of a ring that has just formed: prints its balance, and its traffic at rest and for a join. */
void large_ring_measure(struct world *world);

#endif

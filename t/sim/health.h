/* Looks into the nodes. Each function says what is still amiss, or returns NULL. */
#ifndef SIM_HEALTH_H
#define SIM_HEALTH_H

#include "world.h"

/* Every node runs, knows the true members, is ready and settled, and owes no hint. */
const char *health_unsettled(struct world *world);
/* That, and each partition is on the nodes that the placement names, alike on all of them. */
const char *health_diverged(struct world *world);
const char *health_tombstones(struct world *world);

#endif

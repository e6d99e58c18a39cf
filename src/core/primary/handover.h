/* Decides when a primary retires, and in whose favour. It acts only through primary_retire. */
#ifndef CORE_PRIMARY_HANDOVER_H
#define CORE_PRIMARY_HANDOVER_H

#include "core/primary/primary.h"

/* Who could take over from a node that stops; 0 if nobody. */
uint64_t handover_successor(const struct primary *primary);
/* Retires for an owner that ranks above this node, once that is up to date. */
void handover_to_rightful(struct primary *primary);
/* True if the owners, the primary and the replicas are all as they should be. */
bool handover_at_rest(const struct primary *primary);
/* Retires if this node is stopping or unfit, and for a new election if its epoch cannot go on. */
void handover_if_needed(struct primary *primary);

#endif

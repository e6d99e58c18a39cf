/* What every node knows of the others: who leads each partition, and what each can take. */
#ifndef QUORUM_ROUTE_H
#define QUORUM_ROUTE_H

#include "quorum/core.h"

/* Sets `known` and what follows from it. */
void route_know(struct node *node, struct partition *partition, const struct state *state);
/* Forgets who the primary is. */
void route_lose(struct node *node, struct partition *partition);
/* Tells everyone, this node included, that it leads the partition under a committed state. */
void route_announce(struct node *node, struct partition *partition, const struct state *state);
/* Tells everyone that it no longer does. `successor`, unless 0, is to stand at once. */
void route_resign(struct node *node, struct partition *partition, uint32_t epoch,
                  uint64_t successor);
/* Brings a contact that has just connected up to date. */
void route_greet(struct node *node, struct contact *contact);
/* Tells everyone of this node's room, if that has changed, or if `force`. */
void route_update_status(struct node *node, bool force);

/* The slots of `known` whose nodes answer. */
static inline unsigned route_up(const struct partition *partition)
{
    unsigned up = 0;
    FOR_EACH_BIT (slot, state_listed(&partition->known))
        up |= (unsigned)contact_up(partition->listed[slot]) << slot;
    return up;
}

/* Whether enough owners answer for there to be a primary, if they are caught up. */
bool route_majority_up(struct node *node, const struct partition *partition);

bool route_on_route(struct node *node, const struct delivery *delivery);
bool route_on_superseded(struct node *node, const struct delivery *delivery);
bool route_on_resign(struct node *node, const struct delivery *delivery);
bool route_on_status(struct node *node, const struct delivery *delivery);

#endif

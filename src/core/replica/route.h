/*
 * Who leads each partition, as far as this node has heard. It writes struct route, and counts in
 * `route_changes` each change that waiting requests should see.
 */
#ifndef CORE_REPLICA_ROUTE_H
#define CORE_REPLICA_ROUTE_H

#include "core/replica/partition.h"

/* The slots of `known` whose nodes answer. */
static inline unsigned route_up(const struct partition *partition)
{
    unsigned up = 0;
    FOR_EACH_BIT (slot, state_listed(&partition->route.known))
        up |= (unsigned)contact_up(partition->route.listed[slot]) << slot;
    return up;
}

/* Sets `known` and what follows from it. */
void route_know(struct node *node, struct partition *partition, const struct state_record *state);
/* Forgets who the primary is. */
void route_lose(struct node *node, struct partition *partition);
/* Keeps `leaderless_since_us`. */
void route_review(const struct node *node, struct partition *partition);
/*
 * The epochs and stamps that it has heard of are of another history, and say nothing of this one.
 */
void route_forget_history(struct partition *partition);
/* The same, and forgets the primary too. */
void route_reset(struct partition *partition);
/* Whether enough owners answer for there to be a primary, if they are caught up. */
bool route_majority_up(struct node *node, const struct partition *partition);
/* Takes `primary` to lead the partition under that committed state record. */
void route_learn(struct node *node, struct partition *partition, struct contact *primary,
                 const struct state_record *state, uint64_t committed);
/* Tells everyone, this node included, that it leads the partition under a committed state. */
void route_announce(struct node *node, struct partition *partition,
                    const struct state_record *state);
/* Tells everyone that it no longer does. `successor`, unless 0, is to stand at once. */
void route_resign(struct node *node, struct partition *partition, uint32_t epoch,
                  uint64_t successor);
/* Tells a contact that has just connected which partitions this node leads. */
void route_greet(struct node *node, struct contact *contact);

#endif

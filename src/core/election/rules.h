/* Who may stand, and whose votes make a primary. These only look, and write nothing. */
#ifndef CORE_ELECTION_RULES_H
#define CORE_ELECTION_RULES_H

#include "core/replica/partition.h"

#define ABSTAIN_US (300 * MILLISECOND_US)

/* The slots of the nodes whose data the operator has declared lost. */
unsigned election_written_off(const struct node *node, const struct state_record *state);
/*
 * A guess, far too high, at the epochs that written-off voters reached unknown to the rest. To use
 * one again would give a new value the CAS token of a lost one.
 */
uint32_t election_lost_epochs(const struct node *node, const struct state_record *state);
/* The voters that still count. An empty set agrees to anything. */
struct voters election_remaining_voters(const struct node *node, const struct state_record *state);
/*
 * Whether the slots in `granted`, of which `filled` have lost nothing, hold every acknowledged
 * write.
 */
bool election_elects(const struct node *node, const struct state_record *state, unsigned granted,
                     unsigned filled);
/* How many live voters should stand before this node. */
unsigned election_betters(struct node *node, const struct partition *partition,
                          const struct state_record *state);
/*
 * A node that has just restarted has forgotten its request ids, and as an elector would leave the
 * writes in flight in doubt. It lets the others go first, if they can do without it.
 */
bool election_abstains(const struct node *node, const struct partition *partition);
/* Whether this node has not led the partition since its start, and by its own data needs nobody's
 * vote. */
bool election_unopposed(const struct node *node, const struct partition *partition,
                        const struct state_record *state);
/* Whether to ask all members: nobody leads, and all who know that they vote may be gone. */
bool election_may_probe(const struct node *node, const struct partition *partition);
bool election_may_stand(struct node *node, const struct partition *partition,
                        const struct state_record *state);
/* Drops those who will never vote. If nobody is left, this node starts the partition anew. */
void election_forget_the_gone(const struct node *node, struct state_record *state,
                              unsigned electors);

#endif

/*
 * Elections, as candidate and as voter. It writes each partition's struct election, and changes a
 * replica or a primary only by their own calls.
 *
 * A candidate first asks for a pre-vote, which binds nobody and fails while the voters hear a
 * primary. Then it prepares, as in Paxos: it asks them to promise its epoch durably. Each epoch is
 * promised once, so it has at most one primary.
 *
 * The voters that promised, its electors, must hold every acknowledged write between them: they are
 * a majority of replicas that have lost nothing, or else all the owners.
 */
#ifndef CORE_ELECTION_ELECTION_H
#define CORE_ELECTION_ELECTION_H

#include "core/protocol/control_messages.h"
#include "core/replica/partition.h"
#include "core/shared/delivery.h"

void elections_open(struct node *node);
/* Gives up this node's campaign, if it has one. */
void election_abandon(struct node *node, const struct partition *partition);
void elections_close(struct node *node);
/* Whether it has voted, or been told of a successor, and has yet to hear of the outcome. */
bool election_pending(const struct node *node, const struct partition *partition);
/* A primary has announced itself. */
void election_note_primary(struct node *node, const struct partition *partition);
/* Stands for a partition that this node does not lead, if it is time to. */
void election_review(struct node *node, struct partition *partition);
/* The last primary has named `candidate` to follow it. */
void election_expect(struct node *node, struct partition *partition, struct contact *candidate);
/*
 * Ends the partition's primary, if it has one, and expects the successor that it was retiring for.
 */
void election_hand_over(struct node *node, struct partition *partition);
bool election_on_campaign(struct node *node, const struct delivery *delivery);
void election_take_vote(struct node *node, const struct delivery *delivery,
                        const struct message_vote *vote, struct reader intents);

#endif

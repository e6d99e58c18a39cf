/*
 * Elections. A candidate first polls, which binds nobody and fails while the voters hear a primary;
 * then it asks them to promise its epoch durably. Each epoch is promised once, so it has at most
 * one primary.
 *
 * The voters that promised must hold every acknowledged write between them: they are a majority of
 * replicas that have lost nothing, or else all the owners.
 */
#ifndef QUORUM_ELECTION_H
#define QUORUM_ELECTION_H

#include "quorum/core.h"

/* Stands for a partition that this node does not lead, if it is time to. */
void election_review(struct node *node, struct partition *partition);
/* The last primary has named `candidate` to follow it. */
void election_expect(struct node *node, struct partition *partition, struct contact *candidate);
void election_abandon(struct partition *partition);

bool election_on_campaign(struct node *node, const struct delivery *delivery);
bool election_on_vote(struct node *node, const struct delivery *delivery);

#endif

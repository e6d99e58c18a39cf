/*
 * What other nodes say about who leads a partition, and what follows for this node's primary, its
 * campaign, its replica and its route. It keeps no state, and acts by those parts' own calls.
 */
#ifndef CORE_ROLE_FOLLOW_H
#define CORE_ROLE_FOLLOW_H

#include "core/replica/partition.h"
#include "core/shared/delivery.h"

bool follow_on_state(struct node *node, const struct delivery *delivery);
bool follow_on_route(struct node *node, const struct delivery *delivery);
bool follow_on_superseded(struct node *node, const struct delivery *delivery);
bool follow_on_resign(struct node *node, const struct delivery *delivery);
bool follow_on_vote(struct node *node, const struct delivery *delivery);
/* The link to the contact has ended, and with it every stream between the two. */
void follow_lose_contact(struct node *node, struct partition *partition,
                         const struct contact *contact);

#endif

/*
 * What each node says of itself: its room, its health and its read policies. This writes those
 * fields of every contact, this node's own included.
 */
#ifndef CORE_REPLICA_STATUS_H
#define CORE_REPLICA_STATUS_H

#include "core/shared/delivery.h"

void status_open(struct node *node);
/* The policies have changed. */
void status_reconfigure(struct node *node);
void status_send(const struct node *node, struct contact *to);
/* Tells everyone of this node's room, if that has changed, or if `force`. */
void status_update(struct node *node, bool force);
/* With one replica a hint has one holder, and may still be there when the ring has more. */
void status_review_replicas(struct node *node);
void status_set_slow(struct node *node, bool slow);
void status_set_stuck(struct node *node, bool stuck);
void status_set_stalled(struct node *node, bool stalled);
void status_set_stopping(struct node *node);
bool status_on_status(struct node *node, const struct delivery *delivery);

#endif

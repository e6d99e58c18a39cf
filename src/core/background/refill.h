/*
 * Anti-entropy at the follower (anti_entropy.h). It answers only the primary whose stream it
 * follows, stores the rows that this copies, and declares the replica up to date at the end.
 */
#ifndef CORE_BACKGROUND_REFILL_H
#define CORE_BACKGROUND_REFILL_H

#include "core/shared/delivery.h"

void refill_open(struct node *node);
void refill_close(struct node *node);
bool refill_on_compare(struct node *node, const struct delivery *delivery);
bool refill_on_list(struct node *node, const struct delivery *delivery);
bool refill_on_copy(struct node *node, const struct delivery *delivery);
bool refill_on_copies(struct node *node, const struct delivery *delivery);
/* Asks for more copies, as far as this node's own admission controller allows. */
void refill_run(struct node *node);
bool refill_on_finish(struct node *node, const struct delivery *delivery);

#endif

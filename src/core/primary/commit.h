/*
 * Commits entries in order as their acknowledgements come, answers their proposals, and puts state
 * records into effect. quorum.h says when an entry may commit.
 */
#ifndef CORE_PRIMARY_COMMIT_H
#define CORE_PRIMARY_COMMIT_H

#include "core/shared/delivery.h"

void commit_advance(struct node *node);
/* Takes an acknowledgement, of another node or of this node's own replicas. */
void commit_note_ack(struct node *node, struct contact *from, uint64_t written, uint64_t synced);
bool commit_on_ack(struct node *node, const struct delivery *delivery);

#endif

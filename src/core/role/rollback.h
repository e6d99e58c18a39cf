/*
 * Decides that this node's data has gone back in time (replica/runs.h), or that another node's has.
 * It keeps no state. Nothing is erased when that is found: the node gives up its roles, and every
 * replica counts as behind until it is refilled.
 */
#ifndef CORE_ROLE_ROLLBACK_H
#define CORE_ROLE_ROLLBACK_H

#include "core/replica/partition.h"
#include "core/shared/delivery.h"

/* Once the replicas are loaded. The host's volatile record may show a rollback at once. */
void rollback_begin_run(struct node *node);
bool rollback_on_remembered(struct node *node, const struct delivery *delivery);
/*
 * Looks at another node's state for signs that this node is an old copy of a sole voter, which
 * needs nobody's vote. False if the copy has acknowledged writes of its own, and so must not go on.
 */
bool rollback_meet(struct node *node, struct partition *partition,
                   const struct state_record *state);
/* Whether a primary's state descends from what this node knows. May roll this node back. */
bool rollback_admits(struct node *node, const struct contact *from, struct partition *partition,
                     const struct state_record *state);

#endif

/*
 * Tells the peers and the host's volatile record how far this node's journal has come, and
 * remembers the same for the peers (runs.h). It writes the node's runs and each contact's.
 */
#ifndef CORE_REPLICA_POSITIONS_H
#define CORE_REPLICA_POSITIONS_H

#include "core/protocol/control_messages.h"
#include "core/replica/partition.h"
#include "core/shared/delivery.h"

/* As runs_add, and stores the run. */
void positions_begin_run(struct node *node, uint64_t lost_run);
/* After each store_poll. */
void positions_note_progress(struct node *node);
/* Stores what peers have told since the last call. */
void positions_save(struct node *node);
/* Says back what the contact told last. This is the first message on every link. */
void positions_greet(struct contact *contact);
/* Takes the contact's greeting. False if it remembers more of this node than this node has. */
bool positions_greeted(struct node *node, struct contact *from,
                       const struct message_position *remembered);
/* Tells the contact how far this node has come, if that is news to it. */
void positions_announce(struct node *node, struct contact *to);
bool positions_on_position(struct node *node, const struct delivery *delivery);
/* A client's write is about to be acknowledged by a partition's only voter. */
void positions_note_lone_write(struct node *node);
/* Once no member has found it out, what it has written alone is of the ring's own history. */
void positions_review(struct node *node);
/* That node shows the history of a lone founder, which the ring has left behind. */
void positions_note_divergence(struct node *node, const struct contact *from);

#endif

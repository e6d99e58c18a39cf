/*
 * Finds out that this node's data has gone back in time: a restored snapshot, a cloned volume, or
 * writes that the kernel dropped. The node cannot tell by itself, so others remember for it.
 *
 * Each start begins a run, with a number above all before. A node tells its peers its run and how
 * far its journal is synced, ahead of any acknowledgement that rests on that. They store it, and
 * say it back as the first thing on every link. The node knows where its last runs ended, so a
 * position beyond that, or a run that it never had, shows that it has lost something. The host's
 * volatile record is one more such memory, which also covers what was not yet synced.
 *
 * Nothing is erased when that is found. Every partition counts as behind until it is refilled.
 */
#ifndef QUORUM_ROLLBACK_H
#define QUORUM_ROLLBACK_H

#include "quorum/core.h"

/* The node's stored part. An empty reader is a node without a past. */
void rollback_open(struct node *node, struct reader *in);
void rollback_encode(const struct node *node, struct buffer *out);
/* Whether the host's volatile record shows that the last run has lost no unsynced write. */
bool rollback_kept_unsynced(const struct node *node);
/* Once the partitions are loaded. */
void rollback_begin_run(struct node *node);
/* After each store_poll. */
void rollback_note_progress(struct node *node);
/* Stores what peers have told since the last call. */
void rollback_save(struct node *node);

void rollback_greet(struct contact *contact);
/* Tells the contact how far this node has come, if that is news to it. */
void rollback_announce(struct node *node, struct contact *to);

/* A client's write is about to be acknowledged on this node's word alone. */
void rollback_note_lone_write(struct node *node, const struct partition *partition);
/*
 * Looks at another node's state for signs that this node is an old copy of the founder. False if
 * that has acknowledged writes of its own, and so must not go on.
 */
bool rollback_meet(struct node *node, struct partition *partition, const struct state *state);
/* Whether a primary's state descends from what this node knows. */
bool rollback_admits(struct node *node, const struct contact *from, struct partition *partition,
                     const struct state *state);
/* Before a new primary's state is accepted: drops rows that would bring the dead back. */
void rollback_discard(struct node *node, struct partition *partition, const struct state *state);

bool rollback_on_position(struct node *node, const struct delivery *delivery);
bool rollback_on_remembered(struct node *node, const struct delivery *delivery);

#endif

/*
 * Brings a follower in step with its primary. This one path settles a new epoch, heals a replica
 * that was away, fills a new owner, and checks for silent divergence.
 *
 *   primary                         follower
 *   COMPARE (Merkle root)       ->
 *                               <-  LEAVES, unless it has the same root
 *   LIST (a run of leaves)      ->
 *                               <-  LISTING (keys and stamps)
 *   COPIES of what it lacks     ->
 *                               <-  COPIES_TAKEN, when it has a time slice for more
 *   FINISH                      ->
 *                               <-  FINISH_REPLY, once all that is synced
 *
 * COMPARE travels in the stream of writes, so both trees are read at the same cut however busy the
 * partition is. Keys written after the cut reach the follower by the stream, and are passed over.
 *
 * While the partition is unsettled the follower is an elector, and a key that differs is settled
 * and written again. Afterwards the primary's row is the truth: it is copied to a follower that is
 * behind, and written again over one that holds an orphan.
 */
#ifndef REPAIR_COMPARE_H
#define REPAIR_COMPARE_H

#include "quorum/lead.h"

enum leaves_verdict {
    LEAVES_SAME,
    LEAVES_UNSURE, /* ask again when the follower's drain has caught up */
    LEAVES_FOLLOW,
};

/* ---- The primary's side: compare.c ---- */

/* Starts the comparisons that are due. */
void compare_review(struct lead *lead);
/* Moves the active ones on. */
void compare_run(struct node *node);
void compare_abandon(struct follower *follower);
/* 0 if any leaf is unsure. */
uint64_t compare_root(const struct store_summary *summary);

bool compare_on_leaves(struct node *node, const struct delivery *delivery);
bool compare_on_listing(struct node *node, const struct delivery *delivery);
bool compare_on_copies_taken(struct node *node, const struct delivery *delivery);
bool compare_on_finish_reply(struct node *node, const struct delivery *delivery);
bool compare_on_mend(struct node *node, const struct delivery *delivery);
bool compare_on_compare_all(struct node *node, const struct delivery *delivery);

/* ---- The follower's side: refill.c ---- */

/* Asks for more copies, as far as this node's own admission controller allows. */
void refill_run(struct node *node);
bool compare_on_compare(struct node *node, const struct delivery *delivery);
bool compare_on_list(struct node *node, const struct delivery *delivery);
bool compare_on_copies(struct node *node, const struct delivery *delivery);
bool compare_on_copy(struct node *node, const struct delivery *delivery);
bool compare_on_finish(struct node *node, const struct delivery *delivery);

/* Ends a frame of anti-entropy, and counts it. */
static inline void compare_end_message(struct node *node, struct contact *to, size_t start)
{
    node->counters.repair_bytes += to->peer->out.size - start + RING_FRAME_HEADER_BYTES;
    peer_end(to->peer, start);
}

#endif

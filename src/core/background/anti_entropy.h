/*
 * Anti-entropy at the primary: brings a follower up to date. This one path reconciles a new epoch,
 * heals a replica that was away, fills a new owner, and checks for silent divergence. It writes its
 * own comparisons, and tells the primary what they found. refill.h is the follower's side.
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
 * COMPARE travels in the stream of writes, so both trees are of the same snapshot however busy the
 * partition is. Keys written after that reach the follower by the stream, and are passed over.
 *
 * While the partition is unreconciled the follower is an elector, and a key that differs is
 * reconciled. Afterwards the primary's row is the truth: it is copied to a follower that lags, and
 * written again over one that holds an orphan.
 */
#ifndef CORE_BACKGROUND_ANTI_ENTROPY_H
#define CORE_BACKGROUND_ANTI_ENTROPY_H

#include "core/primary/primary.h"
#include "core/protocol/repair_messages.h"
#include "core/shared/delivery.h"

_Static_assert(STORE_LEAVES == MESSAGE_LEAVES_COUNT, "LEAVES carries a whole tree");

void anti_entropy_open(struct node *node);
void anti_entropy_close(struct node *node);
void anti_entropy_begin(struct primary *primary);
/* After every comparison has been abandoned. */
void anti_entropy_end(struct primary *primary);
/* Has the follower compared as soon as may be. */
void anti_entropy_schedule(struct primary *primary, unsigned slot);
/* 0 if any leaf is inexact. */
uint64_t anti_entropy_root(const struct store_summary *summary);
/* Ends the comparison with that follower, if there is one. */
void anti_entropy_abandon(struct primary *primary, unsigned slot);
/* Starts the comparisons that are due. */
void anti_entropy_review(struct primary *primary);
bool anti_entropy_on_leaves(struct node *node, const struct delivery *delivery);
bool anti_entropy_on_listing(struct node *node, const struct delivery *delivery);
bool anti_entropy_on_copies_taken(struct node *node, const struct delivery *delivery);
/* Moves the active ones on. */
void anti_entropy_run(struct node *node);
bool anti_entropy_on_finish_reply(struct node *node, const struct delivery *delivery);
bool anti_entropy_on_read_repair(struct node *node, const struct delivery *delivery);
bool anti_entropy_on_compare_all(struct node *node, const struct delivery *delivery);
/* Has every primary of the ring compare all its partitions now. */
void anti_entropy_compare_all(struct node *node);

#endif

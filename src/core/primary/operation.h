/*
 * The proposals that wait at a primary. Most run to their end on the stack. One that must wait, for
 * the disk, the electors, room, or an earlier command or intent on its key, is copied into the
 * primary's `waiting` list, and executed again each time that something it waited for has come.
 */
#ifndef CORE_PRIMARY_OPERATION_H
#define CORE_PRIMARY_OPERATION_H

#include "core/primary/primary.h"
#include "core/shared/delivery.h"

void operations_open(struct node *node);
void operations_close(struct node *node);
/*
 * Takes a command from a coordinator, on any node. True if it has run, and waits for its commit at
 * most.
 */
bool operation_submit(struct node *node, struct contact *from, const struct store_key *key,
                      const struct message_forward *forward, struct transfer *transfer);
bool operation_on_forward(struct node *node, const struct delivery *delivery);
/* The coordinator gives an intent up, or the source passes that on. */
bool operation_on_release(struct node *node, const struct delivery *delivery);
/* Reconciles a key for no client, and writes it again if its stamp is below `rewrite_below`. */
void operation_rewrite(struct primary *primary, const struct store_key *key,
                       uint64_t rewrite_below);
/* Tries again those that wait for room or a slice, and ends those that have waited too long. */
void operation_review(struct primary *primary);
/* Whether one that waits was first sent in an earlier epoch. No later primary could answer it. */
bool operation_any_retried(const struct primary *primary);
/* What the oldest waits for, if it is a client's. For operators. */
bool operation_awaited(const struct primary *primary, enum request_wait *wait);
/* Drops every waiting operation; with `tell`, its coordinator is redirected. */
void operation_abandon(struct primary *primary, bool tell);
/*
 * Takes an elector's answer. Returns the partition if that shows its primary to be deposed, or
 * NULL.
 */
struct partition *operation_take_fetched(struct node *node, const struct contact *from,
                                         const struct message_fetch_reply *reply);
/* Runs those that wait for a prefix's eviction again, in the order in which they began to. */
void operations_retry_quotas(struct node *node);

#endif

/*
 * The hint table: degraded writes, one for each key, kept until background/handoff.h has delivered
 * them. A write that merely missed an owner needs no entry here, since the primary has the row and
 * finds it by anti-entropy. It writes the store's table of hints, which all partitions share.
 */
#ifndef CORE_REPLICA_HINTS_H
#define CORE_REPLICA_HINTS_H

#include "core/shared/delivery.h"

static inline struct store_key hints_key(const struct node *node, const struct store_key *key)
{
    struct store_key hint = *key;
    hint.partition = node->identity.partitions;
    return hint;
}

void hints_open(struct node *node);
void hints_close(struct node *node);
uint64_t hints_count(const struct node *node);
/* Whether this node has a hint, or holds tombstones for an import. */
bool hints_outstanding(const struct node *node);
/* No hint that this node has, or will take, is born before this. */
uint64_t hints_floor(struct node *node);
/* Keeps the floor where it is, as a hint would. Holds nest. */
void hints_hold(struct node *node);
void hints_release(struct node *node);
/*
 * Decides between a key's row (stamp 0: none) and a degraded write: the later birth wins, and sets
 * of siblings merge. False if nothing changes. `later` may point into node->scratch.
 */
bool hints_supersede(struct node *node, const struct row *current, const struct row *offered,
                     struct row *later);
bool hints_on_hint(struct node *node, const struct delivery *delivery);

#endif

/*
 * The hint table: degraded writes, one for each key, kept until the key's primary has taken or
 * refused them. A write that merely missed an owner needs no entry here, since the primary has the
 * row and finds it by comparison.
 */
#ifndef REPAIR_HINTS_H
#define REPAIR_HINTS_H

#include "quorum/core.h"

void hints_open(struct node *node);
/* Starts or goes on with a round of deliveries. */
void hints_run(struct node *node);
uint64_t hints_count(const struct node *node);
/* Whether this node has a hint, or holds tombstones for an import. */
bool hints_outstanding(const struct node *node);
/* No hint that this node has, or will take, is born before this. */
uint64_t hints_floor(struct node *node);

/*
 * Decides between a key's row (stamp 0: none) and a degraded write: the later birth wins, and sets
 * of siblings merge. False if nothing changes. `later` may point into node->scratch.
 */
bool hints_supersede(struct node *node, const struct row *current, const struct row *offered,
                     struct row *later);

static inline struct store_key hints_key(const struct node *node, const struct store_key *key)
{
    struct store_key hint = *key;
    hint.partition = node->shape.partitions;
    return hint;
}

bool hints_on_hint(struct node *node, const struct delivery *delivery);

#endif

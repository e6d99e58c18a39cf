/*
 * The hint table: degraded writes, one for each key, kept until background/handoff.h has delivered
 * them. A write that merely missed an owner needs no entry here, since the primary has the row and
 * finds it by anti-entropy. It writes the store's table of hints, which all partitions share.
 */
#ifndef CORE_REPLICA_HINTS_H
#define CORE_REPLICA_HINTS_H

#include "core/shared/delivery.h"

/*
 * A report that expects no hints is a lease: for this long, primaries take it that no client has
 * been told of a hint on that node. So a hint or an import waits until the last such lease has run
 * out.
 */
#define HINT_LEASE_US (400 * MILLISECOND_US)
#define HINT_LEASE_HONOURED_US (HINT_LEASE_US / 8 * 9)

static inline struct store_key hints_key(const struct node *node, const struct store_key *key)
{
    struct store_key hint = *key;
    hint.partition = node->identity.partitions;
    return hint;
}

void hints_open(struct node *node);
void hints_close(struct node *node);
uint64_t hints_count(const struct node *node);
void hints_tick(struct node *node);
/* Whether it has a hint or holds tombstones for an import, or lately did, or may soon. */
bool hints_expected(const struct node *node);
/* How much longer the leases may last that it gave before it expected any. */
uint32_t hints_lease_left_us(const struct node *node);
/* It takes no hint born before this, now or later. */
uint64_t hints_oldest_taken(const struct node *node);
/* Nor does it have one that was born before this. */
uint64_t hints_floor(struct node *node);
/* Keeps the floor where it is, as a hint would. Holds nest. */
void hints_hold(struct node *node);
void hints_release(struct node *node);
bool hints_held(const struct node *node);
/*
 * Decides between a key's row (stamp 0: none) and a degraded write: the later birth wins, and sets
 * of siblings merge. False if nothing changes. `later` may point into node->scratch.
 */
bool hints_supersede(struct node *node, const struct row *current, const struct row *offered,
                     struct row *later);
bool hints_on_hint(struct node *node, const struct delivery *delivery);

#endif

/*
 * Whether a prefix has room for a write: under its quota, and if it is never evicted, in the
 * owners' stores. It writes `quotas`.
 *
 * Hashes are even, so no node needs the ring's total. The partitions that it owns may hold their
 * share of a quota, and so may those that it leads, which are the only ones that it can evict from.
 */
#ifndef CORE_PRIMARY_QUOTA_H
#define CORE_PRIMARY_QUOTA_H

#include "core/primary/primary.h"
#include "core/shared/retention.h"

enum quota_verdict {
    QUOTA_FITS,
    QUOTA_NEEDS_ROW, /* the key's row is on disk */
    QUOTA_WAITS,     /* for an eviction */
    QUOTA_EXCEEDED,
    QUOTA_CROWDED, /* the owners take no more that is never evicted */
};

void quotas_open(struct node *node);
void quotas_close(struct node *node);
void quotas_tick(struct node *node);
enum quota_verdict quota_check(struct primary *primary, const struct store_key *key,
                               const struct row *row);
/* The bytes of that rule's items that this node should evict from the partitions that it leads. */
uint64_t quota_excess_bytes(struct node *node, size_t rule);
/* Some of them have gone. */
void quota_note_eviction(struct node *node, size_t rule);
/* Once a write waits, all that add to its prefix do, until this. False if none did. */
bool quota_end_wait(struct node *node, size_t rule);

/* If not, every write fits. */
static inline bool quota_may_bind(const struct node *node)
{
    return node->retention->any_quota || node->retention->any_never;
}

#endif

/*
 * Which items may be evicted, by the policies of all the members together. Each member announces
 * its `evict` and `quota` keys in its info, so they hold while it is away. Where members differ,
 * the setting that loses less wins: a key is never evicted if any member says so, and a prefix has
 * a quota only if every member gives it one, and then the largest.
 *
 * It writes `retention`, and tells the store what to count and what never to evict.
 */
#ifndef CORE_SHARED_RETENTION_H
#define CORE_SHARED_RETENTION_H

#include "core/protocol/state_record.h"
#include "core/shared/context.h"

struct node_retention {
    struct buffer announced; /* by this node */
    uint64_t ring_version;   /* of what follows */
    uint64_t digest;         /* of the members' announcements */
    bool any_never, any_quota;
    struct buffer members; /* of struct retention_member, one for each different announcement */
    /* What the store counts: this node's prefixes, then those that only others never evict. */
    struct buffer counted; /* size:1 and the bytes, for each */
    struct prefix_table *counted_table;
    size_t rule_count;
    struct retention_rule {
        uint64_t quota_bytes; /* 0 is none */
        uint64_t evictions;   /* by this node as a primary */
        bool never_evicted;
    } rules[]; /* for each of this node's */
};

/* Also makes the node's `prefixes`. */
void retention_open(struct node *node);
/* The rules have changed. */
void retention_reconfigure(struct node *node);
void retention_close(struct node *node);
/* When the store has opened, and whenever the members may have changed. */
void retention_review(struct node *node);
bool retention_never_evicts(const struct node *node, const uint8_t *key, size_t size);
/* The list of prefix_floor.h that leaves each key that is never evicted its floor in `state`. */
void retention_list_floors(const struct node *node, const struct state_record *state,
                           struct buffer *list);
/* Counts it, and tells whoever watches. `used` is a birth, as late as its last known use. */
void retention_count_eviction(struct node *node, struct evicted_item item, uint64_t used);

#endif

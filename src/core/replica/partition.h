/*
 * One partition on one node, and when it is next to be reviewed (role/review.h). A review is how
 * one part tells the others that something about the partition has changed.
 */
#ifndef CORE_REPLICA_PARTITION_H
#define CORE_REPLICA_PARTITION_H

#include <sys/param.h>

#include "core/replica/replica_state.h"
#include "core/replica/route_state.h"
#include "core/shared/context.h"

struct partition {
    /* Written by primary/ alone. */
    struct primary *primary; /* while this node is, or is becoming, the primary */
    uint8_t primary_state;   /* here, so that a read need not follow that pointer */

    uint32_t index;
    struct replica replica;
    alignas(CACHE_LINE_BYTES) struct route route;
};

struct partition_reviews {
    bool due;
    uint64_t at_us[]; /* for each partition */
};

static inline bool replica_filled(const struct partition *partition)
{
    return STATE_BIT(partition->replica.state) & REPLICA_FILLED_STATES;
}

static inline bool replica_up_to_date(const struct partition *partition)
{
    return STATE_BIT(partition->replica.state) & REPLICA_UP_TO_DATE_STATES;
}

static inline bool replica_rolled_back(const struct partition *partition)
{
    return STATE_BIT(partition->replica.state) & REPLICA_ROLLED_BACK_STATES;
}

static inline const struct state_record *partition_latest_state(const struct partition *partition)
{
    return state_supersedes(&partition->route.known, &partition->replica.accepted)
               ? &partition->route.known
               : &partition->replica.accepted;
}

/* The three cache lines that a request reads. */
static inline void partition_prefetch(const struct partition *partition)
{
    cache_prefetch(partition);
    cache_prefetch((const char *)partition + CACHE_LINE_BYTES);
    cache_prefetch(&partition->route);
}

/* The first step of prefetching all that a command on this hash will touch. */
static inline void partition_prefetch_key(const struct node *node, uint32_t index, uint64_t hash)
{
    partition_prefetch(&node->partitions[index]);
    if (node->store)
        store_prefetch_bucket(node->store, index, hash);
}

/* The store's answer, less a row that the accepted state has killed. An absent row has stamp 0. */
static inline enum store_answer replica_filter(const struct node *node, const struct store_key *key,
                                               struct row *row, enum store_answer answer)
{
    if (answer == STORE_FOUND &&
        !state_keeps(&node->partitions[key->partition].replica.accepted, row))
        answer = STORE_ABSENT;
    if (answer != STORE_FOUND)
        row->stamp = 0;
    return answer;
}

static inline enum store_answer replica_get(const struct node *node, const struct store_key *key,
                                            struct row *row, struct store_use *use)
{
    return replica_filter(node, key, row, store_get(node->store, key, row, use));
}

/* The same by store_get_header. */
static inline enum store_answer replica_get_header(const struct node *node,
                                                   const struct store_key *key, struct row *row)
{
    return replica_filter(node, key, row, store_get_header(node->store, key, row));
}

static inline struct prefix_flush partition_flush_over(const struct node *node,
                                                       const struct state_record *state,
                                                       const uint8_t *key, size_t size)
{
    return state->flush_count
               ? prefix_flushes_over(state_flushes(state), node->identity.ring_id, key, size)
               : (struct prefix_flush){0};
}

/*
 * Whether flush_prefix has killed the item. Like one that has expired, it is replicated and
 * reconciled as any other row until the primary has replaced it with a tombstone.
 */
static inline bool replica_flushed(const struct node *node, const struct store_key *key,
                                   const struct row *row)
{
    const struct state_record *state = &node->partitions[key->partition].replica.accepted;
    return state->flush_count && row_alive(row) &&
           row->stamp < partition_flush_over(node, state, key->bytes, key->size).stamp;
}

/* replica_get for a reader, to whom such an item is absent. */
static inline enum store_answer replica_read(const struct node *node, const struct store_key *key,
                                             struct row *row, struct store_use *use)
{
    enum store_answer answer = replica_get(node, key, row, use);
    if (!replica_flushed(node, key, row))
        return answer;
    row->stamp = 0;
    return STORE_ABSENT;
}

/* The same as `get`, which is one of those two, once a row that the page cache has is loaded. */
static inline enum store_answer replica_load_cached(struct node *node, __typeof__(replica_get) *get,
                                                    const struct store_key *key, struct row *row,
                                                    struct store_use *use)
{
    enum store_answer answer = get(node, key, row, use);
    return answer == STORE_ON_DISK && store_load_cached(node->store, key) ? get(node, key, row, use)
                                                                          : answer;
}

/* Has the partition reviewed, at the end of this turn or at the first tick from `at_us` on. */
static inline void partition_review_at(struct node *node, const struct partition *partition,
                                       uint64_t at_us)
{
    uint64_t *review_at_us = &node->reviews->at_us[partition->index];
    *review_at_us = MIN(*review_at_us, at_us);
    node->reviews->due |= at_us <= node->now.steady_us;
}

static inline void partition_review(struct node *node, const struct partition *partition)
{
    partition_review_at(node, partition, 0);
}

void partitions_open(struct node *node);
void partitions_close(struct node *node);
void partitions_review_all(struct node *node);
/* The time of some reviews may have come. */
void partitions_tick(struct node *node);
/* Calls `review` for those that are due. Each is due at least once a second. */
void partitions_run_reviews(struct node *node,
                            void (*review)(struct node *node, struct partition *partition));
/* The place of a node in a partition's desired owners, or REPLICAS_MAX. */
unsigned partition_rank(const struct node *node, const struct partition *partition, uint64_t id);

#endif

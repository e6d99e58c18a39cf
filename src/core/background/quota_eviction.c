/*
 * A round scans the partitions that had the oldest items at their last scan, and takes from each
 * what is older than most other partitions' oldest. So a new item does not go merely for being
 * alone in its partition.
 */
#include "core/background/quota_eviction.h"

#include <stdlib.h>

#include "core/primary/operation.h"
#include "core/primary/quota.h"
#include "core/primary/replication.h"
#include "core/shared/continuation.h"

#define ROUND_SCANS_MAX 32
#define PARTITION_SHARE 8 /* a scan takes one item, or at most one part in so many */
#define IDLE_PAUSE_US (20 * MILLISECOND_US)

struct quota_round {
    uint64_t *oldest; /* for each partition: no item was last used before this birth */
    unsigned scans;   /* of the round under way */
    uint64_t next_us;
};

struct quota_rounds {
    uint64_t generation; /* of the rules */
    size_t count;
    struct quota_round each[];
};

struct quota_victim {
    uint64_t used, stamp, hash;
    size_t key_offset;
    uint32_t bytes, expires_s;
    uint8_t key_size;
    bool fetched;
};

struct quota_scan {
    struct continuation continuation;
    struct partition *partition;
    uint32_t epoch;
    uint64_t generation;
    size_t rule;
    uint64_t cutoff, bytes;
    struct buffer victims, keys;
};

struct quota_rank {
    uint64_t oldest;
    uint32_t partition;
};

void quota_eviction_open(struct node *node)
{
    size_t count = node->config->rule_count;
    node->quota_rounds =
        must_calloc(1, sizeof *node->quota_rounds + count * sizeof node->quota_rounds->each[0]);
    node->quota_rounds->count = count;
}

void quota_eviction_close(struct node *node)
{
    for (size_t i = 0; i < node->quota_rounds->count; i++)
        free(node->quota_rounds->each[i].oldest);
    free(node->quota_rounds);
}

void quota_eviction_reconfigure(struct node *node)
{
    uint64_t generation = node->quota_rounds->generation;
    quota_eviction_close(node);
    quota_eviction_open(node);
    node->quota_rounds->generation = generation + 1;
}

static void release(void *self)
{
    struct quota_scan *scan = self;
    buffer_free(&scan->victims);
    buffer_free(&scan->keys);
}

/* As a birth. Only the reads that this node has served count, and only while the row is in RAM. */
static uint64_t last_used(const struct node *node, const struct partition *partition,
                          const struct scanned_row *scanned)
{
    struct store_key key = scanned_key(scanned, partition->index);
    if (row_expired(&scanned->row, node->now_s) || replica_flushed(node, &key, &scanned->row))
        return 0;
    struct store_use use = {.now_s = node->now_s};
    struct row row;
    if (store_get(node->store, &key, &row, &use) != STORE_FOUND || !use.fetched)
        return scanned->row.born;
    return MAX(scanned->row.born, node->now_born - use.idle_s * (SECOND_US / BORN_TICK_US));
}

static void note_victim(struct quota_scan *scan, const struct scanned_row *scanned)
{
    const struct node *node = scan->continuation.node;
    const struct row *row = &scanned->row;
    if (!row_alive(row) ||
        prefix_table_find(node->prefixes, row->key, row->key_size) != scan->rule ||
        !state_keeps(&scan->partition->replica.accepted, row) ||
        retention_never_evicts(node, row->key, row->key_size))
        return;
    struct quota_victim victim = {.used = last_used(node, scan->partition, scanned),
                                  .stamp = row->stamp,
                                  .hash = scanned->hash,
                                  .key_offset = scan->keys.size,
                                  .bytes = (uint32_t)row_item_bytes(row),
                                  .expires_s = row->expires_s,
                                  .key_size = row->key_size};
    victim.fetched = victim.used > row->born;
    buffer_put(&scan->victims, &victim, sizeof victim);
    buffer_put(&scan->keys, row->key, row->key_size);
}

static int by_use(const void *left, const void *right)
{
    const struct quota_victim *a = left, *b = right;
    if (a->used != b->used)
        return a->used < b->used ? -1 : 1;
    return (a->stamp > b->stamp) - (a->stamp < b->stamp);
}

static void evict(struct quota_scan *scan, struct primary *primary,
                  const struct quota_victim *victim)
{
    struct node *node = primary->node;
    struct store_key key =
        context_key(node, scan->keys.bytes + victim->key_offset, victim->key_size, victim->hash);
    struct row row;
    if (replica_get(node, &key, &row, NULL) != STORE_ON_DISK && row.stamp != victim->stamp)
        return;
    struct evicted_item item = {.key = key.bytes,
                                .key_size = key.size,
                                .value_size = victim->bytes - key.size,
                                .expires_s = victim->expires_s,
                                .fetched = victim->fetched};
    if (victim->used)
        retention_count_eviction(node, item, victim->used);
    replicate_rewrite(primary, &key, NULL, primary_born(primary), (struct primary_reply){0});
}

static void conclude(struct quota_scan *scan, struct primary *primary)
{
    struct node *node = primary->node;
    struct quota_round *rounds = &node->quota_rounds->each[scan->rule];
    struct quota_victim *victims = BUFFER_ITEMS(&scan->victims, struct quota_victim);
    size_t count = BUFFER_COUNT(&scan->victims, struct quota_victim), taken = 0;
    if (count)
        qsort(victims, count, sizeof *victims, by_use);
    uint64_t before = rounds->oldest[scan->partition->index];
    uint64_t most = MIN(scan->bytes, quota_excess_bytes(node, scan->rule));
    for (uint64_t freed = 0; taken < count && freed < most; taken++) {
        if (victims[taken].used > scan->cutoff)
            break;
        evict(scan, primary, &victims[taken]);
        freed += victims[taken].bytes;
    }
    rounds->oldest[scan->partition->index] = taken < count ? victims[taken].used : node->now_born;
    if (taken)
        quota_note_eviction(node, scan->rule);
    if (count && (taken || rounds->oldest[scan->partition->index] != before))
        rounds->next_us = 0;
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct quota_scan *scan = context;
    struct node *node = scan->continuation.node;
    if (scan->generation != node->quota_rounds->generation) {
        continuation_free(&scan->continuation);
        return;
    }
    struct primary *primary = primary_of(scan->partition, scan->epoch);
    for (size_t i = 0; primary && i < count; i++)
        note_victim(scan, &rows[i]);
    if (primary && next != SCAN_END) {
        context_scan(node, scan->partition->index, next, SCAN_END, 0, scanned, scan);
        return;
    }
    if (primary)
        conclude(scan, primary);
    node->quota_rounds->each[scan->rule].scans--;
    continuation_free(&scan->continuation);
}

static int by_oldest(const void *left, const void *right)
{
    const struct quota_rank *a = left, *b = right;
    if (a->oldest != b->oldest)
        return a->oldest < b->oldest ? -1 : 1;
    return (a->partition > b->partition) - (a->partition < b->partition);
}

/* Returns how many have items. Busy ones count, or the rest would lose new items in their stead. */
static size_t rank_partitions(const struct node *node, size_t rule, struct quota_rank *ranks)
{
    size_t count = 0;
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        const struct partition *partition = &node->partitions[i];
        if (primary_serving(partition) && store_prefix_usage(node->store, i, rule).items)
            ranks[count++] = (struct quota_rank){node->quota_rounds->each[rule].oldest[i], i};
    }
    qsort(ranks, count, sizeof *ranks, by_oldest);
    return count;
}

static bool is_busy(const struct primary *primary)
{
    return primary->unreconciled || primary_room_for(primary, QUORUM_MAJORITY) == ROOM_BACKLOGGED;
}

static void start_round(struct node *node, size_t rule, uint64_t excess)
{
    struct quota_round *rounds = &node->quota_rounds->each[rule];
    if (!rounds->oldest)
        rounds->oldest = must_calloc(node->identity.partitions, sizeof *rounds->oldest);
    rounds->next_us = node->now.steady_us + IDLE_PAUSE_US; /* unless it gets somewhere */
    struct quota_rank *ranks = must_malloc(node->identity.partitions * sizeof *ranks);
    size_t count = rank_partitions(node, rule, ranks);
    for (size_t i = 0; i < (count + 1) / 2 && rounds->scans < ROUND_SCANS_MAX && excess; i++) {
        if (is_busy(node->partitions[ranks[i].partition].primary))
            continue;
        struct store_usage usage = store_prefix_usage(node->store, ranks[i].partition, rule);
        struct quota_scan *scan = continuation_new(node, sizeof *scan, release);
        scan->partition = &node->partitions[ranks[i].partition];
        scan->epoch = scan->partition->primary->epoch;
        scan->generation = node->quota_rounds->generation;
        scan->rule = rule;
        scan->bytes = usage.bytes / MIN(usage.items, PARTITION_SHARE);
        /* Among many items, the oldest of a partition are about as old as those of the others. */
        scan->cutoff =
            usage.items >= 2 * PARTITION_SHARE || count == 1 ? UINT64_MAX : ranks[count / 2].oldest;
        excess -= MIN(excess, ranks[i].oldest ? scan->bytes : 0);
        rounds->scans++;
        context_scan(node, ranks[i].partition, 0, SCAN_END, 0, scanned, scan);
    }
    free(ranks);
}

void quota_eviction_run(struct node *node)
{
    for (size_t i = 0; node->retention->any_quota && i < node->config->rule_count; i++) {
        const struct quota_round *rounds = &node->quota_rounds->each[i];
        if (!node->retention->rules[i].quota_bytes || rounds->scans ||
            node->now.steady_us < rounds->next_us)
            continue;
        if (quota_end_wait(node, i))
            operations_retry_quotas(node);
        uint64_t excess = quota_excess_bytes(node, i);
        if (excess)
            start_round(node, i, excess);
    }
}

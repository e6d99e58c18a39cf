/*
 * What stays in RAM: S3-FIFO (Yang et al., SOSP 2023) on the arena's queues. A new item is on
 * probation, and moves to the main queue only if it is used there, or comes back soon after it
 * left; so a scan displaces little. In the main queue each use buys an item one more round.
 */
#include "store/eviction.h"

#include "store/ages.h"
#include "store/crawl.h"
#include "store/crawl_queue.h"
#include "store/drain.h"
#include "store/prefixes.h"
#include "store/rows.h"

#define PROBATION_SHARE 10 /* it gives way while it holds more than one part in so many */
/* Items are taken so many at a time, so that their buckets can be prefetched. */
#define STRIDE 16
/* The items that one turn may look at, and how many more for each that it wrote. */
#define TURN_ITEMS 4096
#define ARRIVAL_ITEMS 16
#define PURGE_ITEM_BYTES 128 /* that a purge goes through, for each of those items */
#define PURGE_STEP_BYTES (32u << 10)
#define PURGE_SLACK_SHARE 8 /* live rows wait for it until RAM is one part in so many over */

struct eviction_candidate {
    uint64_t reference, hash;
    struct store_partition *partition;
};

/* Of one turn, in items. */
struct eviction_effort {
    int64_t allowance;
    uint64_t fruitless; /* looked at since the last that could be dealt with */
};

/* There is about one ghost for each item in RAM; newer ones overwrite older ones. */
static void fit_ghosts(struct store *store)
{
    uint64_t items = 1;
    for (uint32_t i = 0; i <= store->config.partitions; i++)
        items += store->partitions[i].index.count;
    sketch_fit(&store->ghosts, items);
    store->ghosts_until_fitted = items / 4 + STRIDE;
}

static void add_ghost(struct store *store, uint64_t hash)
{
    if (!store->ghosts_until_fitted--)
        fit_ghosts(store);
    sketch_mention(&store->ghosts, hash);
}

static size_t take_front(struct store *store, struct arena_segment *segment,
                         struct eviction_candidate *candidates)
{
    uint64_t references[STRIDE];
    size_t count = arena_front(&store->space.arena, segment, references, STRIDE);
    for (size_t i = 0; i < count; i++) {
        const struct item *item = arena_item(&store->space.arena, references[i]);
        uint64_t hash = item_hash(&store->space, item);
        uint32_t partitions = store->config.partitions;
        uint32_t number =
            item_use(item) & ITEM_HINT ? partitions : hash_partition(hash, partitions);
        candidates[i] =
            (struct eviction_candidate){references[i], hash, &store->partitions[number]};
        store_prefetch_bucket(store, number, hash);
    }
    return count;
}

static struct index_slot slot_of(const struct eviction_candidate *candidate)
{
    return index_locate(&candidate->partition->index, candidate->hash, candidate->reference);
}

static void requeue(struct store *store, struct index_slot slot, enum arena_queue queue)
{
    slot_set_reference(slot, arena_move(&store->space.arena, slot_reference(slot), queue));
}

/* Returns the number of items moved. */
static size_t empty_segment(struct store *store, struct arena_segment *segment)
{
    struct arena *arena = &store->space.arena;
    struct eviction_candidate candidates[STRIDE];
    size_t moved = 0;
    while (!arena_segment_is_free(segment)) {
        size_t count = take_front(store, segment, candidates);
        for (size_t i = 0; i < count; i++)
            requeue(store, slot_of(&candidates[i]), arena_queue_of(arena, candidates[i].reference));
        moved += count;
    }
    return moved;
}

static bool over_limit(const struct store *store)
{
    return ram_bytes(store) > store->limits.ram_bytes;
}

/* Dead space is cheaper to gather the more there is, so more is allowed while RAM is ample. */
static bool wasteful(const struct store *store)
{
    const struct arena *arena = &store->space.arena;
    uint64_t allowed = arena->used_bytes / (over_limit(store) ? 16 : 4);
    return arena->dead_bytes > allowed + 2 * (uint64_t)arena->segment_bytes;
}

static bool pinned(const struct store *store, const struct eviction_candidate *candidate,
                   struct index_slot slot, uint32_t use)
{
    if (store->config.memory_only)
        return use & ITEM_HINT;
    return slot_dirty(slot) ||
           drain_has_position(candidate->partition, hash_position(candidate->hash));
}

static void evict(struct store *store, const struct eviction_candidate *candidate,
                  struct index_slot slot, uint32_t use, bool dead)
{
    if (store->config.memory_only) {
        store->counters.evictions += !dead;
    } else if (!(use & ITEM_GONE)) {
        store->counters.ram_demotions++;
        crawl_note_demotion(store, candidate->partition, candidate->hash);
    }
    rows_release(store, candidate->partition, candidate->hash, slot);
}

/* What was just stored must stay, even if all else is in use, while the main queue has others. */
static bool too_young(const struct store *store, const struct eviction_candidate *candidate,
                      const struct row *row)
{
    return store->config.memory_only &&
           ages_is_young(store, partition_number(store, candidate->partition), row->stamp,
                         store->space.arena.queue_bytes[QUEUE_MAIN] / 2);
}

static void note_eviction(struct store *store, const struct eviction_candidate *candidate,
                          const struct row *row)
{
    prefixes_note_eviction(store, row);
    if (!evictions_observed(store->config.evictions))
        return;
    struct store_key key = {.bytes = row->key,
                            .size = row->key_size,
                            .hash = candidate->hash,
                            .partition = partition_number(store, candidate->partition)};
    struct store_use use = {.now_s = store->now_s};
    store_get(store, &key, &(struct row){0}, &use);
    evictions_tell(store->config.evictions, &(struct evicted_item){.key = row->key,
                                                                   .key_size = row->key_size,
                                                                   .value_size = row->value_size,
                                                                   .now_s = store->now_s,
                                                                   .expires_s = row->expires_s,
                                                                   .idle_s = use.idle_s,
                                                                   .fetched = use.fetched});
}

enum eviction_verdict {
    VERDICT_DEALT_WITH,
    VERDICT_PASSED_OVER,
    VERDICT_TOO_SOON, /* for it and for all behind it */
};

/* For the oldest item of a queue. */
static enum eviction_verdict judge(struct store *store, const struct eviction_candidate *candidate,
                                   enum arena_queue queue)
{
    struct index_slot slot = slot_of(candidate);
    struct item *item = slot_item(&store->space, slot);
    uint32_t use = item_use(item), heat = use & ITEM_HEAT;
    struct row row;
    item_read(item, &row);
    /* With a disk, a tombstone that is in use saves reads. */
    bool dead =
        row_below(&row, candidate->partition->floors) ||
        (store->config.memory_only ? row_dead(store, &row) : row_expired(&row, store->now_s));
    if (heat > HEAT_NEW && !dead) {
        item_set_use(item, use - (queue == QUEUE_MAIN ? 1 : heat - HEAT_NEW));
        requeue(store, slot, QUEUE_MAIN);
        return VERDICT_DEALT_WITH;
    }
    if (pinned(store, candidate, slot, use)) {
        requeue(store, slot, queue);
        return VERDICT_PASSED_OVER;
    }
    if (!dead && store->config.memory_only && prefixes_never_evicted(store, &row)) {
        requeue(store, slot, QUEUE_MAIN);
        return queue == QUEUE_MAIN ? VERDICT_PASSED_OVER : VERDICT_DEALT_WITH;
    }
    if (!dead && too_young(store, candidate, &row)) {
        if (queue == QUEUE_PROBATION)
            return VERDICT_TOO_SOON;
        requeue(store, slot, queue);
        return VERDICT_DEALT_WITH;
    }
    if (queue == QUEUE_PROBATION)
        add_ghost(store, candidate->hash);
    if (!dead && store->config.memory_only)
        note_eviction(store, candidate, &row);
    evict(store, candidate, slot, use, dead);
    return VERDICT_DEALT_WITH;
}

/* Most of what is pinned is new, and does not count against probation's share. */
static enum arena_queue queue_to_shorten(const struct store *store)
{
    const struct arena *arena = &store->space.arena;
    uint64_t pinned_bytes = store->dirty_bytes + store->drain.flight_bytes;
    bool probation = !arena->queue_bytes[QUEUE_MAIN] ||
                     arena->queue_bytes[QUEUE_PROBATION] >
                         pinned_bytes + arena_live_bytes(arena) / PROBATION_SHARE;
    return probation ? QUEUE_PROBATION : QUEUE_MAIN;
}

/* True if it got anywhere. */
static bool shorten(struct store *store, enum arena_queue queue, struct eviction_effort *effort)
{
    struct arena_segment *oldest = TAILQ_FIRST(&store->space.arena.queues[queue]);
    if (!oldest)
        return false;
    struct eviction_candidate candidates[STRIDE];
    size_t count = take_front(store, oldest, candidates);
    for (size_t i = 0; i < count; i++)
        rows_prefetch_absence(store, candidates[i].partition, candidates[i].hash);
    bool progress = false;
    enum eviction_verdict verdict = VERDICT_PASSED_OVER;
    for (size_t i = 0; i < count && verdict != VERDICT_TOO_SOON && over_limit(store); i++) {
        verdict = judge(store, &candidates[i], queue);
        progress |= verdict == VERDICT_DEALT_WITH;
        effort->fruitless = verdict == VERDICT_DEALT_WITH ? 0 : effort->fruitless + 1;
    }
    effort->allowance -= STRIDE;
    return progress;
}

static bool can_evict(const struct store *store)
{
    return evicts_by_itself(store) && over_limit(store) &&
           arena_live_bytes(&store->space.arena) > store->dirty_bytes;
}

/* Where leaving RAM is the end, dead rows go before live ones. False if none are to be found. */
static bool purge(struct store *store, int64_t *allowance)
{
    uint64_t limit = store->limits.ram_bytes;
    if (!store->config.memory_only || ram_bytes(store) > limit + limit / PURGE_SLACK_SHARE)
        return false;
    struct store_partition *partition = crawl_can_step(store) ? NULL : ages_next_purge(store);
    if (partition) {
        partition->crawl.purges = true;
        crawl_review(store, partition);
    }
    uint64_t bytes = crawl_run(store, PURGE_STEP_BYTES);
    *allowance -= (int64_t)bytes / PURGE_ITEM_BYTES;
    return bytes;
}

/* Pinned items in the main queue shield none on probation, nor young ones there the rest. */
static bool shorten_either(struct store *store, struct eviction_effort *effort)
{
    if (queue_to_shorten(store) == QUEUE_MAIN)
        return shorten(store, QUEUE_MAIN, effort) || shorten(store, QUEUE_PROBATION, effort);
    return shorten(store, QUEUE_PROBATION, effort) ||
           (store->config.memory_only && shorten(store, QUEUE_MAIN, effort));
}

/* One page a turn. True if there was one. */
static bool compact_indexes(struct store *store)
{
    const struct pool_page *page = pool_sparse_page(&store->space.pool);
    for (uint32_t i = 0; page && i <= store->config.partitions; i++)
        index_vacate(&store->partitions[i].index, &store->space, page);
    return page;
}

bool eviction_run(struct store *store)
{
    if (rows_free_cleared(store))
        return true;
    struct arena *arena = &store->space.arena;
    int64_t allowance = TURN_ITEMS + ARRIVAL_ITEMS * (int64_t)store->arrivals;
    if (!compact_indexes(store) && store->now.steady_us - store->arrived_us > SECOND_US / 10)
        pool_trim(&store->space.pool);
    if (store->arrivals)
        store->arrived_us = store->now.steady_us;
    store->arrivals = 0;
    bool progress = false;
    struct arena_segment *sparse;
    while (allowance > 0) {
        if (wasteful(store) && (sparse = arena_sparse_segment(arena)))
            allowance -= (int64_t)empty_segment(store, sparse);
        else if (!can_evict(store) || !purge(store, &allowance))
            break;
        progress = true;
    }
    /* The queues may take turns, so one round of both can take twice their items. */
    struct eviction_effort effort = {.allowance = allowance};
    while (effort.allowance > 0 && effort.fruitless < 2 * arena->item_count && can_evict(store))
        progress |= shorten_either(store, &effort);
    arena_trim(arena,
               store->limits.ram_bytes - MIN(ram_overhead_bytes(store), store->limits.ram_bytes));
    return progress && effort.allowance <= 0;
}

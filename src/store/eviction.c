/*
 * What stays in RAM: S3-FIFO (Yang et al., SOSP 2023) on the arena's queues. A new item is on
 * probation, and moves to the main queue only if it is used there, or comes back soon after it
 * left; so a scan displaces little. In the main queue each use buys an item one more round.
 */
#include <stdlib.h>

#include "store/internal.h"

#define PROBATION_SHARE 10 /* it gives way while it holds more than one part in so many */
/* Items are taken so many at a time, so that their buckets can be prefetched. */
#define STRIDE 16
/* The items that one turn may look at, and how many more for each that it wrote. */
#define TURN_ITEMS 4096
#define ARRIVAL_ITEMS 16

struct candidate {
    uint64_t reference, hash;
    struct partition *partition;
};

static uint16_t *ghost_of(const struct ghosts *ghosts, uint64_t hash)
{
    return &ghosts->marks[(uint64_t)hash_position(hash) * ghosts->count >> 32];
}

static uint16_t ghost_mark(uint64_t hash)
{
    return (uint16_t)(hash >> 32) | 1;
}

/* There is about one ghost for each item in RAM; newer ones overwrite older ones. */
static void fit_ghosts(struct store *store)
{
    uint64_t items = 1;
    for (uint32_t i = 0; i <= store->config.partitions; i++)
        items += store->partitions[i].index.count;
    struct ghosts *ghosts = &store->ghosts;
    if (ghosts->count < items / 2 + 1 || ghosts->count > 2 * items) {
        free(ghosts->marks);
        ghosts->count = MIN(items, UINT32_MAX);
        ghosts->marks = must_calloc(ghosts->count, sizeof *ghosts->marks);
    }
    ghosts->until_fitted = items / 4 + STRIDE;
}

static void add_ghost(struct store *store, uint64_t hash)
{
    if (!store->ghosts.until_fitted--)
        fit_ghosts(store);
    *ghost_of(&store->ghosts, hash) = ghost_mark(hash);
}

enum arena_queue eviction_queue_for(const struct store *store, uint64_t hash)
{
    bool known = store->ghosts.count && *ghost_of(&store->ghosts, hash) == ghost_mark(hash);
    return known ? QUEUE_MAIN : QUEUE_PROBATION;
}

static size_t take_front(struct store *store, struct segment *segment, struct candidate *candidates)
{
    uint64_t references[STRIDE];
    size_t count = arena_front(&store->space.arena, segment, references, STRIDE);
    for (size_t i = 0; i < count; i++) {
        const struct item *item = arena_item(&store->space.arena, references[i]);
        uint64_t hash = item_hash(&store->space, item);
        uint32_t partitions = store->config.partitions;
        uint32_t number =
            item_use(item) & ITEM_HINT ? partitions : hash_partition(hash, partitions);
        candidates[i] = (struct candidate){references[i], hash, &store->partitions[number]};
        store_prefetch_bucket(store, number, hash);
    }
    return count;
}

static struct slot slot_of(const struct candidate *candidate)
{
    return index_locate(&candidate->partition->index, candidate->hash, candidate->reference);
}

static void requeue(struct store *store, struct slot slot, enum arena_queue queue)
{
    slot_set_reference(slot, arena_move(&store->space.arena, slot_reference(slot), queue));
}

/* Returns the number of items moved. */
static size_t empty_segment(struct store *store, struct segment *segment)
{
    struct arena *arena = &store->space.arena;
    struct candidate candidates[STRIDE];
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

static bool pinned(const struct store *store, const struct candidate *candidate, struct slot slot,
                   uint32_t use)
{
    if (store->config.memory_only)
        return use & ITEM_HINT;
    uint32_t position = hash_position(candidate->hash);
    return slot_dirty(slot) || (position >= candidate->partition->draining_from &&
                                position < candidate->partition->draining_until);
}

static void evict(struct store *store, const struct candidate *candidate, struct slot slot,
                  uint32_t use)
{
    if (store->config.memory_only) {
        store->counters.evictions++;
    } else if (!(use & ITEM_GONE)) {
        store->counters.ram_demotions++;
        survey_note_demotion(store, candidate->partition, candidate->hash);
    }
    rows_release(store, candidate->partition, candidate->hash, slot);
}

/* Deals with the oldest item of a queue. False if it could only be passed over. */
static bool judge(struct store *store, const struct candidate *candidate, enum arena_queue queue)
{
    struct slot slot = slot_of(candidate);
    struct item *item = slot_item(&store->space, slot);
    uint32_t use = item_use(item), heat = use & ITEM_HEAT;
    struct row row;
    item_read(item, &row);
    if (heat > HEAT_NEW && !row_expired(&row, store->now_s) &&
        !row_below(&row, candidate->partition->floors)) {
        item_set_use(item, use - (queue == QUEUE_MAIN ? 1 : heat - HEAT_NEW));
        requeue(store, slot, QUEUE_MAIN);
        return true;
    }
    if (pinned(store, candidate, slot, use)) {
        requeue(store, slot, queue);
        return false;
    }
    if (queue == QUEUE_PROBATION)
        add_ghost(store, candidate->hash);
    evict(store, candidate, slot, use);
    return true;
}

/* Most of what is pinned is new, and does not count against probation's share. */
static enum arena_queue queue_to_shorten(const struct store *store)
{
    const struct arena *arena = &store->space.arena;
    uint64_t pinned_bytes = store->dirty_bytes + store->drain.flight_bytes;
    bool probation =
        !arena->weights[QUEUE_MAIN] ||
        arena->weights[QUEUE_PROBATION] > pinned_bytes + arena_weight(arena) / PROBATION_SHARE;
    return probation ? QUEUE_PROBATION : QUEUE_MAIN;
}

/* True if it got anywhere. */
static bool shorten(struct store *store, enum arena_queue queue, int64_t *allowance)
{
    struct segment *oldest = TAILQ_FIRST(&store->space.arena.queues[queue]);
    if (!oldest)
        return false;
    struct candidate candidates[STRIDE];
    size_t count = take_front(store, oldest, candidates);
    bool progress = false;
    for (size_t i = 0; i < count && over_limit(store); i++)
        progress |= judge(store, &candidates[i], queue);
    *allowance -= STRIDE;
    return progress;
}

static bool can_evict(const struct store *store)
{
    return evicts_by_itself(store) && over_limit(store) &&
           arena_weight(&store->space.arena) > store->dirty_bytes;
}

/* One page a turn. True if there was one. */
static bool compact_indexes(struct store *store)
{
    const struct pool_page *page = pool_sparse_page(&store->space.pool);
    for (uint32_t i = 0; page && i <= store->config.partitions; i++)
        if (store->partitions[i].index.page == page)
            index_move(&store->partitions[i].index, &store->space);
    return page;
}

bool eviction_run(struct store *store)
{
    struct arena *arena = &store->space.arena;
    int64_t allowance = TURN_ITEMS + ARRIVAL_ITEMS * (int64_t)store->arrivals;
    if (!compact_indexes(store) && store->now.steady_us - store->arrived_us > SECOND_US / 10)
        pool_trim(&store->space.pool);
    if (store->arrivals)
        store->arrived_us = store->now.steady_us;
    store->arrivals = 0;
    bool progress = false;
    struct segment *sparse;
    while (allowance > 0 && wasteful(store) && (sparse = arena_sparse_segment(arena))) {
        allowance -= (int64_t)empty_segment(store, sparse);
        progress = true;
    }
    while (allowance > 0 && can_evict(store)) {
        enum arena_queue queue = queue_to_shorten(store);
        /* A run of pinned items in the main queue must not shield those on probation. */
        progress |= shorten(store, queue, &allowance) ||
                    (queue == QUEUE_MAIN && shorten(store, QUEUE_PROBATION, &allowance));
    }
    arena_trim(arena,
               store->limits.ram_bytes - MIN(ram_overhead_bytes(store), store->limits.ram_bytes));
    return progress && allowance <= 0;
}

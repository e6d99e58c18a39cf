/*
 * How RAM and disk are shared out, and when writers must wait or be refused.
 *
 *   -m:           the disk's cache | journal queue and drain jobs | items, index and filters
 *   --disk-limit: rows | slack: room for eviction to catch up, dead space, the journal, rewriting
 *
 * Without a limit, rows may take the filesystem down to the disk's reserve.
 */
#include <stdio.h>

#include "store/ages.h"
#include "store/limits.h"

#define BUFFERS_MAX_BYTES (32 * MEGABYTE)
#define DIRTY_MIN_BYTES 4096
#define QUEUE_MIN_BYTES (4 * MEGABYTE)
#define QUEUE_MAX_BYTES (16 * MEGABYTE)
/* The journal since the checkpoint is what a start has to replay. */
#define JOURNAL_MIN_BYTES (128 * MEGABYTE)
#define JOURNAL_MAX_BYTES (1024 * MEGABYTE)
/* Of the rows that fit, this share may be never evicted. Each eviction writes those again. */
#define UNEVICTABLE_SHARE 0.75
#define BLOCK_WRITES 4 /* about the bytes that a drain writes for each byte of small rows */
#define COST_UNKNOWN 1.25
/* Writers wait this long for an eviction to free a row before they are refused. */
#define OVER_LIMIT_MAX_US (5 * SECOND_US)
#define IN_VAIN_US (20 * SECOND_US)

/* Fractions of the capacity at which rows should be evicted, must wait, and are not taken. */
struct space_thresholds {
    double evict, wait, refuse;
};

static uint64_t less(uint64_t bytes, uint64_t taken)
{
    return bytes - MIN(bytes, taken);
}

void store_set_memory(struct store *store, uint64_t memory_bytes)
{
    struct store_limits *limits = &store->limits;
    store->config.memory_bytes = limits->ram_bytes = memory_bytes;
    if (!store->config.memory_only) {
        uint64_t others = store->disk->cache_bytes + MIN(memory_bytes / 16, BUFFERS_MAX_BYTES);
        limits->ram_bytes = MAX(less(memory_bytes, others), memory_bytes / 2);
    }
    limits->queue_bytes = MIN(MAX(memory_bytes / 32, QUEUE_MIN_BYTES), QUEUE_MAX_BYTES);
}

void store_set_evicts(struct store *store, enum store_evicts evicts)
{
    store->evicts = evicts;
}

static struct space_thresholds thresholds_of(const struct store *store)
{
    uint64_t limit = store->config.disk_limit_bytes;
    if (store->config.memory_only || !limit)
        return (struct space_thresholds){0.9, 0.95, 1.0};
    double slack = (double)disk_slack_bytes(limit) / (double)limit;
    return (struct space_thresholds){1 - slack, 1 - 0.8 * slack, 1 - 0.7 * slack};
}

uint64_t store_capacity_bytes(const struct store *store)
{
    return capacity_bytes(store);
}

static double cost_of(const struct store *store)
{
    return store->config.memory_only ? 1 : store->limits.cost ? store->limits.cost : COST_UNKNOWN;
}

/* What the items that are never evicted leave, so that both together stay below `wait`. */
uint64_t store_hint_limit_bytes(const struct store *store)
{
    uint64_t capacity = store_capacity_bytes(store);
    double share = (1 - UNEVICTABLE_SHARE) * thresholds_of(store).evict;
    return capacity ? (uint64_t)(share * (double)capacity / cost_of(store)) : UINT64_MAX;
}

/* How much of the capacity the rows take, those under the floors included. */
static double usage_bytes(const struct store *store)
{
    if (store->config.memory_only)
        return (double)(arena_live_bytes(&store->space.arena) + ram_overhead_bytes(store));
    return (double)store->charge * cost_of(store);
}

static bool above(const struct store *store, double threshold)
{
    uint64_t capacity = store_capacity_bytes(store);
    return capacity && usage_bytes(store) > threshold * (double)capacity;
}

bool store_crowded(const struct store *store)
{
    uint64_t capacity =
        store->config.memory_only ? store->limits.ram_bytes : store->config.disk_limit_bytes;
    if (!capacity || !may_evict(store) || !store->prefixes.unevictable_charge)
        return false;
    double share = (double)store->prefixes.unevictable_charge / (double)(store->charge + 1);
    return share * usage_bytes(store) >
           UNEVICTABLE_SHARE * thresholds_of(store).evict * (double)capacity;
}

bool store_evicts_in_vain(const struct store *store)
{
    uint64_t since_us = store->limits.over_limit_since_us;
    /* A full node is not compared, which eviction may wait for too, so it tries again at times. */
    uint64_t over_us = since_us ? store->now.steady_us - since_us : 0;
    return over_us > IN_VAIN_US && over_us % IN_VAIN_US < IN_VAIN_US - OVER_LIMIT_MAX_US;
}

void limits_calibrate(struct store *store)
{
    uint64_t charge = 0;
    for (uint32_t i = 0; i <= store->config.partitions; i++)
        charge += store->partitions[i].table_charge;
    const struct disk_space *space = &store->status.space;
    /* Blocks and pages are rewritten whenever a row in them goes, which needs room to be cheap. */
    uint64_t rewritten = less(space->table_bytes, space->reusable_bytes) + space->log.block_bytes;
    uint64_t used = space->log.live_bytes - space->log.block_bytes + rewritten + rewritten / 4;
    /* A table that is nearly empty is mostly overhead, and says nothing. */
    if (charge && MAX(charge, used) > store->config.disk_limit_bytes / 4)
        store->limits.cost = MIN((double)used / (double)charge, 2 * COST_UNKNOWN);
}

/* A guess at what still counts and is dead: under the floors, or on disk beneath a later put. */
static uint64_t dead_charge(const struct store *store, const struct store_partition *partition)
{
    const struct store_summary *summary = &partition->summary;
    uint64_t charge = summary_charge(summary);
    uint64_t going = summary->sweeping ? ages_sweep_yield(store, summary) : 0;
    if (partition->blind_count && summary->items)
        going += charge / summary->items * partition->blind_count;
    return MIN(going, charge);
}

uint64_t store_excess_bytes(const struct store *store)
{
    double threshold = thresholds_of(store).evict;
    if (!may_evict(store) || !above(store, threshold) || nothing_to_evict(store))
        return 0;
    uint64_t charge = store->charge;
    for (uint32_t i = 0; i < store->config.partitions; i++)
        charge -= dead_charge(store, &store->partitions[i]);
    double usage = usage_bytes(store) * (double)charge / (double)(store->charge + 1);
    double target = threshold * (double)store_capacity_bytes(store);
    /* Choosing costs a pass over the partitions, so it goes a little under the threshold. */
    return usage > target ? (uint64_t)((double)charge * (1 - 0.98 * target / usage)) : 0;
}

static void announce(struct store *store, const char *what)
{
    char line[200];
    snprintf(line, sizeof line, "%s (%llu MB free)", what,
             (unsigned long long)(store->status.space.free_bytes / MEGABYTE));
    store->disk->notice(store->disk, line);
}

/* `spare` is what more rows could take. Each state ends well clear of where it began. */
static void note_filesystem(struct store *store, uint64_t spare)
{
    struct store_limits *limits = &store->limits;
    const struct disk_space *space = &store->status.space;
    uint64_t warning = MAX(MIN(space->capacity_bytes / 10, 10240 * MEGABYTE), space->reserve_bytes);
    bool low = spare < warning + (limits->low ? warning / 4 : 0);
    bool full = spare <= space->reserve_bytes / (limits->full ? 4 : 8);
    if (low && !limits->low)
        announce(store, "the data directory's filesystem is nearly full");
    if (full != limits->full)
        announce(store, full ? "the disk is full: writes are refused, reads and deletes go on"
                             : "the disk has room again: writes resume");
    if (!low && limits->low)
        announce(store, "the data directory's filesystem is no longer nearly full");
    limits->low = low;
    limits->full = full;
}

static enum room review_filesystem(struct store *store)
{
    const struct disk_space *space = &store->status.space;
    /* Free space inside one of the table's files is no use to the others, or to the journal. */
    uint64_t reserve = space->reserve_bytes - MIN(space->reusable_bytes, space->reserve_bytes / 2);
    uint64_t spare = space->exhausted ? 0 : less(space->free_bytes + space->journal_bytes, reserve);
    note_filesystem(store, spare);
    uint64_t owed = space->journal_bytes + less(store->progress.appended, space->position) +
                    store->dirty_bytes + store->drain.flight_bytes;
    store->limits.journal_bytes = MIN(store->limits.journal_bytes, MAX(spare / 2, MEGABYTE));
    store->limits.must_shrink = store->limits.low;
    if (store->limits.full)
        return ROOM_FULL;
    return owed > spare ? ROOM_BACKLOGGED : ROOM_AMPLE;
}

/* The files as they are, whatever their rows should cost. */
static bool directory_nears_limit(struct store *store)
{
    const struct disk_space *space = &store->status.space;
    uint64_t limit = store->config.disk_limit_bytes;
    if (!limit || store->config.memory_only)
        return false;
    uint64_t slack = disk_slack_bytes(limit), journal_limit = slack / 4;
    uint64_t files = less(space->total_bytes, space->journal_bytes) + journal_limit;
    store->limits.journal_bytes = MIN(store->limits.journal_bytes, journal_limit);
    store->limits.must_shrink |= files > limit - slack / 4;
    /* Values that stay in the journal take no more space when they are drained. */
    uint64_t owed =
        less(store->dirty_bytes, store->journaled_value_bytes) + store->drain.flight_bytes;
    /* Small rows have the blocks around them rewritten too. */
    double block_share = (double)space->log.block_bytes / (double)(space->log.live_bytes + 1);
    owed += (uint64_t)((double)owed * block_share * (BLOCK_WRITES - 1));
    return files + owed > limit - slack / 8;
}

static enum room review_capacity(struct store *store)
{
    struct store_limits *limits = &store->limits;
    bool nears_limit = directory_nears_limit(store);
    limits->awaits_drain |= nears_limit;
    if (!nears_limit && !above(store, thresholds_of(store).wait)) {
        limits->over_limit_since_us = 0;
        limits->in_excess = false;
        return ROOM_AMPLE;
    }
    /* An eviction that frees rows will get there, however slowly, since the writers wait. */
    bool gains = store->counters.swept_rows != limits->swept_rows && limits->room != ROOM_FULL;
    /* So will one that was late, and has put enough rows under the floors only now. */
    bool in_excess = store_excess_bytes(store);
    gains |= limits->in_excess && !in_excess;
    limits->in_excess = in_excess;
    if (!limits->over_limit_since_us || gains)
        limits->over_limit_since_us = store->now.steady_us;
    bool stuck = nothing_to_evict(store) && above(store, thresholds_of(store).wait);
    if (!may_evict(store) || stuck ||
        store->now.steady_us - limits->over_limit_since_us > OVER_LIMIT_MAX_US)
        return ROOM_FULL;
    return above(store, thresholds_of(store).refuse) ? ROOM_NONE : ROOM_BACKLOGGED;
}

void limits_review(struct store *store)
{
    struct store_limits *limits = &store->limits;
    uint64_t item_bytes =
        MAX(less(limits->ram_bytes, ram_overhead_bytes(store)), limits->ram_bytes / 4);
    limits->dirty_bytes = MAX(item_bytes / 2, DIRTY_MIN_BYTES);
    uint64_t journal_bytes = limits->journal_bytes =
        MIN(MAX(2 * store->config.memory_bytes, JOURNAL_MIN_BYTES), JOURNAL_MAX_BYTES);
    enum room filesystem = store->config.memory_only ? ROOM_AMPLE : review_filesystem(store);
    limits->awaits_drain = filesystem == ROOM_BACKLOGGED;
    enum room capacity = review_capacity(store);
    limits->journal_short = limits->journal_bytes < journal_bytes;
    limits->room = MAX(filesystem, capacity);
    limits->swept_rows = store->counters.swept_rows;
    limits->short_of_space = limits->room != ROOM_AMPLE;
    limits->evicting = above(store, thresholds_of(store).evict);
    limits->thrifty = limits->low || above(store, 0.9 * thresholds_of(store).evict);
}

static enum room buffer_room(uint64_t bytes, uint64_t limit)
{
    return bytes <= limit ? ROOM_AMPLE : bytes <= limit + limit / 2 ? ROOM_BACKLOGGED : ROOM_NONE;
}

/* The last large value does not count until `position` has passed it. */
static uint64_t without_large(const struct store *store, uint64_t bytes, uint64_t position)
{
    return store->large_end > position ? less(bytes, store->large_bytes) : bytes;
}

enum room store_room(const struct store *store)
{
    const struct store_limits *limits = &store->limits;
    if (store->config.memory_only)
        return limits->room;
    uint64_t appended = store->progress.appended, written = store->progress.written;
    uint64_t checkpointed = store->drain.checkpointed, journal_bytes = appended - checkpointed;
    if (!limits->journal_short)
        journal_bytes = without_large(store, journal_bytes, checkpointed);
    enum room dirty =
        buffer_room(without_large(store, store->dirty_bytes, checkpointed), limits->dirty_bytes);
    enum room queue =
        buffer_room(without_large(store, appended - written, written), limits->queue_bytes);
    enum room journal = buffer_room(journal_bytes, limits->journal_bytes);
    enum room keys = buffer_room(replay_keys(store), REPLAY_KEYS_MAX);
    return MAX(MAX(MAX(limits->room, dirty), MAX(queue, journal)), keys);
}

static bool leaves_a_quarter(uint64_t bytes, uint64_t limit)
{
    return bytes <= limit - limit / 4;
}

/*
 * That quarter is for small values. They also wait behind all that is in the journal's queue, so
 * large ones get little of it. However many the small ones are, one large value at a time goes on.
 */
bool store_takes_large(const struct store *store)
{
    const struct store_limits *limits = &store->limits;
    uint64_t appended = store->progress.appended, written = store->progress.written;
    uint64_t checkpointed = store->drain.checkpointed;
    if (store->config.memory_only || store->large_end <= checkpointed)
        return true;
    return (store->large_end <= written || appended - written <= limits->queue_bytes / 4) &&
           leaves_a_quarter(store->dirty_bytes, limits->dirty_bytes) &&
           leaves_a_quarter(appended - checkpointed, limits->journal_bytes);
}

bool store_holds_huge(const struct store *store, uint64_t bytes)
{
    return store->staging.busy || store->started_count ||
           (!store->config.memory_only &&
            arena_live_bytes(&store->space.arena) > store->limits.ram_bytes + bytes);
}

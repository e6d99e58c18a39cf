/* A store's life and turns, and what it keeps of partitions beside their rows. */
#include <stdlib.h>

#include "store/aligned.h"
#include "store/internal.h"

#define RELIEF_BYTES (512u << 10) /* of sweeping in one turn, while writers depend on it */

static void restore(void *context, uint32_t number, const struct partition_record *record)
{
    struct store *store = context;
    struct partition *partition = &store->partitions[number];
    partition->summary = record->summary;
    partition->table_weight = summary_weight(&record->summary);
    store->weight += partition->table_weight;
    partition->floors = record->floors;
    buffer_put(&partition->state, record->state.next, record->state.left);
    if (summary_rows(&record->summary)) {
        partition->oldest = partition->recent = record->oldest;
        partition->resident = false;
        partition->cold = true;
        partition->below = UINT64_MAX;
    }
    survey_review(store, partition);
}

static void poll_disk(struct store *store)
{
    store->disk->poll(store->disk, &store->status, &store->finished, &store->latencies.sync);
    store->progress.written = store->status.written;
    store->progress.synced = store->status.synced;
}

static void recover(struct store *store)
{
    struct disk_recovery recovery = {store, restore, records_replay};
    store->replaying = true;
    store->drain.checkpointed = store->disk->recover(store->disk, &store->config, &recovery);
    store->replaying = false;
    poll_disk(store);
    store->progress.appended = store->sync_asked = store->progress.synced;
    limits_calibrate(store);
}

/* Every get and put touches one at random, so many are worth a huge page. */
static struct partition *new_partitions(uint32_t count)
{
    size_t bytes = count * sizeof(struct partition);
    if (bytes < HUGE_PAGE_BYTES / 4)
        return cache_lines_new(bytes);
    return memset(huge_pages_new(roundup(bytes, HUGE_PAGE_BYTES)), 0, bytes);
}

struct store *store_open(const struct store_config *config, struct disk *disk)
{
    CHECK(config->partitions && config->partitions <= PARTITIONS_MAX);
    CHECK(disk || config->memory_only);
    struct store *store = must_calloc(1, sizeof *store);
    store->config = *config;
    store->disk = disk;
    store->space.hash_seed = config->hash_seed;
    arena_init(&store->space.arena, config->memory_bytes);
    STAILQ_INIT(&store->outbox);
    STAILQ_INIT(&store->finished);
    TAILQ_INIT(&store->surveys);
    store->partitions = new_partitions(config->partitions + 1);
    for (uint32_t i = 0; i <= config->partitions; i++)
        survey_reset(store, &store->partitions[i]);
    store_set_memory(store, config->memory_bytes);
    if (disk)
        recover(store);
    ages_open(store);
    limits_review(store);
    return store;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    for (uint32_t i = 0; i <= store->config.partitions; i++) {
        struct partition *partition = &store->partitions[i];
        survey_reset(store, partition);
        index_free(&partition->index, &store->space);
        buffer_free(&partition->state);
    }
    load_abandon_all(store);
    job_free_all(&store->outbox);
    job_free_all(&store->finished);
    batch_free(store->batch);
    arena_free(&store->space.arena);
    pool_trim(&store->space.pool);
    sketch_free(&store->ghosts);
    sketch_free(&store->uses);
    ages_close(store);
    free(store->partitions);
    free(store);
}

static void finish(struct store *store, struct job *job)
{
    store->loads_finished += job->kind == JOB_LOAD;
    store->drains_finished += job->kind == JOB_DRAIN || job->kind == JOB_CHECKPOINT;
    if (job->kind == JOB_LOAD || job->kind == JOB_RELOAD)
        load_finish(store, job);
    else if (job->kind == JOB_SCAN)
        scan_finish(store, job);
    else
        drain_finish(store, job);
    job_free(job);
}

void store_poll(struct store *store, struct instant now)
{
    uint32_t now_s = (uint32_t)(now.wall_us / SECOND_US);
    if (now_s != store->now_s)
        store->ages.purge_next = 0; /* more rows may have expired */
    store->now_s = now_s;
    if (!store->now.steady_us) {
        store->drain.ended_us = now.steady_us;
        store->opened_s = store->now_s;
    }
    store->now = now;
    if (store->disk)
        poll_disk(store);
    /* What the callbacks start waits for the next turn. */
    struct job *job = STAILQ_FIRST(&store->finished);
    STAILQ_INIT(&store->finished);
    for (struct job *next; job; job = next) {
        next = STAILQ_NEXT(job, link);
        finish(store, job);
    }
    limits_review(store);
}

/* When writers depend on it, background work does not wait to be admitted. */
static bool relieve(struct store *store)
{
    const struct limits *limits = &store->limits;
    if (limits->cramped && compaction_is_due(store))
        compaction_start(store);
    if (!limits->evicting && !limits->pressed)
        return false;
    survey_run(store, RELIEF_BYTES);
    return survey_can_step(store);
}

static void announce_memory(struct store *store)
{
    struct arena *arena = &store->space.arena;
    if (arena->upcoming && store->config.prefault)
        store->config.prefault(store->config.prefault_context, arena->upcoming);
    arena->upcoming = NULL;
}

bool store_flush(struct store *store)
{
    bool more = relieve(store);
    if (store->changes != store->changes_seen) {
        store->changes_seen = store->changes;
        store->changed_us = store->now.steady_us;
    }
    if (store->disk) {
        /* The batch goes first: a drain holds nothing that the journal has not been given. */
        records_flush(store);
        more |= drain_run(store);
        if (!STAILQ_EMPTY(&store->outbox))
            store->disk->submit(store->disk, &store->outbox);
    }
    ages_review(store);
    more |= eviction_run(store);
    announce_memory(store);
    return more || !STAILQ_EMPTY(&store->finished);
}

void store_put_state(struct store *store, uint32_t partition, const void *bytes, size_t size)
{
    CHECK(size <= STORE_STATE_MAX_BYTES);
    struct partition *kept = &store->partitions[partition];
    record_state(store, partition, bytes, size);
    struct buffer state = {0};
    buffer_put(&state, bytes, size);
    buffer_free(&kept->state);
    kept->state = state;
    kept->record_dirty = true;
}

struct reader store_get_state(const struct store *store, uint32_t partition)
{
    const struct buffer *state = &store->partitions[partition].state;
    return reader_of(state->bytes, state->size);
}

void store_set_floors(struct store *store, uint32_t partition, uint64_t horizon,
                      uint64_t tombstones)
{
    struct partition *kept = &store->partitions[partition];
    struct stamps *floors = &kept->floors;
    if (horizon <= floors->rows && tombstones <= floors->tombstones)
        return;
    *floors = (struct stamps){MAX(floors->rows, horizon), MAX(floors->tombstones, tombstones)};
    record_floors(store, partition, *floors);
    kept->record_dirty = true;
    survey_review(store, kept);
}

void store_clear(struct store *store, uint32_t partition)
{
    struct partition *kept = &store->partitions[partition];
    record_clear(store, partition);
    store->dirty_bytes -= index_clear(&kept->index, &store->space);
    store->weight -= summary_weight(&kept->summary);
    kept->summary = (struct store_summary){0};
    memset(kept->blind, 0, sizeof kept->blind);
    kept->blind_count = 0;
    kept->floors = (struct stamps){0};
    survey_reset(store, kept);
    ages_restart(store, partition, 0);
    kept->generation++;
    kept->clear_pending = kept->record_dirty = store->drain.cleared = true;
}

const struct store_summary *store_summary(const struct store *store, uint32_t partition)
{
    return &store->partitions[partition].summary;
}

const struct store_progress *store_progress(const struct store *store)
{
    return &store->progress;
}

struct store_wait store_drain_wait(const struct store *store)
{
    enum room room = store_room(store);
    bool working = store->drain.stage != DRAIN_IDLE || store->drain.compacting;
    return (struct store_wait){working && (room == ROOM_BACKLOGGED || room == ROOM_NONE),
                               store->status.table_calls + store->drains_finished};
}

/* A load may have to wait for the table's other work. */
struct store_wait store_load_wait(const struct store *store)
{
    return (struct store_wait){store->load_count,
                               store_drain_wait(store).steps + store->loads_finished};
}

void store_sync(struct store *store)
{
    store->sync_wanted = store->progress.appended;
}

bool store_settle(struct store *store)
{
    store->settling = true;
    return !store->disk || drain_is_complete(store);
}

bool store_needs_maintenance(const struct store *store)
{
    return survey_can_step(store) || compaction_is_due(store);
}

void store_maintain(struct store *store, uint64_t bytes)
{
    if (compaction_is_due(store))
        compaction_start(store);
    else
        survey_run(store, bytes);
}

static void count_partitions(const struct store *store, struct store_metrics *metrics)
{
    for (uint32_t i = 0; i <= store->config.partitions; i++) {
        const struct partition *partition = &store->partitions[i];
        if (i < store->config.partitions) {
            metrics->curr_items += partition->summary.items;
            metrics->tombstones += partition->summary.tombstones;
            metrics->bytes += partition->summary.bytes;
        }
        metrics->ram_items += partition->index.count;
        metrics->dirty_items += partition->index.dirty_count;
        metrics->partitions_warming += partition->cold;
        metrics->partitions_sweeping += partition->summary.sweeping;
    }
}

void store_metrics(const struct store *store, struct store_metrics *metrics)
{
    *metrics = store->counters;
    count_partitions(store, metrics);
    metrics->dirty_items += store->drain.rows;
    metrics->dirty_bytes = store->dirty_bytes;
    metrics->ram_bytes = ram_bytes(store);
    metrics->ram_limit_bytes = store->limits.ram_bytes;
    metrics->index_bytes = store->space.pool.live_bytes;
    metrics->filter_bytes = store->filter_bytes;
    metrics->journal_syncs = store->latencies.sync.count;
    metrics->disk_bytes = store->status.space.total_bytes;
    metrics->disk_reusable_bytes = store->status.space.reusable_bytes;
    metrics->disk_free_bytes = store->status.space.free_bytes;
    metrics->disk_low = store->limits.low;
    enum room room = store_room(store);
    metrics->disk_full = room == ROOM_FULL;
    metrics->writes_held = room == ROOM_BACKLOGGED || room == ROOM_NONE;
}

const struct store_latencies *store_latencies(const struct store *store)
{
    return &store->latencies;
}

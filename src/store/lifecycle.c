/* A store's opening, turns and closing: the one place that calls all its other modules. */
#include <stdlib.h>

#include "base/pages.h"
#include "store/ages.h"
#include "store/crawl.h"
#include "store/crawl_queue.h"
#include "store/drain.h"
#include "store/eviction.h"
#include "store/limits.h"
#include "store/load.h"
#include "store/load_table.h"
#include "store/locations.h"
#include "store/prefixes.h"
#include "store/reclaim.h"
#include "store/records.h"
#include "store/replay.h"
#include "store/rows.h"
#include "store/scan.h"
#include "store/staging.h"

#define URGENT_CRAWL_BYTES (512u << 10) /* of sweeping in one turn, while writers depend on it */

static void restore(void *context, uint32_t number, const struct partition_record *record)
{
    struct store *store = context;
    struct store_partition *partition = &store->partitions[number];
    partition->summary = record->summary;
    partition->table_charge = summary_charge(&record->summary);
    store->charge += partition->table_charge;
    partition->floors = record->floors;
    buffer_put(&partition->state, record->state.next, record->state.left);
    if (summary_rows(&record->summary)) {
        partition->oldest = partition->recent = record->oldest;
        partition->resident = false;
        partition->warming = true;
        partition->below = UINT64_MAX;
    }
    crawl_review(store, partition);
}

static void poll_disk(struct store *store)
{
    store->disk->poll(store->disk, &store->status, &store->finished, &store->latencies.sync);
    store->progress.written = store->status.written;
    store->progress.synced = store->status.synced;
}

static void recover(struct store *store)
{
    struct disk_recovery recovery = {store, restore, replay_batch};
    store->replaying = true;
    store->drain.checkpointed = store->disk->recover(store->disk, &store->config, &recovery);
    store->replaying = false;
    poll_disk(store);
    store->progress.appended = store->sync_asked = store->progress.synced;
    limits_calibrate(store);
}

/* Every get and put touches one at random, so many are worth a huge page. */
static struct store_partition *new_partitions(uint32_t count)
{
    size_t bytes = count * sizeof(struct store_partition);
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
    locations_open(store);
    STAILQ_INIT(&store->outbox);
    STAILQ_INIT(&store->finished);
    TAILQ_INIT(&store->crawls);
    TAILQ_INIT(&store->held_loads);
    store->partitions = new_partitions(config->partitions + 1);
    for (uint32_t i = 0; i <= config->partitions; i++)
        crawl_reset(store, &store->partitions[i]);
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
        struct store_partition *partition = &store->partitions[i];
        crawl_reset(store, partition);
        index_free(&partition->index, &store->space);
        buffer_free(&partition->state);
        buffer_free(&partition->draining);
    }
    while (rows_free_cleared(store))
        continue;
    buffer_free(&store->cleared);
    load_table_free(store);
    job_free_all(&store->outbox);
    job_free_all(&store->finished);
    batch_free(store->batch);
    blob_release(store->staging.value);
    arena_free(&store->space.arena);
    pool_trim(&store->space.pool);
    sketch_free(&store->ghosts);
    sketch_free(&store->uses);
    locations_close(store);
    ages_close(store);
    prefixes_close(store);
    free(store->partitions);
    free(store);
}

static void finish(struct store *store, struct disk_job *job)
{
    store->loads_finished += job->kind == JOB_LOAD;
    store->drains_finished += job->kind == JOB_DRAIN || job->kind == JOB_CHECKPOINT;
    if (job->kind == JOB_LOAD || job->kind == JOB_RELOAD)
        load_finish(store, job);
    else if (job->kind == JOB_SCAN)
        scan_finish(store, job);
    else if (job->kind == JOB_HASHES)
        crawl_finish_hashes(store, job);
    else if (job->kind == JOB_CLEAN || job->kind == JOB_COMPACT)
        reclaim_finish(store, job);
    else if (job->kind == JOB_STAGE)
        staging_finish(store, job);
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
    load_begin_turn(store);
    if (store->disk)
        poll_disk(store);
    /* What the callbacks start waits for the next turn. */
    struct disk_job *job = STAILQ_FIRST(&store->finished);
    STAILQ_INIT(&store->finished);
    for (struct disk_job *next; job; job = next) {
        next = STAILQ_NEXT(job, link);
        finish(store, job);
    }
    limits_review(store);
}

/* When writers depend on it, background work does not wait to be admitted. */
static bool free_space_urgently(struct store *store)
{
    const struct store_limits *limits = &store->limits;
    if (!limits->evicting && !limits->short_of_space)
        return false;
    crawl_run(store, URGENT_CRAWL_BYTES);
    return crawl_can_step(store);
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
    bool more = free_space_urgently(store);
    if (store->changes != store->changes_seen) {
        store->changes_seen = store->changes;
        store->changed_us = store->now.steady_us;
    }
    if (store->disk) {
        /* The batch goes first: a drain holds nothing that the journal has not been given. */
        records_flush(store);
        staging_run(store);
        reclaim_run(store);
        more |= drain_run(store);
        if (!STAILQ_EMPTY(&store->outbox))
            store->disk->submit(store->disk, &store->outbox);
    }
    ages_review(store);
    more |= sketch_step(&store->ghosts);
    more |= sketch_step(&store->uses);
    locations_trim(store);
    more |= eviction_run(store);
    announce_memory(store);
    return more || !STAILQ_EMPTY(&store->finished);
}

void store_sync(struct store *store)
{
    store->sync_wanted = store->progress.appended;
}

bool store_drain_all(struct store *store)
{
    store->stopping = true;
    return !store->disk || drain_is_complete(store);
}

bool store_needs_maintenance(const struct store *store)
{
    return crawl_can_step(store);
}

void store_maintain(struct store *store, uint64_t bytes)
{
    crawl_run(store, bytes);
}

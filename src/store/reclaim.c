#include "store/reclaim.h"

#define IDLE_US (2 * SECOND_US)
#define CLEAN_RETRY_US SECOND_US
/* Under load, dead space is left until it comes to so many of the smallest segments. */
#define CLEAN_BUSY_MIN_SEGMENTS 32
/* Under a limit a step must do as much as the drain jobs between two, or it would fall behind. */
#define CLEAN_STEP_SEGMENTS 8
#define COMPACT_BUSY_MIN_BYTES (128 * MEGABYTE)
#define COMPACT_MIN_BYTES MEGABYTE /* WiredTiger does not try for less */

struct reclaim_request {
    struct disk_job job;
    struct clean_job clean;
    struct compact_job compact;
};

/* Of --disk-limit. */
static uint64_t unused_bytes(const struct store *store, uint64_t used_bytes)
{
    return store->config.disk_limit_bytes - MIN(used_bytes, store->config.disk_limit_bytes);
}

/* Under load, much of what is live now will die by itself, and need never be moved. */
static uint64_t dead_bytes_allowed(const struct store *store)
{
    uint64_t bytes = store->status.space.log.bytes, least = store->disk->segment_min_bytes;
    uint64_t slack = disk_slack_bytes(store->config.disk_limit_bytes);
    if (store->limits.full)
        return bytes / 64;
    if (store->limits.must_shrink)
        return slack ? MIN(bytes, slack) / 8 : bytes / 8;
    uint64_t allowed =
        idle_us(store) > IDLE_US ? bytes / 4 + least : bytes / 3 + CLEAN_BUSY_MIN_SEGMENTS * least;
    uint64_t unused = unused_bytes(store, store->status.space.log.live_bytes);
    return slack ? MIN(allowed, MAX(unused / 3 * 2, slack / 8)) : allowed;
}

static bool cleaning_is_due(const struct store *store)
{
    return store->now.steady_us >= store->reclaim.clean_us &&
           store->status.space.log.dead_bytes > dead_bytes_allowed(store);
}

/* What is moved takes twice its space until the pass ends. */
static struct clean_job plan_cleaning(const struct store *store)
{
    const struct disk_space *space = &store->status.space;
    struct clean_job plan = {
        .wanted_bytes = space->log.dead_bytes - dead_bytes_allowed(store) / 2,
        .move_bytes = MIN(space->log.bytes / 8, space->free_bytes / 4),
        .free_bytes = space->free_bytes / 2,
        .dead_share_min = store->limits.must_shrink ? 1.0 / 32 : 1.0 / 4,
    };
    uint64_t slack = disk_slack_bytes(store->config.disk_limit_bytes);
    if (slack) {
        plan.step_bytes = CLEAN_STEP_SEGMENTS * store->disk->segment_min_bytes;
        plan.move_bytes =
            MIN(plan.move_bytes, MAX(unused_bytes(store, space->total_bytes) / 4, slack / 8));
    }
    return plan;
}

static bool compaction_is_due(const struct store *store)
{
    const struct disk_space *space = &store->status.space;
    uint64_t stuck_bytes = store->reclaim.stuck_bytes;
    if (store->drain.stage != DRAIN_IDLE ||
        space->reusable_bytes < stuck_bytes + stuck_bytes / 4 + COMPACT_MIN_BYTES)
        return false;
    if (store->limits.must_shrink)
        return space->reusable_bytes > space->table_bytes / 8;
    /* Drains need some, and under load new rows may soon take the rest. */
    if (idle_us(store) > IDLE_US)
        return space->reusable_bytes > space->table_bytes / 3;
    return space->reusable_bytes > MAX(space->table_bytes / 2, COMPACT_BUSY_MIN_BYTES);
}

void reclaim_run(struct store *store)
{
    struct store_reclaim *reclaim = &store->reclaim;
    if (reclaim->busy || store->stopping)
        return;
    bool clean = reclaim->cleaning || cleaning_is_due(store);
    if (!clean && !compaction_is_due(store))
        return;
    struct reclaim_request *request = must_calloc(1, sizeof *request);
    if (clean) {
        request->clean = plan_cleaning(store);
        request->job = (struct disk_job){.kind = JOB_CLEAN, .clean = &request->clean};
    } else {
        request->job = (struct disk_job){.kind = JOB_COMPACT, .compact = &request->compact};
        reclaim->compacting_from_bytes = store->status.space.table_bytes;
    }
    reclaim->busy = true;
    STAILQ_INSERT_TAIL(&store->outbox, &request->job, link);
}

void reclaim_finish(struct store *store, const struct disk_job *job)
{
    struct store_reclaim *reclaim = &store->reclaim;
    reclaim->busy = false;
    if (job->kind == JOB_CLEAN) {
        reclaim->cleaning = job->clean->unfinished;
        if (job->clean->failed)
            reclaim->clean_us = store->now.steady_us + CLEAN_RETRY_US;
        else
            store->limits.over_limit_since_us = 0;
        return;
    }
    /* A file shrinks only once all of its end has moved, which may take several jobs. */
    bool gained = store->status.space.table_bytes < reclaim->compacting_from_bytes;
    reclaim->stuck_bytes =
        gained || job->compact->unfinished ? 0 : store->status.space.reusable_bytes;
    if (gained)
        store->limits.over_limit_since_us = 0;
}

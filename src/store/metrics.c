/* What the store tells of itself. Changes nothing. */
#include "store/state.h"

const struct store_progress *store_progress(const struct store *store)
{
    return &store->progress;
}

struct store_wait store_drain_wait(const struct store *store)
{
    enum room room = store_room(store);
    bool working = store->drain.stage != DRAIN_IDLE || store->reclaim.busy;
    return (struct store_wait){store->staging.busy ||
                                   (working && (room == ROOM_BACKLOGGED || room == ROOM_NONE)),
                               store->status.table_calls + store->drains_finished};
}

/* A load may have to wait for the table's other work. */
struct store_wait store_load_wait(const struct store *store)
{
    return (struct store_wait){store->load_count > store->held_count,
                               store_drain_wait(store).steps + store->loads_finished};
}

static void count_partitions(const struct store *store, struct store_metrics *metrics)
{
    for (uint32_t i = 0; i <= store->config.partitions; i++) {
        const struct store_partition *partition = &store->partitions[i];
        if (i < store->config.partitions) {
            metrics->curr_items += partition->summary.items;
            metrics->tombstones += partition->summary.tombstones;
            metrics->bytes += partition->summary.bytes;
        }
        metrics->ram_items += partition->index.count;
        metrics->dirty_items += partition->index.dirty_count;
        metrics->partitions_warming += partition->warming;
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
    metrics->location_bytes = location_bytes(store);
    metrics->journal_syncs = store->latencies.sync.count;
    metrics->disk_bytes = store->status.space.total_bytes;
    metrics->disk_reusable_bytes =
        store->status.space.reusable_bytes + store->status.space.log.dead_bytes;
    metrics->disk_log_bytes = store->status.space.log.bytes;
    metrics->disk_log_written_bytes = store->status.space.log.written_bytes;
    metrics->disk_free_bytes = store->status.space.free_bytes;
    metrics->disk_low = store->limits.low;
    enum room room = store_room(store);
    metrics->disk_full = room == ROOM_FULL || store->limits.full;
    metrics->writes_held = room == ROOM_BACKLOGGED || room == ROOM_NONE;
}

const struct store_latencies *store_latencies(const struct store *store)
{
    return &store->latencies;
}

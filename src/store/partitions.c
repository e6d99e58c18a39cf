/* What the store keeps of a partition beside its rows: its state, floors and summary. */
#include "store/ages.h"
#include "store/crawl_queue.h"
#include "store/prefixes.h"
#include "store/records.h"
#include "store/rows.h"

void store_put_state(struct store *store, uint32_t partition, const void *bytes, size_t size)
{
    CHECK(size <= STORE_STATE_MAX_BYTES);
    struct store_partition *kept = &store->partitions[partition];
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
    struct store_partition *kept = &store->partitions[partition];
    struct store_stamps *floors = &kept->floors;
    if (horizon <= floors->rows && tombstones <= floors->tombstones)
        return;
    *floors =
        (struct store_stamps){MAX(floors->rows, horizon), MAX(floors->tombstones, tombstones)};
    record_floors(store, partition, *floors);
    kept->record_dirty = true;
    crawl_review(store, kept);
}

void store_clear(struct store *store, uint32_t partition)
{
    struct store_partition *kept = &store->partitions[partition];
    record_clear(store, partition);
    rows_clear(store, kept);
    store->charge -= summary_charge(&kept->summary);
    kept->summary = (struct store_summary){0};
    memset(kept->blind, 0, sizeof kept->blind);
    kept->blind_count = 0;
    kept->floors = (struct store_stamps){0};
    crawl_reset(store, kept);
    prefixes_clear(store, kept);
    ages_restart(store, partition, 0);
    kept->clears++;
    kept->clear_pending = kept->record_dirty = store->drain.cleared = true;
}

void store_count_prefixes(struct store *store, const struct prefix_table *table, size_t count)
{
    prefixes_restart(store, table, count);
    for (uint32_t i = 0; i < store->config.partitions; i++)
        crawl_review(store, &store->partitions[i]);
}

const struct store_summary *store_summary(const struct store *store, uint32_t partition)
{
    return &store->partitions[partition].summary;
}

#include "store/prefixes.h"

#include <stdlib.h>

void prefixes_close(struct store *store)
{
    free(store->prefixes.each);
    free(store->partitions[0].usage);
}

/* A blind item there may be marked from before the counts began anew. */
void prefixes_count_until(struct store *store, struct store_partition *partition, uint64_t until)
{
    struct index_walk walk = {&partition->index, &store->space, partition->counted_until, until,
                              .dirty_only = true};
    for (const struct index_entry *entry;
         partition->blind_count && (entry = index_walk_peek(&walk)); index_walk_advance(&walk))
        if (item_use(entry->item) & ITEM_BLIND)
            item_set_use(entry->item, item_use(entry->item) & ~(uint32_t)ITEM_NEW);
    index_walk_free(&walk);
    partition->counted_until = until;
}

void prefixes_restart(struct store *store, const struct prefix_table *table, size_t count)
{
    struct store_prefix *each = count ? must_calloc(count, sizeof *each) : NULL;
    struct store_usage *usage =
        count ? must_calloc(store->config.partitions * count, sizeof *usage) : NULL;
    for (size_t i = 0; i < MIN(count, store->prefixes.count); i++)
        each[i].evictions = store->prefixes.each[i].evictions;
    prefixes_close(store);
    store->prefixes = (struct store_prefixes){.table = table, .each = each, .count = count};
    for (uint32_t i = 0; i < store->config.partitions; i++) {
        struct store_partition *partition = &store->partitions[i];
        partition->usage = count ? usage + i * count : NULL;
        partition->counted_until = summary_rows(&partition->summary) ? 0 : POSITIONS;
        partition->crawl.counts = false;
    }
}

static uint64_t usage_charge(struct store_usage usage)
{
    return usage.bytes + usage.items * ROW_OVERHEAD_BYTES;
}

static void change(struct store *store, struct store_partition *partition, size_t index,
                   struct store_usage by, uint64_t sign)
{
    struct store_prefix *prefix = &store->prefixes.each[index];
    partition->usage[index].items += sign * by.items;
    partition->usage[index].bytes += sign * by.bytes;
    prefix->usage.items += sign * by.items;
    prefix->usage.bytes += sign * by.bytes;
    if (prefix->never_evicted)
        store->prefixes.unevictable_charge += sign * usage_charge(by);
}

static size_t index_of(const struct store *store, const struct row *row)
{
    return prefix_table_find(store->prefixes.table, row->key, row->key_size);
}

void prefixes_add(struct store *store, struct store_partition *partition, const struct row *row,
                  struct store_usage usage, uint64_t sign)
{
    size_t index = index_of(store, row);
    if (index != NO_PREFIX)
        change(store, partition, index, usage, sign);
}

void prefixes_clear(struct store *store, struct store_partition *partition)
{
    for (size_t i = 0; partition->usage && i < store->prefixes.count; i++)
        change(store, partition, i, partition->usage[i], REMOVED);
    partition->counted_until = POSITIONS;
}

void prefixes_note_eviction(struct store *store, const struct row *row)
{
    size_t index = index_of(store, row);
    if (index != NO_PREFIX)
        store->prefixes.each[index].evictions++;
}

bool prefixes_never_evicted(const struct store *store, const struct row *row)
{
    size_t index = index_of(store, row);
    return index != NO_PREFIX && store->prefixes.each[index].never_evicted;
}

void store_never_evict(struct store *store, size_t index, bool never)
{
    struct store_prefix *prefix = &store->prefixes.each[index];
    if (never != prefix->never_evicted)
        store->prefixes.unevictable_charge +=
            (never ? ADDED : REMOVED) * usage_charge(prefix->usage);
    prefix->never_evicted = never;
}

const struct store_prefix *store_prefix(const struct store *store, size_t index)
{
    return &store->prefixes.each[index];
}

struct store_usage store_prefix_usage(const struct store *store, uint32_t partition, size_t index)
{
    return store->partitions[partition].usage[index];
}

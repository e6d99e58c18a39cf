#include "store/prefixes.h"

#include <stdlib.h>

void prefixes_close(struct store *store)
{
    free(store->prefixes.each);
    free(store->partitions[0].usage);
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
                  uint64_t bytes, uint64_t sign)
{
    size_t index = index_of(store, row);
    if (index != NO_PREFIX)
        change(store, partition, index, (struct store_usage){1, bytes}, sign);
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
    size_t index = store->prefixes.unevictable_charge ? index_of(store, row) : NO_PREFIX;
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

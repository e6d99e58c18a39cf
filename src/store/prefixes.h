/*
 * Items and bytes by key prefix. Owns `prefixes`, and each partition's `usage` and `counted_until`.
 *
 * These are not stored, as the prefixes may differ at the next start. A partition's next crawl
 * counts its rows, and changes count from when that has passed their position.
 */
#ifndef STORE_PREFIXES_H
#define STORE_PREFIXES_H

#include "store/state.h"

/* Both at once, on an item, say that it is blind and that the row which it hides is counted. */
#define ITEM_HIDES_COUNTED (ITEM_BLIND | ITEM_NEW)

/* Forgets all counts but those of evictions. The caller has the partitions crawled. */
void prefixes_restart(struct store *store, const struct prefix_table *table, size_t count);
void prefixes_close(struct store *store);
/* Counts so much as ADDED to the prefix of that row's key, or REMOVED from it. */
void prefixes_add(struct store *store, struct store_partition *partition, const struct row *row,
                  struct store_usage usage, uint64_t sign);
/* A crawl has counted the rows up to this position. */
void prefixes_count_until(struct store *store, struct store_partition *partition, uint64_t until);
/* For a partition that has no rows now. */
void prefixes_clear(struct store *store, struct store_partition *partition);
void prefixes_note_eviction(struct store *store, const struct row *row);
bool prefixes_never_evicted(const struct store *store, const struct row *row);

static inline bool prefixes_counted(const struct store_partition *partition, uint64_t hash)
{
    return partition->usage && hash_position(hash) < partition->counted_until;
}

static inline bool prefixes_uncounted(const struct store_partition *partition)
{
    return partition->usage && partition->counted_until < POSITIONS;
}

static inline struct store_usage prefixes_usage_of(const struct row *row)
{
    return row->marks & ROW_TOMBSTONE ? (struct store_usage){0}
                                      : (struct store_usage){1, row_item_bytes(row)};
}

/* The row's key took `before`, and takes `after`. Only a difference costs a search. */
static inline void prefixes_recount(struct store *store, struct store_partition *partition,
                                    const struct row *row, struct store_usage before,
                                    struct store_usage after)
{
    struct store_usage more = {after.items - before.items, after.bytes - before.bytes};
    if (more.items || more.bytes)
        prefixes_add(store, partition, row, more, ADDED);
}

static inline void prefixes_count(struct store *store, struct store_partition *partition,
                                  const struct row *row, uint64_t sign)
{
    if (!(row->marks & ROW_TOMBSTONE))
        prefixes_add(store, partition, row, prefixes_usage_of(row), sign);
}

#endif

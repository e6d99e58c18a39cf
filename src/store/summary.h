/* The arithmetic of summaries. Sums wrap, so a row is taken out by counting it with REMOVED. */
#ifndef STORE_SUMMARY_H
#define STORE_SUMMARY_H

#include "base/random.h"
#include "store/row_list.h"

#define ADDED UINT64_C(1)
#define REMOVED UINT64_MAX

static inline unsigned hash_leaf(uint64_t hash)
{
    return hash_position(hash) >> STORE_LEAF_SHIFT;
}

static inline void summary_count(struct store_summary *summary, uint64_t hash,
                                 const struct row *row, uint64_t sign)
{
    summary->leaves[hash_leaf(hash)] += sign * random_mix(hash ^ random_mix(row->stamp));
    if (row->marks & ROW_TOMBSTONE) {
        summary->tombstones += sign;
    } else {
        summary->items += sign;
        summary->expiring += row->expires_s ? sign : 0;
    }
    summary->bytes += sign * (row->key_size + (uint64_t)row->value_size);
}

static inline void summary_merge(struct store_summary *summary, const struct store_summary *other,
                                 uint64_t sign)
{
    for (unsigned leaf = 0; leaf < STORE_LEAVES; leaf++)
        summary->leaves[leaf] += sign * other->leaves[leaf];
    summary->items += sign * other->items;
    summary->tombstones += sign * other->tombstones;
    summary->expiring += sign * other->expiring;
    summary->bytes += sign * other->bytes;
}

static inline uint64_t summary_rows(const struct store_summary *summary)
{
    return summary->items + summary->tombstones;
}

/* The row_charge of all its rows. */
static inline uint64_t summary_charge(const struct store_summary *summary)
{
    return summary->bytes + summary_rows(summary) * ROW_OVERHEAD_BYTES;
}

#endif

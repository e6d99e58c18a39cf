/*
 * One partition's hash table of items. A bucket is one cache line. Buckets follow the order of
 * positions, so a range of positions is a run of buckets; a full bucket spills into the next ones.
 *
 * A table grows by being built anew. So that this is never a pause, one that has become large is
 * split into a tree of smaller ones, by the next bits of the position.
 */
#ifndef RAM_INDEX_H
#define RAM_INDEX_H

#include "ram/arena.h"
#include "ram/pool.h"

#define BUCKET_SLOTS 10
#define INDEX_SPLIT_BITS 4
/* A table that would be built anew with so many items is split instead. */
#define INDEX_SPLIT_ITEMS 16384

struct index_bucket {
    _Alignas(64) uint8_t tags[BUCKET_SLOTS]; /* 0 is a free slot */
    uint16_t dirty;                          /* a bit for each slot */
    uint8_t high[BUCKET_SLOTS];              /* of references */
    uint16_t spilled;                        /* items that passed this bucket by */
    uint32_t low[BUCKET_SLOTS];
};

/* All zeroes is an empty table. */
struct index_table {
    union {
        struct index_bucket *buckets;
        struct index_table *children; /* if it is `split` */
    };
    struct pool_page *page;
    uint32_t homes; /* buckets that positions map to; a few more follow for spills */
    uint32_t length;
    uint32_t count;
    uint8_t depth; /* how many top bits its positions share */
    bool split;
};

/* All zeroes is an empty index. */
struct index {
    struct index_table root;
    uint32_t count, dirty_count;
};

/* What all indexes of a store share. */
struct index_space {
    struct arena arena;
    uint64_t hash_seed;
    struct pool pool;
};

/* Valid until an item is inserted or removed. `bucket` is NULL for none. */
struct index_slot {
    struct index_bucket *bucket;
    unsigned at;
};

static inline struct index_table *index_child(const struct index_table *table, uint64_t hash)
{
    return &table->children[hash_position(hash) << table->depth >> (32 - INDEX_SPLIT_BITS)];
}

/* The result is const if the index is. */
static inline struct index_table *index_table_of(const struct index *index, uint64_t hash)
{
    struct index_table *table = (struct index_table *)&index->root;
    while (__builtin_expect(table->split, 0))
        table = index_child(table, hash);
    return table;
}

/* The table must have items. */
static inline struct index_bucket *index_table_home(const struct index_table *table, uint64_t hash)
{
    uint32_t position = hash_position(hash) << table->depth;
    return table->buckets + ((uint64_t)position * table->homes >> 32);
}

/* NULL if no key with this hash can be there. */
static inline struct index_bucket *index_home(const struct index *index, uint64_t hash)
{
    const struct index_table *table = index_table_of(index, hash);
    return table->count ? index_table_home(table, hash) : NULL;
}

/* From bits that decide neither the partition nor the position. */
static inline uint8_t hash_tag(uint64_t hash)
{
    uint8_t tag = (uint8_t)(hash >> 32);
    return tag + !tag;
}

/* A bit for each slot that has the tag. */
static inline unsigned bucket_match(const struct index_bucket *bucket, uint8_t tag)
{
    const uint64_t ones = UINT64_C(0x0101010101010101), low_bits = 0x7f * ones;
    uint64_t word;
    memcpy(&word, bucket->tags, sizeof word);
    word = le64toh(word) ^ (tag * ones);
    uint64_t zeroes = ~(((word & low_bits) + low_bits) | word | low_bits);
    return (unsigned)((zeroes >> 7) * UINT64_C(0x0102040810204080) >> 56) |
           (bucket->tags[8] == tag) << 8 | (bucket->tags[9] == tag) << 9;
}

static inline struct index_slot slot_first(struct index_bucket *bucket, unsigned bits)
{
    return (struct index_slot){bucket, (unsigned)__builtin_ctz(bits)};
}

static inline uint64_t slot_reference(struct index_slot slot)
{
    return (uint64_t)slot.bucket->high[slot.at] << 32 | slot.bucket->low[slot.at];
}

static inline void slot_set_reference(struct index_slot slot, uint64_t reference)
{
    slot.bucket->high[slot.at] = (uint8_t)(reference >> 32);
    slot.bucket->low[slot.at] = (uint32_t)reference;
}

static inline struct item *slot_item(const struct index_space *space, struct index_slot slot)
{
    return arena_item(&space->arena, slot_reference(slot));
}

static inline bool slot_dirty(struct index_slot slot)
{
    return slot.bucket->dirty >> slot.at & 1;
}

static inline void index_set_dirty(struct index *index, struct index_slot slot, bool dirty)
{
    index->dirty_count += dirty - slot_dirty(slot);
    slot.bucket->dirty = (slot.bucket->dirty & ~(1u << slot.at)) | (unsigned)dirty << slot.at;
}

static inline uint64_t item_hash(const struct index_space *space, const struct item *item)
{
    return key_hash(space->hash_seed, item->key, item->key_size);
}

/* Most keys are too short to be worth a call of memcmp. */
static inline bool keys_equal(const uint8_t *left, const uint8_t *right, size_t size)
{
    if (size < 8 || size > 48)
        return memcmp(left, right, size) == 0;
    for (size_t at = 0; at < size - 8; at += 8)
        if (memcmp(left + at, right + at, 8) != 0)
            return false;
    return memcmp(left + size - 8, right + size - 8, 8) == 0;
}

static inline struct index_slot index_find(const struct index *index,
                                           const struct index_space *space, uint64_t hash,
                                           const uint8_t *key, size_t size)
{
    struct index_bucket *bucket = index_home(index, hash);
    if (!bucket)
        return (struct index_slot){0};
    for (;; bucket++) {
        for (unsigned bits = bucket_match(bucket, hash_tag(hash)); bits; bits &= bits - 1) {
            const struct item *item = slot_item(space, slot_first(bucket, bits));
            if (item->key_size == size && keys_equal(item->key, key, size))
                return slot_first(bucket, bits);
        }
        if (!bucket->spilled)
            return (struct index_slot){0};
    }
}

/* The slot of an item that is in the index. */
struct index_slot index_locate(const struct index *index, uint64_t hash, uint64_t reference);
/* The key must be absent. It starts clean. */
struct index_slot index_insert(struct index *index, struct index_space *space, uint64_t hash,
                               uint64_t reference);
/* Leaves the item itself alone. */
void index_remove(struct index *index, struct index_space *space, uint64_t hash,
                  struct index_slot slot);
/*
 * Removes one table's items, from the arena too, and adds the item_ram_bytes of those that were
 * dirty. True if that leaves the index all zeroes.
 */
bool index_clear_some(struct index *index, struct index_space *space, uint64_t *dirty_bytes);

/* Frees the buckets alone. */
void index_free(struct index *index, struct index_space *space);
/* Moves the buckets that lie on this page elsewhere in the pool. */
void index_vacate(struct index *index, struct index_space *space, const struct pool_page *page);

struct index_entry {
    uint64_t hash;
    struct item *item;
    struct index_slot slot;
};

/* Goes through a range of positions in the order of rows. No item may come or go meanwhile. */
struct index_walk {
    const struct index *index;
    const struct index_space *space;
    uint64_t from, until;
    bool dirty_only;
    struct buffer entries;
    size_t taken;
};

/* The next entry, NULL at the end; it stays the next until index_walk_advance. */
const struct index_entry *index_walk_peek(struct index_walk *walk);
void index_walk_advance(struct index_walk *walk);
void index_walk_free(struct index_walk *walk);

#endif

#include "ram/index.h"

#include <sys/param.h>

#include "base/cache.h"
#include "base/check.h"
#include "ram/order.h"

#define ALL_SLOTS ((1u << BUCKET_SLOTS) - 1)
/* Items to a bucket: a rebuilt index has the middle figure, and is rebuilt at the outer ones. */
#define LOAD_MIN 2
#define LOAD_REBUILT 6
#define LOAD_MAX 8
/* A walk sorts about so many entries at a time. */
#define WALK_STRIDE 256

static unsigned bucket_filled(const struct index_bucket *bucket)
{
    return ~bucket_match(bucket, 0) & ALL_SLOTS;
}

static void prefetch_items(const struct index_space *space, struct index_bucket *bucket,
                           unsigned bits)
{
    for (; bits; bits &= bits - 1) {
        const uint8_t *key = slot_item(space, slot_first(bucket, bits))->key;
        cache_prefetch(key - offsetof(struct item, key));
        cache_prefetch(key + 24);
    }
}

struct index_slot index_locate(const struct index *index, uint64_t hash, uint64_t reference)
{
    for (struct index_bucket *bucket = index_home(index, hash);; bucket++) {
        for (unsigned bits = bucket_match(bucket, hash_tag(hash)); bits; bits &= bits - 1)
            if (slot_reference(slot_first(bucket, bits)) == reference)
                return slot_first(bucket, bits);
        CHECK(bucket->spilled);
    }
}

/* No slot if the spill would run off the end. */
static struct index_slot place(struct index *index, uint64_t hash, uint64_t reference)
{
    struct index_bucket *home = index_home(index, hash), *bucket = home;
    unsigned free_slots;
    while (!(free_slots = bucket_match(bucket, 0)))
        if (++bucket == index->buckets + index->length)
            return (struct index_slot){0};
    for (; home < bucket; home++)
        home->spilled++;
    struct index_slot slot = slot_first(bucket, free_slots);
    bucket->tags[slot.at] = hash_tag(hash);
    slot_set_reference(slot, reference);
    index->count++;
    return slot;
}

static size_t bytes_of(const struct index *index)
{
    return index->length * sizeof(struct index_bucket);
}

static void take_buckets(struct index *index, struct index_space *space)
{
    struct pool_block block = pool_take(&space->pool, bytes_of(index));
    index->buckets = block.bytes;
    index->page = block.page;
}

void index_free(struct index *index, struct index_space *space)
{
    pool_give(&space->pool, (struct pool_block){index->buckets, index->page}, bytes_of(index));
    *index = (struct index){0};
}

void index_move(struct index *index, struct index_space *space)
{
    struct index old = *index;
    take_buckets(index, space);
    memcpy(index->buckets, old.buckets, bytes_of(index));
    index_free(&old, space);
}

static bool copy_items(struct index *to, const struct index *from, const struct index_space *space)
{
    for (uint32_t i = 0; i < from->length; i++) {
        struct index_bucket *bucket = &from->buckets[i];
        if (i + 2 < from->length)
            prefetch_items(space, bucket + 2, bucket_filled(bucket + 2));
        for (unsigned bits = bucket_filled(bucket); bits; bits &= bits - 1) {
            struct index_slot old = slot_first(bucket, bits);
            struct index_slot slot =
                place(to, item_hash(space, slot_item(space, old)), slot_reference(old));
            if (!slot.bucket)
                return false;
            index_set_dirty(to, slot, slot_dirty(old));
        }
    }
    return true;
}

static void rebuild(struct index *index, struct index_space *space, uint32_t spill_buckets)
{
    for (;; spill_buckets *= 2) {
        struct index rebuilt = {.homes = index->count / LOAD_REBUILT + 1};
        rebuilt.length = rebuilt.homes + spill_buckets;
        take_buckets(&rebuilt, space);
        memset(rebuilt.buckets, 0, bytes_of(&rebuilt));
        if (copy_items(&rebuilt, index, space)) {
            index_free(index, space);
            *index = rebuilt;
            return;
        }
        index_free(&rebuilt, space);
    }
}

struct index_slot index_insert(struct index *index, struct index_space *space, uint64_t hash,
                               uint64_t reference)
{
    if (index->count >= index->homes * LOAD_MAX)
        rebuild(index, space, 1);
    struct index_slot slot;
    while (!(slot = place(index, hash, reference)).bucket)
        rebuild(index, space, 2 * (index->length - index->homes));
    return slot;
}

void index_remove(struct index *index, struct index_space *space, uint64_t hash,
                  struct index_slot slot)
{
    index_set_dirty(index, slot, false);
    slot.bucket->tags[slot.at] = 0;
    for (struct index_bucket *bucket = index_home(index, hash); bucket < slot.bucket; bucket++)
        bucket->spilled--;
    if (--index->count < (index->homes - 1) * LOAD_MIN)
        rebuild(index, space, 1);
}

uint64_t index_clear(struct index *index, struct index_space *space)
{
    uint64_t dirty_bytes = 0;
    for (uint32_t i = 0; i < index->length; i++) {
        struct index_bucket *bucket = &index->buckets[i];
        prefetch_items(space, bucket, bucket_filled(bucket));
        for (unsigned bits = bucket_filled(bucket); bits; bits &= bits - 1) {
            struct index_slot slot = slot_first(bucket, bits);
            dirty_bytes += slot_dirty(slot) ? item_ram_bytes(slot_item(space, slot)) : 0;
            arena_remove(&space->arena, slot_reference(slot));
        }
    }
    index_free(index, space);
    return dirty_bytes;
}

static struct index_entry *walk_entries(const struct index_walk *walk)
{
    return (struct index_entry *)(void *)walk->entries.bytes;
}

static bool entry_before(const struct index_entry *left, const struct index_entry *right)
{
    if (hash_position(left->hash) != hash_position(right->hash))
        return hash_position(left->hash) < hash_position(right->hash);
    struct row left_row, right_row;
    item_read(left->item, &left_row);
    item_read(right->item, &right_row);
    return row_order(left->hash, &left_row, right->hash, &right_row) < 0;
}

/* Entries arrive nearly in order, which suits an insertion sort. */
static void add_entry(struct index_walk *walk, struct index_entry entry)
{
    buffer_reserve(&walk->entries, sizeof entry);
    struct index_entry *entries = walk_entries(walk);
    size_t at = walk->entries.size / sizeof entry;
    walk->entries.size += sizeof entry;
    for (; at && entry_before(&entry, &entries[at - 1]); at--)
        entries[at] = entries[at - 1];
    entries[at] = entry;
}

static unsigned walked_slots(const struct index_walk *walk, const struct index_bucket *bucket)
{
    return walk->dirty_only ? bucket->dirty : bucket_filled(bucket);
}

static void gather(struct index_walk *walk, uint64_t until)
{
    const struct index *index = walk->index;
    struct index_bucket *last = index_home(index, until - 1);
    for (struct index_bucket *bucket = index_home(index, walk->from);; bucket++) {
        if (bucket + 2 <= last)
            prefetch_items(walk->space, bucket + 2, walked_slots(walk, bucket + 2));
        for (unsigned bits = walked_slots(walk, bucket); bits; bits &= bits - 1) {
            struct index_entry entry = {.slot = slot_first(bucket, bits)};
            entry.item = slot_item(walk->space, entry.slot);
            entry.hash = item_hash(walk->space, entry.item);
            if (hash_position(entry.hash) >= walk->from && hash_position(entry.hash) < until)
                add_entry(walk, entry);
        }
        if (bucket >= last && !bucket->spilled)
            break;
    }
    walk->from = until;
}

const struct index_entry *index_walk_peek(struct index_walk *walk)
{
    while (walk->taken * sizeof(struct index_entry) == walk->entries.size) {
        uint32_t count = walk->dirty_only ? walk->index->dirty_count : walk->index->count;
        if (!count || walk->from >= walk->until)
            return NULL;
        walk->taken = walk->entries.size = 0;
        gather(walk, MIN(walk->until, walk->from + POSITIONS * WALK_STRIDE / count));
    }
    return &walk_entries(walk)[walk->taken];
}

void index_walk_advance(struct index_walk *walk)
{
    walk->taken++;
}

void index_walk_free(struct index_walk *walk)
{
    buffer_free(&walk->entries);
}

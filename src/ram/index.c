#include "ram/index.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/cache.h"
#include "base/check.h"
#include "ram/order.h"

#define ALL_SLOTS ((1u << BUCKET_SLOTS) - 1)
/* Items to a bucket: a rebuilt index has the middle figure, and is rebuilt at the outer ones. */
#define LOAD_MIN 2
#define LOAD_REBUILT 6
#define LOAD_MAX 8
#define CHILDREN (1u << INDEX_SPLIT_BITS)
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
    for (struct index_bucket *bucket = index_table_home(index_table_of(index, hash), hash);;
         bucket++) {
        for (unsigned bits = bucket_match(bucket, hash_tag(hash)); bits; bits &= bits - 1)
            if (slot_reference(slot_first(bucket, bits)) == reference)
                return slot_first(bucket, bits);
        CHECK(bucket->spilled);
    }
}

/* No slot if the spill would run off the end. */
static struct index_slot place(struct index_table *table, uint64_t hash, uint64_t reference)
{
    struct index_bucket *home = index_table_home(table, hash), *bucket = home;
    unsigned free_slots;
    while (!(free_slots = bucket_match(bucket, 0)))
        if (++bucket == table->buckets + table->length)
            return (struct index_slot){0};
    for (; home < bucket; home++)
        home->spilled++;
    struct index_slot slot = slot_first(bucket, free_slots);
    bucket->tags[slot.at] = hash_tag(hash);
    slot_set_reference(slot, reference);
    table->count++;
    return slot;
}

static size_t bytes_of(const struct index_table *table)
{
    return table->length * sizeof(struct index_bucket);
}

static void take_buckets(struct index_table *table, struct index_space *space)
{
    struct pool_block block = pool_take(&space->pool, bytes_of(table));
    table->buckets = block.bytes;
    table->page = block.page;
}

/* NOLINTBEGIN(misc-no-recursion): a tree is at most eight tables deep */

static void free_table(struct index_table *table, struct index_space *space)
{
    for (unsigned i = 0; table->split && i < CHILDREN; i++)
        free_table(&table->children[i], space);
    if (table->split)
        free(table->children);
    else
        pool_give(&space->pool, (struct pool_block){table->buckets, table->page}, bytes_of(table));
    *table = (struct index_table){.depth = table->depth};
}

static void vacate_table(struct index_table *table, struct index_space *space,
                         const struct pool_page *page)
{
    for (unsigned i = 0; table->split && i < CHILDREN; i++)
        vacate_table(&table->children[i], space, page);
    if (table->page != page)
        return;
    struct index_table old = *table;
    take_buckets(table, space);
    memcpy(table->buckets, old.buckets, bytes_of(table));
    free_table(&old, space);
}

/* NULL if none has items. */
static struct index_table *first_filled(struct index_table *table)
{
    struct index_table *found = !table->split && table->count ? table : NULL;
    for (unsigned i = 0; table->split && !found && i < CHILDREN; i++)
        found = first_filled(&table->children[i]);
    return found;
}

/* NOLINTEND(misc-no-recursion) */

void index_free(struct index *index, struct index_space *space)
{
    free_table(&index->root, space);
    *index = (struct index){0};
}

void index_vacate(struct index *index, struct index_space *space, const struct pool_page *page)
{
    vacate_table(&index->root, space, page);
}

static bool copy_items(struct index_table *to, const struct index_table *from,
                       const struct index_space *space)
{
    for (uint32_t i = 0; i < from->length; i++) {
        struct index_bucket *bucket = &from->buckets[i];
        if (i + 2 < from->length)
            prefetch_items(space, bucket + 2, bucket_filled(bucket + 2));
        for (unsigned bits = bucket_filled(bucket); bits; bits &= bits - 1) {
            struct index_slot old = slot_first(bucket, bits);
            uint64_t hash = item_hash(space, slot_item(space, old));
            struct index_slot slot =
                place(to->split ? index_child(to, hash) : to, hash, slot_reference(old));
            if (!slot.bucket)
                return false;
            slot.bucket->dirty |= (uint16_t)(slot_dirty(old) << slot.at);
        }
    }
    return true;
}

static struct index_table new_table(struct index_space *space, unsigned depth, uint32_t items,
                                    uint32_t spill_buckets)
{
    struct index_table table = {.homes = items / LOAD_REBUILT + 1, .depth = (uint8_t)depth};
    table.length = table.homes + spill_buckets;
    take_buckets(&table, space);
    memset(table.buckets, 0, bytes_of(&table));
    return table;
}

static struct index_table successor(const struct index_table *old, struct index_space *space,
                                    uint32_t spill_buckets)
{
    if (old->count < INDEX_SPLIT_ITEMS || old->depth + INDEX_SPLIT_BITS >= 32)
        return new_table(space, old->depth, old->count, spill_buckets);
    struct index_table *children = must_malloc(CHILDREN * sizeof *children);
    for (unsigned i = 0; i < CHILDREN; i++)
        children[i] =
            new_table(space, old->depth + INDEX_SPLIT_BITS, old->count / CHILDREN, spill_buckets);
    return (struct index_table){.children = children, .depth = old->depth, .split = true};
}

static void rebuild(struct index_table *table, struct index_space *space, uint32_t spill_buckets)
{
    for (;; spill_buckets *= 2) {
        struct index_table rebuilt = successor(table, space, spill_buckets);
        if (copy_items(&rebuilt, table, space)) {
            free_table(table, space);
            *table = rebuilt;
            return;
        }
        free_table(&rebuilt, space);
    }
}

struct index_slot index_insert(struct index *index, struct index_space *space, uint64_t hash,
                               uint64_t reference)
{
    for (;;) {
        struct index_table *table = index_table_of(index, hash);
        if (table->count >= table->homes * LOAD_MAX) {
            rebuild(table, space, 1);
            continue;
        }
        struct index_slot slot = place(table, hash, reference);
        if (slot.bucket) {
            index->count++;
            return slot;
        }
        rebuild(table, space, 2 * (table->length - table->homes));
    }
}

void index_remove(struct index *index, struct index_space *space, uint64_t hash,
                  struct index_slot slot)
{
    struct index_table *table = index_table_of(index, hash);
    index_set_dirty(index, slot, false);
    slot.bucket->tags[slot.at] = 0;
    for (struct index_bucket *bucket = index_table_home(table, hash); bucket < slot.bucket;
         bucket++)
        bucket->spilled--;
    index->count--;
    if (--table->count < (table->homes - 1) * LOAD_MIN)
        rebuild(table, space, 1);
}

bool index_clear_some(struct index *index, struct index_space *space, uint64_t *dirty_bytes)
{
    struct index_table *table = first_filled(&index->root);
    for (uint32_t i = 0; table && i < table->length; i++) {
        struct index_bucket *bucket = &table->buckets[i];
        prefetch_items(space, bucket, bucket_filled(bucket));
        for (unsigned bits = bucket_filled(bucket); bits; bits &= bits - 1) {
            struct index_slot slot = slot_first(bucket, bits);
            *dirty_bytes += slot_dirty(slot) ? item_ram_bytes(slot_item(space, slot)) : 0;
            arena_remove(&space->arena, slot_reference(slot));
        }
    }
    if (table) {
        index->count -= table->count;
        free_table(table, space);
    }
    if (!index->count)
        index_free(index, space);
    return !index->count;
}

static struct index_entry *walk_entries(const struct index_walk *walk)
{
    return BUFFER_ITEMS(&walk->entries, struct index_entry);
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

static void gather(struct index_walk *walk, const struct index_table *table, uint64_t until)
{
    struct index_bucket *last = index_table_home(table, until - 1);
    for (struct index_bucket *bucket = index_table_home(table, walk->from);; bucket++) {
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
}

const struct index_entry *index_walk_peek(struct index_walk *walk)
{
    while (walk->taken * sizeof(struct index_entry) == walk->entries.size) {
        uint32_t count = walk->dirty_only ? walk->index->dirty_count : walk->index->count;
        if (!count || walk->from >= walk->until)
            return NULL;
        walk->taken = walk->entries.size = 0;
        const struct index_table *table = index_table_of(walk->index, walk->from);
        uint64_t table_until = (walk->from | (UINT32_MAX >> table->depth)) + 1;
        uint64_t until =
            MIN(MIN(walk->until, table_until), walk->from + POSITIONS * WALK_STRIDE / count);
        if (table->count)
            gather(walk, table, until);
        walk->from = until;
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

/* Gets and puts on the RAM table, and the bookkeeping that each change owes. */
#include "store/rows.h"

#include "base/budget.h"
#include "base/cache.h"
#include "store/ages.h"
#include "store/crawl_queue.h"
#include "store/load_table.h"
#include "store/locations.h"
#include "store/prefixes.h"
#include "store/records.h"
#include "store/staging.h"

/* Copying so many bytes of a value takes a replay about as long as one key does. */
#define REPLAY_KEY_BYTES 4096
#define TIME_MASK (UINT32_MAX >> ITEM_TIME_SHIFT)

void store_prefetch_bucket(const struct store *store, uint32_t partition, uint64_t hash)
{
    const struct index_bucket *bucket = index_home(&store->partitions[partition].index, hash);
    if (bucket)
        cache_prefetch(bucket);
}

void rows_prefetch_absence(const struct store *store, const struct store_partition *partition,
                           uint64_t hash)
{
    if (!partition->resident)
        filter_prefetch(&partition->filter, hash);
    sketch_prefetch(&store->ghosts, hash);
}

void store_prefetch_item(const struct store *store, uint32_t partition, uint64_t hash)
{
    struct index_bucket *bucket = index_home(&store->partitions[partition].index, hash);
    unsigned bits = bucket ? bucket_match(bucket, hash_tag(hash)) : 0;
    if (!bits && bucket && bucket->spilled)
        bits = bucket_match(++bucket, hash_tag(hash));
    if (bits) {
        const uint8_t *item = (const uint8_t *)slot_item(&store->space, slot_first(bucket, bits));
        uint32_t size = store->space.arena.typical_bytes;
        for (uint32_t at = 0; at < size; at += CACHE_LINE_BYTES)
            cache_prefetch(item + at);
        cache_prefetch(item + size - 1);
    } else if (store->ghosts.count) {
        rows_prefetch_absence(store, &store->partitions[partition], hash);
    }
}

void store_prefetch_put(const struct store *store, uint32_t partition, uint64_t hash)
{
    const struct store_partition *part = &store->partitions[partition];
    cache_prefetch(&part->below);
    cache_prefetch(&part->summary.leaves[hash_leaf(hash)]);
    cache_prefetch(&part->summary.items);
    sketch_prefetch(&store->uses, hash);
    if (store->locations.index.count)
        cache_prefetch(index_home(&store->locations.index, hash));
}

static void note_use(const struct store *store, struct item *item, uint32_t bits,
                     struct store_use *use)
{
    /* What was replayed came before the store knew the time. */
    uint32_t used_s = bits >> ITEM_TIME_SHIFT ? bits >> ITEM_TIME_SHIFT : store->opened_s;
    uint32_t idle_s = (use->now_s - used_s) & TIME_MASK;
    use->idle_s = idle_s > TIME_MASK / 2 ? 0 : idle_s;
    use->fetched = bits & ITEM_FETCHED;
    if (!use->bump)
        return;
    uint32_t bumped = (uint8_t)bits | ITEM_FETCHED | use->now_s << ITEM_TIME_SHIFT;
    bumped += (bits & ITEM_HEAT) < HEAT_MAX;
    /* A hot item is written once a second, so threads can share its cache line. */
    if (bumped != bits)
        item_set_use(item, bumped);
}

static bool may_be_on_disk(const struct store_partition *partition, uint64_t hash)
{
    return !partition->resident && filter_may_hold(&partition->filter, hash);
}

enum store_answer store_get(const struct store *store, const struct store_key *key, struct row *row,
                            struct store_use *use)
{
    const struct store_partition *partition = &store->partitions[key->partition];
    struct index_slot slot = find_key(store, key);
    if (!slot.bucket)
        return may_be_on_disk(partition, key->hash) ? STORE_ON_DISK : STORE_ABSENT;
    struct item *item = slot_item(&store->space, slot);
    uint32_t bits = item_use(item);
    item_read(item, row);
    if (bits & ITEM_GONE || row_below(row, partition->floors))
        return STORE_ABSENT;
    if (use)
        note_use(store, item, bits, use);
    return STORE_FOUND;
}

static unsigned uses_of(const struct store *store, uint64_t hash, struct index_slot slot)
{
    uint32_t use = slot.bucket ? item_use(slot_item(&store->space, slot)) : 0;
    unsigned reads = use & ITEM_FETCHED ? MAX(use & ITEM_HEAT, HEAT_NEW + 1) - HEAT_NEW : 0;
    return MIN(sketch_get(&store->uses, hash) + USES_PER_READ * reads, SKETCH_VALUE_MAX);
}

unsigned store_uses(const struct store *store, const struct store_key *key)
{
    return uses_of(store, key->hash, find_key(store, key));
}

/* A rewrite spends a use. A new value for a key that is remembered, as after its eviction, is one.
 */
static void carry_uses(struct store *store, uint64_t hash, struct index_slot slot,
                       const struct row *row)
{
    unsigned uses = uses_of(store, hash, slot);
    if (uses)
        sketch_set(&store->uses, hash, uses - (row->cas != row->stamp));
    else if (row->cas == row->stamp && sketch_has(&store->uses, hash))
        sketch_set(&store->uses, hash, 1);
}

static inline void count_row(struct store *store, struct store_partition *partition, uint64_t hash,
                             const struct row *row, uint64_t sign)
{
    summary_count(&partition->summary, hash, row, sign);
    store->charge += sign * row_charge(row, true);
}

static inline void uncount_row(struct store *store, struct store_partition *partition,
                               uint64_t hash, const struct row *row)
{
    count_row(store, partition, hash, row, REMOVED);
    if (prefixes_counted(partition, hash))
        prefixes_count(store, partition, row, REMOVED);
}

static struct index_slot insert(struct store *store, const struct store_key *key,
                                const struct row *row, uint32_t use)
{
    if (store->load_count)
        load_table_overtake(store, key);
    if (key->partition == store->config.partitions)
        use |= ITEM_HINT;
    enum arena_queue queue = sketch_has(&store->ghosts, key->hash) ? QUEUE_MAIN : QUEUE_PROBATION;
    uint64_t reference =
        arena_add(&store->space.arena, queue, row, use | store->now_s << ITEM_TIME_SHIFT);
    store->arrivals++;
    return index_insert(&store->partitions[key->partition].index, &store->space, key->hash,
                        reference);
}

static inline void overwrite(struct store *store, struct store_partition *partition, uint64_t hash,
                             struct index_slot slot, const struct row *row, uint32_t use)
{
    const struct item *item = slot_item(&store->space, slot);
    struct store_usage before = {0};
    if (!(item_use(item) & ITEM_GONE)) {
        struct row replaced;
        item_read(item, &replaced);
        count_row(store, partition, hash, &replaced, REMOVED);
        before = prefixes_usage_of(&replaced);
    }
    if (prefixes_counted(partition, hash))
        prefixes_recount(store, partition, row, before,
                         use & ITEM_GONE ? (struct store_usage){0} : prefixes_usage_of(row));
    if (slot_dirty(slot))
        store->dirty_bytes -= item_ram_bytes(item);
    if (item_copy(item) > COPY_IN_TABLE)
        store->journaled_value_bytes -= MIN(item_ram_bytes(item), store->journaled_value_bytes);
    uint32_t old = item_use(item);
    /* It keeps its place in the queue, so where leaving RAM is the end, a put counts as a use. */
    uint32_t least = HEAT_NEW + (store->evicts == STORE_EVICTS_ALONE);
    use |= (old & (ITEM_HINT | ITEM_BLIND | ITEM_NEW)) | MAX(old & ITEM_HEAT, least) |
           store->now_s << ITEM_TIME_SHIFT;
    slot_set_reference(slot, arena_replace(&store->space.arena, slot_reference(slot), row, use));
    store->arrivals++;
}

static inline void set_dirty(struct store *store, const struct store_key *key,
                             struct index_slot slot)
{
    struct store_partition *partition = &store->partitions[key->partition];
    if (store->locations.index.count && !slot_dirty(slot))
        locations_forget(store, key);
    store->dirtied += !slot_dirty(slot);
    index_set_dirty(&partition->index, slot, true);
    store->dirty_bytes += item_ram_bytes(slot_item(&store->space, slot));
    store->changes++;
}

/* `use` is ITEM_GONE or 0. */
static inline void change(struct store *store, const struct store_key *key, const struct row *row,
                          uint32_t use, uint64_t copy)
{
    struct store_partition *partition = &store->partitions[key->partition];
    struct index_slot slot = find_key(store, key);
    if (store->uses.count && !use)
        carry_uses(store, key->hash, slot, row);
    if (slot.bucket) {
        overwrite(store, partition, key->hash, slot, row, use);
    } else {
        if (!use && prefixes_counted(partition, key->hash))
            prefixes_count(store, partition, row, ADDED);
        if (may_be_on_disk(partition, key->hash)) {
            use |= prefixes_counted(partition, key->hash) ? ITEM_HIDES_COUNTED : ITEM_BLIND;
            partition->blind[hash_leaf(key->hash)]++;
            partition->blind_count++;
            partition->summary.inexact |= UINT64_C(1) << hash_leaf(key->hash);
        } else {
            use |= ITEM_NEW;
        }
        slot = insert(store, key, row, use | HEAT_NEW);
    }
    struct item *item = slot_item(&store->space, slot);
    item_set_copy(item, copy);
    if (copy > COPY_IN_TABLE)
        store->journaled_value_bytes += item_ram_bytes(item);
    if (!store->config.memory_only)
        set_dirty(store, key, slot);
}

static inline void count_put(struct store *store, uint32_t number, const struct row *row)
{
    struct store_partition *partition = &store->partitions[number];
    struct store_ages *ages = &store->ages;
    if (partition->below == UINT64_MAX)
        ages_restart(store, number, row->stamp);
    partition->below = MAX(partition->below, row->stamp + 1);
    ages->put_bytes += row_charge(row, true);
    if (row->marks & ROW_TOMBSTONE) {
        ages->tombstones++;
        ages->tombstone_key_bytes += row->key_size;
    } else if (row->cas == row->stamp) {
        ages->fresh_bytes += row_charge(row, true);
    }
}

static uint64_t copy_for(const struct row *row, uint64_t copy)
{
    return row->value_size > INLINE_VALUE_MAX_BYTES ? copy : COPY_NONE;
}

void rows_put(struct store *store, const struct store_key *key, const struct row *row,
              uint64_t copy)
{
    struct store_partition *partition = &store->partitions[key->partition];
    count_row(store, partition, key->hash, row, ADDED);
    change(store, key, row, 0, copy_for(row, copy));
    count_put(store, key->partition, row);
    if (row->value_size > BUDGET_MEDIUM_MAX_BYTES) {
        store->large_bytes = row->value_size;
        store->large_end = store->progress.appended;
    }
    bool older = row_below(row, partition->recent);
    note_recent(store, partition, row);
    if (older) {
        stamps_lower(&partition->oldest, row);
        crawl_review(store, partition);
    }
}

void rows_put_delta(struct store *store, const struct store_key *key, const struct row *row,
                    const struct delta *delta)
{
    struct index_slot slot = find_key(store, key);
    CHECK(slot.bucket);
    const struct item *item = slot_item(&store->space, slot);
    struct row base;
    item_read(item, &base);
    CHECK(delta->base < row->stamp && delta_fits(delta, &base, row));
    bool same_value = base.value_size == row->value_size;
    if (!same_value)
        store->dirtied += row->value_size / REPLAY_KEY_BYTES;
    rows_put(store, key, row, same_value ? item_copy(item) : COPY_NONE);
}

static struct row with_key(const struct row *row, const struct store_key *key)
{
    struct row keyed = *row;
    keyed.key = key->bytes;
    keyed.key_size = key->size;
    return keyed;
}

void store_put(struct store *store, const struct store_key *key, const struct row *row)
{
    struct row kept = with_key(row, key);
    struct blob *made = NULL;
    if (kept.value_size >= BLOB_MIN_BYTES && !kept.blob) {
        kept.blob = made = blob_copy(kept.value, kept.value_size);
        kept.value = made->bytes;
    }
    rows_put(store, key, &kept,
             store->config.memory_only ? COPY_NONE
                                       : staging_record_put(store, key->partition, &kept));
    if (made)
        blob_release(made);
}

void store_put_delta(struct store *store, const struct store_key *key, const struct row *row,
                     const struct delta *delta)
{
    struct row kept = with_key(row, key);
    if (!store->config.memory_only)
        record_delta(store, key->partition, &kept, delta);
    rows_put_delta(store, key, &kept, delta);
}

static struct row no_row(const struct store_key *key)
{
    return (struct row){.key = key->bytes, .key_size = key->size};
}

static void remove_key(struct store *store, const struct store_key *key, struct index_slot slot)
{
    struct row none = no_row(key);
    if (store->config.memory_only && slot.bucket)
        rows_release(store, &store->partitions[key->partition], key->hash, slot);
    else
        change(store, key, &none, ITEM_GONE, COPY_NONE);
}

void store_drop(struct store *store, const struct store_key *key)
{
    struct index_slot slot = find_key(store, key);
    if (slot.bucket ? item_use(slot_item(&store->space, slot)) & ITEM_GONE
                    : !may_be_on_disk(&store->partitions[key->partition], key->hash))
        return;
    if (!store->config.memory_only)
        record_drop(store, key);
    remove_key(store, key, slot);
}

void rows_adopt(struct store *store, const struct store_key *key, const struct row *row)
{
    struct row none = no_row(key);
    struct index_slot slot =
        insert(store, key, row ? row : &none, row ? HEAT_LOADED : ITEM_GONE | ITEM_NEW);
    if (row)
        item_set_copy(slot_item(&store->space, slot), copy_for(row, COPY_IN_TABLE));
}

void rows_forget(struct store *store, const struct store_key *key, const struct row *row)
{
    struct store_partition *partition = &store->partitions[key->partition];
    struct index_slot slot = find_key(store, key);
    sketch_mention(&store->uses, key->hash);
    if (slot.bucket) {
        remove_key(store, key, slot);
        return;
    }
    struct row none = no_row(key);
    uncount_row(store, partition, key->hash, row);
    set_dirty(store, key, insert(store, key, &none, ITEM_GONE));
}

void rows_release(struct store *store, struct store_partition *partition, uint64_t hash,
                  struct index_slot slot)
{
    uint64_t reference = slot_reference(slot);
    const struct item *item = slot_item(&store->space, slot);
    if (store->config.memory_only && !(item_use(item) & ITEM_GONE)) {
        struct row row;
        item_read(item, &row);
        uncount_row(store, partition, hash, &row);
    } else if (!store->config.memory_only && item_use(item) & ITEM_FETCHED) {
        sketch_set(&store->uses, hash, uses_of(store, hash, slot));
    }
    index_remove(&partition->index, &store->space, hash, slot);
    arena_remove(&store->space.arena, reference);
}

void rows_clear(struct store *store, struct store_partition *partition)
{
    buffer_put(&store->cleared, &partition->index, sizeof partition->index);
    partition->index = (struct index){0};
    rows_free_cleared(store);
}

bool rows_free_cleared(struct store *store)
{
    if (!store->cleared.size)
        return false;
    struct index *last = BUFFER_ITEMS(&store->cleared, struct index) +
                         BUFFER_COUNT(&store->cleared, struct index) - 1;
    uint64_t dirty_bytes = 0;
    if (index_clear_some(last, &store->space, &dirty_bytes))
        store->cleared.size -= sizeof *last;
    store->dirty_bytes -= dirty_bytes;
    return true;
}

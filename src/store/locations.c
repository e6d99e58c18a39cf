/*
 * They are items in an arena and an index of their own, for all partitions together. An item's
 * value is a `struct location_value`, and its `use` the partition's count of clears.
 */
#include "store/locations.h"

#define RAM_SHARE 4 /* they take at most one part in so many */
#define TURN_ITEMS 4096
#define STRIDE 16

struct __attribute__((packed)) location_value {
    struct log_pointer pointer;
    uint32_t value_size;
};

void locations_open(struct store *store)
{
    store->locations.space.hash_seed = store->config.hash_seed;
    arena_init(&store->locations.space.arena, store->config.memory_bytes / RAM_SHARE);
}

void locations_close(struct store *store)
{
    struct index_space *space = &store->locations.space;
    index_free(&store->locations.index, space);
    arena_free(&space->arena);
    pool_trim(&space->pool);
}

/* A hint has the hash of its key, and would be taken for that key's row. */
static bool may_have(const struct store *store, uint32_t partition)
{
    return partition < store->config.partitions;
}

static struct index_slot find(const struct store *store, const struct store_key *key)
{
    const struct store_locations *locations = &store->locations;
    if (!may_have(store, key->partition))
        return (struct index_slot){0};
    return index_find(&locations->index, &locations->space, key->hash, key->bytes, key->size);
}

static void discard(struct store_locations *locations, uint64_t hash, struct index_slot slot)
{
    uint64_t reference = slot_reference(slot);
    index_remove(&locations->index, &locations->space, hash, slot);
    arena_remove(&locations->space.arena, reference);
}

void locations_forget(struct store *store, const struct store_key *key)
{
    struct index_slot slot = find(store, key);
    if (slot.bucket)
        discard(&store->locations, key->hash, slot);
}

static void note(struct store *store, const struct store_key *key, struct row row,
                 const struct log_pointer *pointer)
{
    struct store_locations *locations = &store->locations;
    struct location_value value = {*pointer, row.value_size};
    row.value = (const uint8_t *)&value;
    row.value_size = sizeof value;
    row.blob = NULL;
    locations_forget(store, key);
    uint64_t reference = arena_add(&locations->space.arena, QUEUE_MAIN, &row,
                                   store->partitions[key->partition].clears);
    index_insert(&locations->index, &locations->space, key->hash, reference);
}

void locations_learn(struct store *store, const struct disk_job *job)
{
    const struct logged_value *logged = BUFFER_ITEMS(&job->logged, struct logged_value);
    size_t count =
        may_have(store, job->partition) ? BUFFER_COUNT(&job->logged, struct logged_value) : 0;
    for (size_t i = 0; i < count; i++) {
        const struct scanned_row *scanned = &job->rows.rows[logged[i].row];
        struct store_key key = key_of_row(job->partition, scanned);
        struct index_slot slot = find_key(store, &key);
        if (!slot.bucket || !slot_dirty(slot))
            note(store, &key, scanned->row, &logged[i].pointer);
    }
}

bool locations_find(const struct store *store, const struct store_key *key,
                    struct located_row *found)
{
    struct index_slot slot = find(store, key);
    const struct item *item = slot.bucket ? slot_item(&store->locations.space, slot) : NULL;
    if (!item || item_use(item) != store->partitions[key->partition].clears)
        return false;
    struct location_value value;
    item_read(item, &found->row);
    memcpy(&value, found->row.value, sizeof value);
    found->row.key = found->row.value = NULL;
    found->row.value_size = value.value_size;
    found->pointer = value.pointer;
    return true;
}

/* Moves its items to the end of the queue, or else drops them. Returns how many they were. */
static size_t empty_segment(struct store_locations *locations, struct arena_segment *segment,
                            bool keep)
{
    struct arena *arena = &locations->space.arena;
    size_t total = 0;
    while (!arena_segment_is_free(segment)) {
        uint64_t references[STRIDE];
        size_t count = arena_front(arena, segment, references, STRIDE);
        for (size_t i = 0; i < count; i++) {
            uint64_t hash = item_hash(&locations->space, arena_item(arena, references[i]));
            struct index_slot slot = index_locate(&locations->index, hash, references[i]);
            if (keep)
                slot_set_reference(slot, arena_move(arena, references[i], QUEUE_MAIN));
            else
                discard(locations, hash, slot);
        }
        total += count;
    }
    return total;
}

void locations_trim(struct store *store)
{
    struct store_locations *locations = &store->locations;
    struct arena *arena = &locations->space.arena;
    for (size_t done = 0; done < TURN_ITEMS && locations->index.count;) {
        bool wasteful =
            arena->dead_bytes > arena->used_bytes / 4 + 2 * (uint64_t)arena->segment_bytes;
        struct arena_segment *sparse = wasteful ? arena_sparse_segment(arena) : NULL;
        if (!sparse && location_bytes(store) <= store->limits.ram_bytes / RAM_SHARE)
            break;
        done += empty_segment(locations, sparse ? sparse : TAILQ_FIRST(&arena->queues[QUEUE_MAIN]),
                              sparse);
    }
    const struct pool_page *page = pool_sparse_page(&locations->space.pool);
    if (page)
        index_vacate(&locations->index, &locations->space, page);
    pool_trim(&locations->space.pool);
    arena_trim(arena, 0);
}

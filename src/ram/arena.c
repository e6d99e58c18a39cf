#include "ram/arena.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/pages.h"

#define SEGMENT_MAX_BYTES (ITEM_ALIGNMENT << ARENA_OFFSET_BITS)
#define SEGMENTS_WANTED 128
/* Segments are allocated so many at a time; at the largest size that is one huge page. */
#define CHUNK_SEGMENTS 8
#define TYPICAL_MAX_BYTES 256
#define SEARCH_SEGMENTS 32
#define TRIM_SEGMENTS 32

struct arena_segment {
    TAILQ_ENTRY(arena_segment) link;
    uint32_t number;
    uint32_t start; /* all before it is dead */
    uint32_t end;   /* of what is filled; 0 in a free segment */
    uint32_t live_bytes;
    enum arena_queue queue;
};

void arena_init(struct arena *arena, uint64_t memory_bytes)
{
    *arena = (struct arena){.segment_bytes = (uint32_t)MIN(page_bytes(), SEGMENT_MAX_BYTES)};
    while (arena->segment_bytes < MIN(memory_bytes / SEGMENTS_WANTED, SEGMENT_MAX_BYTES))
        arena->segment_bytes *= 2;
    arena->inline_max_bytes = MIN(arena->segment_bytes / 16, BLOB_MIN_BYTES - 1);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        TAILQ_INIT(&arena->queues[queue]);
    TAILQ_INIT(&arena->spare);
    TAILQ_INIT(&arena->unbacked);
}

static uint64_t reference_at(const struct arena_segment *segment, uint32_t offset)
{
    return (uint64_t)segment->number << ARENA_OFFSET_BITS | offset / ITEM_ALIGNMENT;
}

static struct arena_segment *segment_of(const struct arena *arena, uint64_t reference)
{
    return arena->segments[reference >> ARENA_OFFSET_BITS];
}

/* The offset of the first live item from `offset` on, or the segment's end. */
static uint32_t skip_dead(const struct arena *arena, const struct arena_segment *segment,
                          uint32_t offset)
{
    while (offset < segment->end) {
        const struct item *item = arena_item(arena, reference_at(segment, offset));
        if (item->key_size)
            break;
        offset += item_use(item);
    }
    return offset;
}

static void release_blobs(struct arena *arena, const struct arena_segment *segment)
{
    for (uint32_t at = 0; (at = skip_dead(arena, segment, at)) < segment->end;) {
        const struct item *item = arena_item(arena, reference_at(segment, at));
        blob_release(item_blob(item));
        at += item_size(item);
    }
}

void arena_free(struct arena *arena)
{
    for (uint32_t number = 0; arena->blob_bytes && number < arena->segment_count; number++)
        release_blobs(arena, arena->segments[number]);
    for (uint32_t number = 0; number < arena->segment_count; number += CHUNK_SEGMENTS) {
        free(arena->bases[number]);
        free(arena->segments[number]);
    }
    free(arena->bases);
    free(arena->segments);
}

static void advise_chunk(const struct arena *arena, uint32_t number, bool huge)
{
    if (arena->segment_bytes == SEGMENT_MAX_BYTES)
        pages_want_huge(arena->bases[number - number % CHUNK_SEGMENTS],
                        (size_t)CHUNK_SEGMENTS * SEGMENT_MAX_BYTES, huge);
}

static void add_chunk(struct arena *arena)
{
    size_t chunk_bytes = (size_t)CHUNK_SEGMENTS * arena->segment_bytes;
    uint8_t *bytes = must_aligned_alloc(chunk_bytes, chunk_bytes);
    struct arena_segment *segments = must_calloc(CHUNK_SEGMENTS, sizeof *segments);
    uint32_t first = arena->segment_count;
    if (powerof2(first)) {
        size_t capacity = MAX(2 * first, CHUNK_SEGMENTS);
        arena->bases = must_realloc(arena->bases, capacity * sizeof *arena->bases);
        arena->segments = must_realloc(arena->segments, capacity * sizeof *arena->segments);
    }
    for (uint32_t i = 0; i < CHUNK_SEGMENTS; i++) {
        segments[i].number = arena->segment_count++;
        arena->bases[first + i] = bytes + (size_t)i * arena->segment_bytes;
        arena->segments[first + i] = &segments[i];
        TAILQ_INSERT_TAIL(&arena->unbacked, &segments[i], link);
    }
    advise_chunk(arena, first, true);
}

static struct arena_segment *open_segment(struct arena *arena, enum arena_queue queue)
{
    struct arena_segment_queue *source = &arena->unbacked;
    if (!TAILQ_EMPTY(&arena->spare)) {
        source = &arena->spare;
        arena->spare_bytes -= arena->segment_bytes;
    } else if (TAILQ_EMPTY(source)) {
        add_chunk(arena);
    }
    struct arena_segment *segment = TAILQ_FIRST(source);
    TAILQ_REMOVE(source, segment, link);
    TAILQ_INSERT_TAIL(&arena->queues[queue], segment, link);
    segment->queue = queue;
    arena->used_bytes += arena->segment_bytes;
    if (source == &arena->unbacked && TAILQ_EMPTY(source) &&
        arena->segment_bytes == SEGMENT_MAX_BYTES) {
        add_chunk(arena);
        arena->upcoming = arena->bases[TAILQ_FIRST(source)->number];
    }
    return segment;
}

static void close_segment(struct arena *arena, struct arena_segment *segment)
{
    TAILQ_REMOVE(&arena->queues[segment->queue], segment, link);
    TAILQ_INSERT_HEAD(&arena->spare, segment, link);
    arena->used_bytes -= arena->segment_bytes;
    arena->spare_bytes += arena->segment_bytes;
    arena->dead_bytes -= segment->end;
    segment->start = segment->end = 0;
}

static uint64_t allocate(struct arena *arena, enum arena_queue queue, uint32_t size,
                         const struct blob *blob)
{
    struct arena_segment *segment = TAILQ_LAST(&arena->queues[queue], arena_segment_queue);
    if (!segment || segment->end + size > arena->segment_bytes)
        segment = open_segment(arena, queue);
    uint64_t reference = reference_at(segment, segment->end);
    segment->end += size;
    segment->live_bytes += size;
    arena->item_count++;
    arena->queue_bytes[queue] += size;
    if (blob) {
        arena->queue_bytes[queue] += blob->size;
        arena->blob_bytes += blob->size;
    }
    return reference;
}

/* Leaves the item's blob to the caller. */
static struct blob *deallocate(struct arena *arena, uint64_t reference)
{
    struct item *item = arena_item(arena, reference);
    struct arena_segment *segment = segment_of(arena, reference);
    struct blob *blob = item_blob(item);
    uint32_t size = item_size(item);
    arena->queue_bytes[segment->queue] -= item_ram_bytes(item);
    arena->blob_bytes -= blob ? blob->size : 0;
    arena->dead_bytes += size;
    item->key_size = 0;
    item_set_use(item, size);
    segment->live_bytes -= size;
    arena->item_count--;
    if (!segment->live_bytes)
        close_segment(arena, segment);
    return blob;
}

/* All but the key. The value goes first, since it may lie where other fields will. */
static void write_item(struct item *item, const struct row *row, uint8_t marks,
                       const struct blob *blob, uint32_t use)
{
    uint8_t *value = (uint8_t *)item + item_value_offset(row->key_size, marks);
    if (blob)
        memcpy(value, &blob, sizeof blob);
    else if (row->value_size)
        memmove(value, row->value, row->value_size);
    item_set_use(item, use);
    item->key_size = row->key_size;
    item->marks = marks;
    item->value_size = blob ? ITEM_BLOB : (uint16_t)row->value_size;
    memcpy(item->stamp, &row->stamp, sizeof row->stamp);
    memcpy(item->born_low, &(uint32_t){(uint32_t)row->born}, sizeof item->born_low);
    item->born_high = (uint16_t)(row->born >> 32);
    uint8_t *next = item->key + row->key_size;
    if (marks & ITEM_HAS_CAS)
        next = mempcpy(next, &row->cas, sizeof row->cas);
    if (marks & ITEM_HAS_FLAGS)
        next = mempcpy(next, &row->flags, sizeof row->flags);
    if (marks & ITEM_HAS_EXPIRY)
        mempcpy(next, &row->expires_s, sizeof row->expires_s);
}

uint64_t arena_add(struct arena *arena, enum arena_queue queue, const struct row *row, uint32_t use)
{
    struct blob *blob = NULL;
    if (row->value_size > arena->inline_max_bytes)
        blob = row->blob ? blob_retain(row->blob) : blob_copy(row->value, row->value_size);
    uint8_t marks = item_marks_for(row);
    uint32_t size = item_size_for(row->key_size, marks, blob ? ITEM_BLOB : row->value_size);
    uint32_t typical = MIN(size, TYPICAL_MAX_BYTES);
    arena->typical_bytes = MAX(typical, arena->typical_bytes - arena->typical_bytes / 16);
    uint64_t reference = allocate(arena, queue, size, blob);
    struct item *item = arena_item(arena, reference);
    memmove(item->key, row->key, row->key_size);
    write_item(item, row, marks, blob, use);
    return reference;
}

uint64_t arena_replace(struct arena *arena, uint64_t reference, const struct row *row, uint32_t use)
{
    struct item *item = arena_item(arena, reference);
    uint8_t marks = item_marks_for(row);
    if (row->value_size <= arena->inline_max_bytes && item->value_size != ITEM_BLOB &&
        item_size_for(row->key_size, marks, row->value_size) == item_size(item)) {
        write_item(item, row, marks, NULL, use);
        return reference;
    }
    uint64_t added = arena_add(arena, arena_queue_of(arena, reference), row, use);
    arena_remove(arena, reference);
    return added;
}

uint64_t arena_move(struct arena *arena, uint64_t reference, enum arena_queue queue)
{
    const struct item *item = arena_item(arena, reference);
    uint32_t size = item_size(item);
    uint64_t moved = allocate(arena, queue, size, item_blob(item));
    memcpy(arena_item(arena, moved), item, size);
    deallocate(arena, reference);
    return moved;
}

void arena_remove(struct arena *arena, uint64_t reference)
{
    struct blob *blob = deallocate(arena, reference);
    if (blob)
        blob_release(blob);
}

enum arena_queue arena_queue_of(const struct arena *arena, uint64_t reference)
{
    return segment_of(arena, reference)->queue;
}

bool arena_segment_is_free(const struct arena_segment *segment)
{
    return !segment->end;
}

size_t arena_front(struct arena *arena, struct arena_segment *segment, uint64_t *references,
                   size_t limit)
{
    size_t count = 0;
    uint32_t at = segment->start = skip_dead(arena, segment, segment->start);
    while (count < limit && at < segment->end) {
        references[count] = reference_at(segment, at);
        at = skip_dead(arena, segment, at + item_size(arena_item(arena, references[count++])));
    }
    return count;
}

struct arena_segment *arena_sparse_segment(struct arena *arena)
{
    struct arena_segment *best = NULL;
    uint32_t most_dead = arena->segment_bytes / 32;
    for (uint32_t i = 0; i < MIN(arena->segment_count, SEARCH_SEGMENTS); i++) {
        struct arena_segment *segment =
            arena->segments[++arena->search_from % arena->segment_count];
        /* The last of a queue is where items are moved to. */
        if (segment->end - segment->live_bytes > most_dead && TAILQ_NEXT(segment, link)) {
            most_dead = segment->end - segment->live_bytes;
            best = segment;
        }
    }
    return best;
}

void arena_trim(struct arena *arena, uint64_t limit_bytes)
{
    for (int i = 0; i < TRIM_SEGMENTS && arena->spare_bytes > 2 * (uint64_t)arena->segment_bytes &&
                    arena_footprint(arena) + arena->spare_bytes > limit_bytes + limit_bytes / 128;
         i++) {
        struct arena_segment *segment = TAILQ_LAST(&arena->spare, arena_segment_queue);
        TAILQ_REMOVE(&arena->spare, segment, link);
        TAILQ_INSERT_HEAD(&arena->unbacked, segment, link);
        arena->spare_bytes -= arena->segment_bytes;
        /* Or else the kernel would fill the hole again to make a huge page. */
        advise_chunk(arena, segment->number, false);
        pages_discard(arena->bases[segment->number], arena->segment_bytes);
    }
}

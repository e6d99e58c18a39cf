/*
 * The memory of items: equal segments, filled front to back and kept in two queues by age. No
 * segment belongs to a size, so memory follows the load. A segment is free once its last item is.
 *
 * An item is named by a reference of 40 bits: its segment's number and its offset there.
 */
#ifndef RAM_ARENA_H
#define RAM_ARENA_H

#include <sys/queue.h>

#include "ram/item.h"

#define ARENA_OFFSET_BITS 17

enum arena_queue {
    QUEUE_PROBATION,
    QUEUE_MAIN,
    QUEUE_COUNT,
};

TAILQ_HEAD(arena_segment_queue, arena_segment);

struct arena {
    uint8_t **bases; /* by segment number */
    struct arena_segment **segments;
    uint32_t segment_count, segment_bytes;
    uint32_t inline_max_bytes; /* larger values become blobs */
    uint32_t typical_bytes;    /* of recent items, up to what is worth prefetching */
    uint32_t search_from;
    struct arena_segment_queue queues[QUEUE_COUNT]; /* oldest first */
    struct arena_segment_queue spare, unbacked;     /* free, with and without pages */
    uint64_t queue_bytes[QUEUE_COUNT];              /* the item_ram_bytes of each queue's items */
    uint64_t used_bytes, spare_bytes;               /* of whole segments */
    uint64_t item_count;
    uint64_t dead_bytes;
    uint64_t blob_bytes;
    void *upcoming; /* a huge page that will soon be used; the store takes it, and clears this */
};

/* `memory_bytes` only chooses the size of segments. */
void arena_init(struct arena *arena, uint64_t memory_bytes);
void arena_free(struct arena *arena);

static inline struct item *arena_item(const struct arena *arena, uint64_t reference)
{
    size_t offset = (reference & ((1 << ARENA_OFFSET_BITS) - 1)) * ITEM_ALIGNMENT;
    return (struct item *)(void *)(arena->bases[reference >> ARENA_OFFSET_BITS] + offset);
}

static inline uint64_t arena_live_bytes(const struct arena *arena)
{
    return arena->queue_bytes[QUEUE_PROBATION] + arena->queue_bytes[QUEUE_MAIN];
}

static inline uint64_t arena_footprint(const struct arena *arena)
{
    return arena->used_bytes + arena->blob_bytes;
}

uint64_t arena_add(struct arena *arena, enum arena_queue queue, const struct row *row,
                   uint32_t use);
/* These two return the item's new reference. The row may point into the item that it replaces. */
uint64_t arena_replace(struct arena *arena, uint64_t reference, const struct row *row,
                       uint32_t use);
uint64_t arena_move(struct arena *arena, uint64_t reference, enum arena_queue queue);
void arena_remove(struct arena *arena, uint64_t reference);
enum arena_queue arena_queue_of(const struct arena *arena, uint64_t reference);

bool arena_segment_is_free(const struct arena_segment *segment);
/* The references of up to `limit` of the first items of a segment in use; at least one. */
size_t arena_front(struct arena *arena, struct arena_segment *segment, uint64_t *references,
                   size_t limit);
/* A segment that is among the most worth emptying for its dead space, or NULL. */
struct arena_segment *arena_sparse_segment(struct arena *arena);
/* Gives some free memory back to the system, if there is more than `limit_bytes` in all. */
void arena_trim(struct arena *arena, uint64_t limit_bytes);

#endif

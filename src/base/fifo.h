/* A growing first-in, first-out queue of pairs of numbers. All zeroes is empty. */
#ifndef BASE_FIFO_H
#define BASE_FIFO_H

#include <stddef.h>
#include <stdint.h>

struct fifo_entry {
    uint64_t key, value;
};

struct fifo {
    struct fifo_entry *entries;
    size_t head, count, capacity;
};

void fifo_push(struct fifo *fifo, uint64_t key, uint64_t value);
/* Leaves the queue empty and usable. */
void fifo_free(struct fifo *fifo);

/* NULL when empty; valid until the next push. */
static inline const struct fifo_entry *fifo_head(const struct fifo *fifo)
{
    return fifo->count ? &fifo->entries[fifo->head] : NULL;
}

static inline struct fifo_entry fifo_pop(struct fifo *fifo)
{
    struct fifo_entry entry = fifo->entries[fifo->head];
    fifo->head = (fifo->head + 1) & (fifo->capacity - 1);
    fifo->count--;
    return entry;
}

#endif

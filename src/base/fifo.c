#include "base/fifo.h"

#include <stdlib.h>

#include "base/check.h"

static void grow(struct fifo *fifo)
{
    struct fifo larger = {.capacity = fifo->capacity ? fifo->capacity * 2 : 16};
    larger.entries = must_malloc(larger.capacity * sizeof *larger.entries);
    while (fifo->count)
        larger.entries[larger.count++] = fifo_pop(fifo);
    free(fifo->entries);
    *fifo = larger;
}

void fifo_push(struct fifo *fifo, uint64_t key, uint64_t value)
{
    if (fifo->count == fifo->capacity)
        grow(fifo);
    size_t tail = (fifo->head + fifo->count++) & (fifo->capacity - 1);
    fifo->entries[tail] = (struct fifo_entry){key, value};
}

void fifo_free(struct fifo *fifo)
{
    free(fifo->entries);
    *fifo = (struct fifo){0};
}

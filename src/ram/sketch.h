/*
 * A small number for each of many keys, remembered roughly: keys share slots, and the last one to
 * be set has the slot. All zeroes is a sketch that remembers nothing.
 */
#ifndef RAM_SKETCH_H
#define RAM_SKETCH_H

#include <stdbool.h>
#include <stdint.h>

#define SKETCH_VALUE_MAX 7u

struct sketch {
    uint16_t *slots; /* bits of the hash, above the value */
    uint64_t count;
    /* While it changes size, the slots from `filled` on are still these. There may be none. */
    uint16_t *old_slots;
    uint64_t old_count, filled;
};

void sketch_prefetch(const struct sketch *sketch, uint64_t hash);
bool sketch_has(const struct sketch *sketch, uint64_t hash);
/* 0 for a key that it does not have. */
unsigned sketch_get(const struct sketch *sketch, uint64_t hash);
void sketch_set(struct sketch *sketch, uint64_t hash, unsigned value);
/* Sets 0, unless that would push out another key that has more. */
void sketch_mention(struct sketch *sketch, uint64_t hash);
/* Begins to make the number of slots `count`, unless it is within a factor of two, or changing. */
void sketch_fit(struct sketch *sketch, uint64_t count);
/* Goes on with that for a bounded time. True if more is to do. */
bool sketch_step(struct sketch *sketch);
void sketch_free(struct sketch *sketch);

static inline uint64_t sketch_bytes(const struct sketch *sketch)
{
    return (sketch->count + sketch->old_count) * sizeof *sketch->slots;
}

#endif

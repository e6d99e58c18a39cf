#include "ram/sketch.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/cache.h"
#include "base/check.h"
#include "model/row.h"

#define STEP_SLOTS 65536

/* NULL if there is none. */
static uint16_t *slot_for(const struct sketch *sketch, uint64_t hash)
{
    uint64_t at = hash_position(hash) * sketch->count >> 32;
    if (at < sketch->filled)
        return &sketch->slots[at];
    return sketch->old_count ? &sketch->old_slots[hash_position(hash) * sketch->old_count >> 32]
                             : NULL;
}

static uint16_t fingerprint(uint64_t hash)
{
    return (uint16_t)(hash >> 32 & ~SKETCH_VALUE_MAX) | 0x8000;
}

void sketch_prefetch(const struct sketch *sketch, uint64_t hash)
{
    if (sketch->count)
        cache_prefetch(slot_for(sketch, hash));
}

static bool is_of(const uint16_t *slot, uint64_t hash)
{
    return slot && (*slot & ~SKETCH_VALUE_MAX) == fingerprint(hash);
}

bool sketch_has(const struct sketch *sketch, uint64_t hash)
{
    return is_of(slot_for(sketch, hash), hash);
}

unsigned sketch_get(const struct sketch *sketch, uint64_t hash)
{
    const uint16_t *slot = slot_for(sketch, hash);
    return is_of(slot, hash) ? *slot & SKETCH_VALUE_MAX : 0;
}

void sketch_set(struct sketch *sketch, uint64_t hash, unsigned value)
{
    uint16_t *slot = slot_for(sketch, hash);
    if (slot)
        *slot = (uint16_t)(fingerprint(hash) | value);
}

void sketch_mention(struct sketch *sketch, uint64_t hash)
{
    uint16_t *slot = slot_for(sketch, hash);
    if (slot && (!(*slot & SKETCH_VALUE_MAX) || is_of(slot, hash)))
        *slot = fingerprint(hash);
}

void sketch_fit(struct sketch *sketch, uint64_t count)
{
    count = MIN(count, UINT32_MAX);
    if ((sketch->count > count / 2 && sketch->count <= 2 * count) || sketch->filled < sketch->count)
        return;
    *sketch = (struct sketch){must_malloc(count * sizeof *sketch->slots), count, sketch->slots,
                              .old_count = sketch->count};
    sketch_step(sketch);
}

/* Slots follow the order of positions, so each new one takes over the old one that covered it. */
bool sketch_step(struct sketch *sketch)
{
    uint64_t count = sketch->count, old_count = sketch->old_count;
    uint64_t until = MIN(sketch->filled + STEP_SLOTS, count);
    for (uint64_t i = sketch->filled; i < until; i++)
        sketch->slots[i] =
            old_count ? sketch->old_slots[(i * old_count + old_count / 2) / count] : 0;
    sketch->filled = until;
    if (until == count && old_count) {
        free(sketch->old_slots);
        sketch->old_slots = NULL;
        sketch->old_count = 0;
    }
    return until < count;
}

void sketch_free(struct sketch *sketch)
{
    free(sketch->slots);
    free(sketch->old_slots);
    *sketch = (struct sketch){0};
}

#include "ram/sketch.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/cache.h"
#include "base/check.h"
#include "model/row.h"

static uint16_t *slot_for(const struct sketch *sketch, uint64_t hash)
{
    return &sketch->slots[hash_position(hash) * sketch->count >> 32];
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

bool sketch_has(const struct sketch *sketch, uint64_t hash)
{
    return sketch->count && (*slot_for(sketch, hash) & ~SKETCH_VALUE_MAX) == fingerprint(hash);
}

unsigned sketch_get(const struct sketch *sketch, uint64_t hash)
{
    return sketch_has(sketch, hash) ? *slot_for(sketch, hash) & SKETCH_VALUE_MAX : 0;
}

void sketch_set(struct sketch *sketch, uint64_t hash, unsigned value)
{
    if (sketch->count)
        *slot_for(sketch, hash) = (uint16_t)(fingerprint(hash) | value);
}

void sketch_mention(struct sketch *sketch, uint64_t hash)
{
    if (sketch->count &&
        (!(*slot_for(sketch, hash) & SKETCH_VALUE_MAX) || sketch_has(sketch, hash)))
        sketch_set(sketch, hash, 0);
}

/* Slots follow the order of positions, so each new one takes over the old one that covered it. */
void sketch_fit(struct sketch *sketch, uint64_t count)
{
    count = MIN(count, UINT32_MAX);
    if (sketch->count > count / 2 && sketch->count <= 2 * count)
        return;
    struct sketch fitted = {must_calloc(count, sizeof *fitted.slots), count};
    for (uint64_t i = 0; sketch->count && i < count; i++)
        fitted.slots[i] = sketch->slots[(i * sketch->count + sketch->count / 2) / count];
    free(sketch->slots);
    *sketch = fitted;
}

void sketch_free(struct sketch *sketch)
{
    free(sketch->slots);
    *sketch = (struct sketch){0};
}

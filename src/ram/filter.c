/* A split-block filter (Putze, Sanders and Singler): one bit in each word of one block. */
#include "ram/filter.h"

#include <stdlib.h>
#include <string.h>

#include "base/cache.h"
#include "base/check.h"
#include "base/random.h"
#include "model/row.h"

#define BLOCK_WORDS 8

struct filter_block {
    uint64_t words[BLOCK_WORDS];
};

void filter_init(struct filter *filter, uint64_t bits, uint64_t capacity, uint64_t *total_bytes)
{
    filter->block_count = (uint32_t)(bits / (8 * sizeof *filter->blocks) + 1);
    size_t bytes = filter->block_count * sizeof *filter->blocks;
    /* The kernel zeroes a large one as it is used, where an aligned allocation would at once. */
    uint8_t *memory = filter->memory = must_calloc(1, bytes + CACHE_LINE_BYTES);
    filter->blocks = (void *)(memory + -(uintptr_t)memory % CACHE_LINE_BYTES);
    filter->count = 0;
    filter->capacity = (uint32_t)capacity;
    *total_bytes += bytes;
}

void filter_free(struct filter *filter, uint64_t *total_bytes)
{
    *total_bytes -= filter->block_count * sizeof *filter->blocks;
    free(filter->memory);
    *filter = (struct filter){0};
}

static struct filter_block *block_of(const struct filter *filter, uint64_t hash)
{
    return &filter->blocks[(uint64_t)hash_position(hash) * filter->block_count >> 32];
}

uint64_t filter_bits(const struct filter *filter)
{
    return 8 * sizeof *filter->blocks * filter->block_count;
}

void filter_prefetch(const struct filter *filter, uint64_t hash)
{
    if (filter->blocks)
        cache_prefetch(block_of(filter, hash));
}

bool filter_may_hold(const struct filter *filter, uint64_t hash)
{
    if (!filter->blocks)
        return true;
    const struct filter_block *block = block_of(filter, hash);
    uint64_t bits = random_mix(hash), held = 1;
    for (int i = 0; i < BLOCK_WORDS; i++, bits >>= 6)
        held &= block->words[i] >> (bits & 63);
    return held;
}

void filter_add(struct filter *filter, uint64_t hash)
{
    if (!filter->blocks)
        return;
    struct filter_block *block = block_of(filter, hash);
    uint64_t bits = random_mix(hash), held = 1;
    for (int i = 0; i < BLOCK_WORDS; i++, bits >>= 6) {
        held &= block->words[i] >> (bits & 63);
        block->words[i] |= UINT64_C(1) << (bits & 63);
    }
    filter->count += !held;
}

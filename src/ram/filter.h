/* A Bloom filter of key hashes that touches one cache line for each. All zeroes is no filter. */
#ifndef RAM_FILTER_H
#define RAM_FILTER_H

#include <stdbool.h>
#include <stdint.h>

struct filter {
    struct filter_block *blocks;
    void *memory; /* that they lie in */
    uint32_t block_count;
    uint32_t count;    /* of distinct keys, roughly */
    uint32_t capacity; /* past this it should be built anew */
};

/* With so many for each key it errs once in 200 times. */
#define FILTER_BITS_PER_KEY 12

/*
 * Of about so many bits, and for so many keys. Its size is
 * added to `*total_bytes`, and taken off again by filter_free.
 */
void filter_init(struct filter *filter, uint64_t bits, uint64_t capacity, uint64_t *total_bytes);
void filter_free(struct filter *filter, uint64_t *total_bytes);
uint64_t filter_bits(const struct filter *filter);
void filter_prefetch(const struct filter *filter, uint64_t hash);
/* No filter ignores what is added, and may hold anything. */
void filter_add(struct filter *filter, uint64_t hash);
bool filter_may_hold(const struct filter *filter, uint64_t hash);

#endif

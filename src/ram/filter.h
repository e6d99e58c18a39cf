/* A Bloom filter of key hashes that touches one cache line for each. All zeroes is no filter. */
#ifndef RAM_FILTER_H
#define RAM_FILTER_H

#include <stdbool.h>
#include <stdint.h>

struct filter {
    struct filter_block *blocks;
    uint32_t block_count;
    uint32_t count;    /* of distinct keys, roughly */
    uint32_t capacity; /* past this it should be built anew */
};

/*
 * For `keys` and a third more; with 16 bits for each it then errs once in 200 times. Its size is
 * added to `*total_bytes`, and taken off again by filter_free.
 */
void filter_init(struct filter *filter, uint64_t keys, unsigned bits_per_key,
                 uint64_t *total_bytes);
void filter_free(struct filter *filter, uint64_t *total_bytes);
/* No filter ignores what is added, and may hold anything. */
void filter_add(struct filter *filter, uint64_t hash);
bool filter_may_hold(const struct filter *filter, uint64_t hash);

#endif

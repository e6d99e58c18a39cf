/* The order of a partition's rows, which RAM and disk share. */
#ifndef RAM_ORDER_H
#define RAM_ORDER_H

#include "model/row.h"

#define POSITIONS (UINT64_C(1) << 32)

/* By position, then by key. */
static inline int row_order(uint64_t left_hash, const struct row *left, uint64_t right_hash,
                            const struct row *right)
{
    if (hash_position(left_hash) != hash_position(right_hash))
        return hash_position(left_hash) < hash_position(right_hash) ? -1 : 1;
    int order = memcmp(left->key, right->key,
                       left->key_size < right->key_size ? left->key_size : right->key_size);
    return order ? order : left->key_size - right->key_size;
}

#endif

/*
 * Memory for the partitions' buckets, in huge pages, since every get touches a bucket at random.
 * Blocks are handed out front to back; their owner moves them off a page that has become sparse.
 */
#ifndef RAM_POOL_H
#define RAM_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* All zeroes is an empty pool. */
struct pool {
    LIST_HEAD(, pool_page) pages; /* the first is being filled */
    struct pool_page *spare;
    uint64_t live_bytes; /* of all blocks, whether in pages or not */
    uint64_t dead_bytes;
};

struct pool_block {
    void *bytes;
    struct pool_page *page; /* NULL if it is from malloc */
};

/* Aligned to a cache line, of which `size` is a multiple. Its bytes are unset. */
struct pool_block pool_take(struct pool *pool, size_t size);
void pool_give(struct pool *pool, struct pool_block block, size_t size);
/* A page whose blocks should be taken anew and given back, or NULL. */
const struct pool_page *pool_sparse_page(const struct pool *pool);
/* Frees the page that it keeps for reuse. Once all blocks are given back, that is all it has. */
void pool_trim(struct pool *pool);

#endif

#include "ram/pool.h"

#include <stdlib.h>

#include "base/cache.h"
#include "base/check.h"
#include "base/pages.h"

/* A small store would waste most of a page, and a large block the rest of one. */
#define POOLED_FROM_BYTES (HUGE_PAGE_BYTES / 8)
#define BLOCK_MAX_BYTES (HUGE_PAGE_BYTES / 4)

struct pool_page {
    _Alignas(CACHE_LINE_BYTES) LIST_ENTRY(pool_page) link;
    size_t end, dead_bytes;
};

static struct pool_page *open_page(struct pool *pool)
{
    struct pool_page *page = pool->spare ? pool->spare : huge_pages_new(HUGE_PAGE_BYTES);
    pool->spare = NULL;
    *page = (struct pool_page){.end = sizeof *page};
    LIST_INSERT_HEAD(&pool->pages, page, link);
    return page;
}

struct pool_block pool_take(struct pool *pool, size_t size)
{
    pool->live_bytes += size;
    if (size > BLOCK_MAX_BYTES || pool->live_bytes < POOLED_FROM_BYTES)
        return (struct pool_block){.bytes = must_aligned_alloc(CACHE_LINE_BYTES, size)};
    struct pool_page *page = LIST_FIRST(&pool->pages);
    if (!page || page->end + size > HUGE_PAGE_BYTES)
        page = open_page(pool);
    page->end += size;
    return (struct pool_block){(uint8_t *)page + page->end - size, page};
}

void pool_give(struct pool *pool, struct pool_block block, size_t size)
{
    struct pool_page *page = block.page;
    pool->live_bytes -= size;
    if (!page) {
        free(block.bytes);
        return;
    }
    pool->dead_bytes += size;
    page->dead_bytes += size;
    if (sizeof *page + page->dead_bytes < page->end)
        return;
    pool->dead_bytes -= page->dead_bytes;
    LIST_REMOVE(page, link);
    huge_pages_free(pool->spare, HUGE_PAGE_BYTES);
    pool->spare = page;
}

const struct pool_page *pool_sparse_page(const struct pool *pool)
{
    const struct pool_page *first = LIST_FIRST(&pool->pages), *best = NULL;
    if (!first || pool->dead_bytes - first->dead_bytes <= pool->live_bytes / 12)
        return NULL;
    for (const struct pool_page *page = first; (page = LIST_NEXT(page, link));)
        if (!best || page->dead_bytes > best->dead_bytes)
            best = page;
    return best;
}

void pool_trim(struct pool *pool)
{
    huge_pages_free(pool->spare, HUGE_PAGE_BYTES);
    pool->spare = NULL;
}

/* As must_malloc, with alignment. */
#ifndef STORE_ALIGNED_H
#define STORE_ALIGNED_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cache.h"
#include "base/check.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/* Zeroed. */
static inline void *cache_lines_new(size_t size)
{
    return memset(must_aligned_alloc(CACHE_LINE_BYTES, size), 0, size);
}

/* `size` is a multiple of HUGE_PAGE_BYTES. They are huge if the kernel has any. */
static inline void *huge_pages_new(size_t size)
{
    void *memory = must_aligned_alloc(HUGE_PAGE_BYTES, size);
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

/* Gives them back to the system, whatever malloc would do. Accepts NULL. */
static inline void huge_pages_free(void *memory, size_t size)
{
    if (memory) {
        madvise(memory, size, MADV_NOHUGEPAGE);
        madvise(memory, size, MADV_DONTNEED);
    }
    free(memory);
}

#endif

#ifndef STORE_ALIGNED_H
#define STORE_ALIGNED_H

#include <stdlib.h>
#include <string.h>

#include "base/check.h"

/* As must_malloc. `size` is a multiple of `alignment`. */
static inline void *aligned_new(size_t alignment, size_t size)
{
    void *memory = aligned_alloc(alignment, size);
    CHECK(memory != NULL);
    return memory;
}

/* Zeroed, and aligned to a cache line. */
static inline void *cache_lines_new(size_t size)
{
    return memset(aligned_new(64, size), 0, size);
}

#endif

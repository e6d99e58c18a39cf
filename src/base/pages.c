#include "base/pages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cache.h"
#include "base/check.h"

size_t page_bytes(void)
{
    return (size_t)getpagesize();
}

void pages_want_huge(void *memory, size_t size, bool huge)
{
    madvise(memory, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void pages_discard(void *memory, size_t size)
{
    madvise(memory, size, MADV_DONTNEED);
}

void *cache_lines_new(size_t size)
{
    return memset(must_aligned_alloc(CACHE_LINE_BYTES, size), 0, size);
}

void *huge_pages_new(size_t size)
{
    void *memory = must_aligned_alloc(HUGE_PAGE_BYTES, size);
    pages_want_huge(memory, size, true);
    return memory;
}

void huge_pages_free(void *memory, size_t size)
{
    if (memory) {
        pages_want_huge(memory, size, false);
        pages_discard(memory, size);
    }
    free(memory);
}

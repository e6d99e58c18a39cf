#include "base/blob.h"

#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "base/pages.h"

/*
 * Giving back 100 MB of small pages holds a thread up for 20 ms. From this size on jemalloc keeps
 * blocks apart, so the advice passes to no small ones.
 */
#define HUGE_PAGES_MIN_BYTES (8u << 20)

/* Only those that it fills, so that it takes no more memory. */
static void want_huge_pages(uint8_t *bytes, size_t size)
{
    size_t skipped = -(uintptr_t)bytes % HUGE_PAGE_BYTES;
    pages_want_huge(bytes + skipped, (size - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, true);
}

struct blob *blob_new(size_t size)
{
    CHECK(size <= UINT32_MAX);
    struct blob *blob = must_malloc(sizeof *blob + size);
    if (size >= HUGE_PAGES_MIN_BYTES)
        want_huge_pages(blob->bytes, size);
    atomic_init(&blob->references, 1);
    blob->size = (uint32_t)size;
    return blob;
}

struct blob *blob_copy(const void *bytes, size_t size)
{
    struct blob *blob = blob_new(size);
    if (size)
        memcpy(blob->bytes, bytes, size);
    return blob;
}

struct blob *blob_retain(struct blob *blob)
{
    atomic_fetch_add_explicit(&blob->references, 1, memory_order_relaxed);
    return blob;
}

void blob_release(struct blob *blob)
{
    if (blob && atomic_fetch_sub_explicit(&blob->references, 1, memory_order_acq_rel) == 1)
        free(blob);
}

#include "base/blob.h"

#include <stdlib.h>
#include <string.h>

#include "base/check.h"

struct blob *blob_new(size_t size)
{
    CHECK(size <= UINT32_MAX);
    struct blob *blob = must_malloc(sizeof *blob + size);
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

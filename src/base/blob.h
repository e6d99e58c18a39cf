/* Immutable shared bytes, so that a large value reaches the table, disk and sockets uncopied. */
#ifndef BASE_BLOB_H
#define BASE_BLOB_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* Below this size a copy is cheaper than sharing. */
#define BLOB_MIN_BYTES 16384

struct blob {
    atomic_uint references;
    uint32_t size;
    uint8_t bytes[];
};

/* One reference, bytes unset: fill them before sharing. All calls are safe on any thread. */
struct blob *blob_new(size_t size);
struct blob *blob_copy(const void *bytes, size_t size);
struct blob *blob_retain(struct blob *blob);
/* Accepts NULL. */
void blob_release(struct blob *blob);

#endif

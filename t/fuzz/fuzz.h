/*
 * A target takes any bytes. It must not crash, leak or hang on them, and it CHECKs what should hold
 * whatever they are. Its inputs are kept in t/fuzz/corpus/NAME, where `make check` replays them.
 */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include <stdbool.h>

#include "base/buffer.h"

#define FUZZ_TARGETS(X) \
    X(text)             \
    X(meta)             \
    X(binary)           \
    X(records)          \
    X(view)             \
    X(peers)            \
    X(journal)          \
    X(backup)           \
    X(config)           \
    X(response)         \
    X(url)              \
    X(page)             \
    X(pool)             \
    X(traffic)

#define FUZZ_DECLARE(name) void fuzz_##name(const uint8_t *bytes, size_t size);
FUZZ_TARGETS(FUZZ_DECLARE)

struct fuzz_target {
    const char *name;
    void (*run)(const uint8_t *bytes, size_t size);
};

#define FUZZ_ROW(name) {#name, fuzz_##name},

static inline bool fuzz_same(const struct buffer *a, const struct buffer *b)
{
    return a->size == b->size && (!a->size || memcmp(a->bytes, b->bytes, a->size) == 0);
}

#endif

/*
 * The list in a state record of the prefixes that have been flushed, and whose rows may remain.
 *
 *   {size:1 hash:8 stamp:8 born:6}, in order of size and then of hash
 *
 * A prefix is named by its size and its key_hash, so that a key is looked up once for each size.
 */
#ifndef CORE_PROTOCOL_PREFIX_FLUSH_H
#define CORE_PROTOCOL_PREFIX_FLUSH_H

#include "model/row.h"

#define PREFIX_FLUSHES_MAX 512
#define PREFIX_FLUSH_BYTES 23

struct prefix_name {
    uint64_t hash;
    uint8_t size;
};

struct prefix_flush {
    struct prefix_name name;
    uint64_t stamp; /* rows stamped below this are dead */
    uint64_t born;  /* so are offers born before this; 0 if none could be on its way */
};

/* A view of an encoded list. */
struct prefix_flushes {
    const uint8_t *bytes;
    size_t count;
};

void prefix_name_encode(struct buffer *out, struct prefix_name name);
struct prefix_name prefix_name_decode(struct reader *in);
void prefix_flush_encode(struct buffer *out, const struct prefix_flush *flush);
struct prefix_flush prefix_flush_at(struct prefix_flushes list, size_t index);
bool prefix_flushes_valid(struct prefix_flushes list);
/* To the encoded list in `list`. It takes the place of an earlier flush of the same prefix. */
void prefix_flushes_add(struct buffer *list, struct prefix_flush flush);
/* The highest stamp and birth among the flushes of the key's prefixes; zeroes if there is none. */
struct prefix_flush prefix_flushes_over(struct prefix_flushes list, uint64_t seed,
                                        const uint8_t *key, size_t size);

static inline struct prefix_flushes prefix_flushes_in(const struct buffer *list)
{
    return (struct prefix_flushes){list->bytes, list->size / PREFIX_FLUSH_BYTES};
}

#endif

/*
 * A row is one version of one key: what replicas exchange, the journal records and the disk keeps.
 *
 * Encoded (little-endian; the key comes first so that a reader can prefetch by it):
 *
 *   key_size:1 key marks:1 stamp:8 born:6 value_size:4 [cas:8] [flags:4] [expires_s:4] value
 *
 * The top three bits of `marks` say which optional fields follow.
 */
#ifndef MODEL_ROW_H
#define MODEL_ROW_H

#include <stdbool.h>
#include <stdint.h>
#define XXH_INLINE_ALL
/* Where a file hashes only short literals, gcc 12 warns about the code for long input. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
#include <xxhash.h>
#pragma GCC diagnostic pop

#include "base/blob.h"
#include "base/buffer.h"
#include "base/reader.h"

#define KEY_MAX_BYTES 250
#define VALUE_MAX_BYTES (128u << 20)
#define PARTITIONS_MAX 16384

/*
 * `born` counts ticks in 48 bits, from BORN_ERA on. Births below that, in stored data, were read
 * off wall clocks: however far ahead those were, such a row is older than any that is written now.
 */
#define BORN_TICK_US 64
#define BORN_ERA (UINT64_C(1) << 47)

enum row_mark {
    ROW_TOMBSTONE = 1 << 0,
    ROW_STALE = 1 << 1,    /* meta: invalidated, served with X */
    ROW_WON = 1 << 2,      /* meta: a client has been given W */
    ROW_SIBLINGS = 1 << 3, /* the value is a set of concurrent versions */
    ROW_INTERNAL = 1 << 4, /* the node's own: clients see only a fresh page in it (page.h) */
};

/* A view: it owns neither key nor value. */
struct row {
    const uint8_t *key;
    const uint8_t *value;
    struct blob *blob; /* if set, `value` is all of its bytes, and a keeper retains it */
    uint64_t stamp;    /* the version; higher is newer; below 2^63 */
    uint64_t cas;      /* the client's token: the stamp at which the value was born */
    uint64_t born;     /* the time of that birth; only decides between degraded writes */
    uint32_t value_size;
    uint32_t flags;
    uint32_t expires_s; /* in ring time; 0 is never */
    uint8_t key_size;
    uint8_t marks;
};

/* The seed is the ring's id, so that clients cannot aim keys at one partition or bucket. */
static inline uint64_t key_hash(uint64_t seed, const uint8_t *key, size_t size)
{
    return XXH3_64bits_withSeed(key, size, seed);
}

static inline uint32_t hash_partition(uint64_t hash, uint32_t partitions)
{
    return (uint32_t)(((hash >> 32) * partitions) >> 32);
}

/* Rows of a partition are ordered by position, then by key. */
static inline uint32_t hash_position(uint64_t hash)
{
    return (uint32_t)hash;
}

/* What an item counts for in figures and quotas. */
static inline uint64_t row_item_bytes(const struct row *row)
{
    return (uint64_t)row->key_size + row->value_size;
}

static inline bool row_expired(const struct row *row, uint32_t now_s)
{
    return row->expires_s && row->expires_s <= now_s;
}

/* The same expiry by a clock that is `by_s` ahead. */
static inline uint32_t expiry_shifted(uint32_t expires_s, int64_t by_s)
{
    int64_t shifted = expires_s + by_s;
    return !expires_s ? 0 : shifted < 1 ? 1 : shifted > UINT32_MAX ? UINT32_MAX : (uint32_t)shifted;
}

void row_encode(struct buffer *out, const struct row *row);
/* The part between key and value, for those who keep either elsewhere. */
void row_encode_header(struct buffer *out, const struct row *row);
/* On success the row points into the reader's bytes. On failure the reader has failed too. */
bool row_decode(struct reader *in, struct row *row);
/* Sets all but `key`, `key_size` and `value`. */
bool row_decode_header(struct reader *in, struct row *row);
/* Key and header. */
void row_encode_without_value(struct buffer *out, const struct row *row);
bool row_decode_without_value(struct reader *in, struct row *row);

#endif

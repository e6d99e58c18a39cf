/* The client's side of memcached's meta protocol, without I/O: for the pool that a ring replaces.
 */
#ifndef POOL_WIRE_H
#define POOL_WIRE_H

#include "model/row.h"

#define POOL_DEFAULT_PORT 11211
#define POOL_SERVERS_MAX 256
#define POOL_LINE_MAX_BYTES 4096

/* False for a long key with a space or the like: only the binary protocol can name that. */
bool pool_can_name(const uint8_t *key, size_t size);
/* The line `VERB KEY ARGUMENTS`, for a key that can be named. */
void pool_put_request(struct buffer *out, const char *verb, const uint8_t *key, size_t size,
                      const char *arguments);

enum pool_code {
    POOL_DONE,     /* HD, or the OK of a flush */
    POOL_VALUE,    /* VA: `size` bytes and CRLF follow */
    POOL_MISS,     /* EN, NF */
    POOL_CONFLICT, /* EX, NS */
    POOL_NOOP,     /* MN */
    POOL_REFUSED,  /* an error after which the connection is still in step */
    POOL_NONSENSE,
};

/* Fields that the reply lacks are 0, and `ttl_s` is -1. */
struct pool_reply {
    enum pool_code code;
    uint64_t size, cas;
    uint32_t flags;
    int32_t ttl_s; /* -1 is never; otherwise at least 1 */
    uint8_t marks; /* for the item's row in the ring */
};

/* `line` has no line ending. */
struct pool_reply pool_parse_reply(const char *line);

/* A copy of an item that lives longer stands for both: a touch reaches only one server. */
static inline uint32_t pool_later_expiry(uint32_t one_s, uint32_t other_s)
{
    return !one_s || !other_s ? 0 : one_s > other_s ? one_s : other_s;
}

/* Whoever won a stale item will refresh memcached's copy, not the ring's. */
static inline uint8_t pool_merge_marks(uint8_t one, uint8_t other)
{
    return (one | other) & ROW_STALE ? ROW_STALE : one | other;
}

struct listed_key {
    uint8_t bytes[KEY_MAX_BYTES];
    uint8_t size;
    uint32_t expires_s; /* by the server's clock */
};

/* A line of `lru_crawler metadump`. */
bool pool_parse_listing(const char *line, struct listed_key *key);

#endif

/* The encodings that messages and the saved record have in common. */
#ifndef RING_WIRE_FIELDS_H
#define RING_WIRE_FIELDS_H

#include "model/row.h"
#include "ring/api/identity.h"
#include "ring/api/limits.h"

/* Writes at most `max` bytes of it. */
static inline void wire_put_text(struct buffer *out, const char *text, size_t max)
{
    size_t size = text ? strnlen(text, max) : 0;
    buffer_put_u16(out, (uint16_t)size);
    buffer_put(out, text, size);
}

/* `text` has room for `max` bytes and a NUL. */
static inline void wire_get_text(struct reader *in, char *text, size_t max)
{
    size_t size = reader_u16(in);
    const uint8_t *bytes = reader_bytes(in, size);
    if (!bytes || size > max || memchr(bytes, 0, size)) {
        in->failed = true;
        size = 0;
    } else {
        memcpy(text, bytes, size);
    }
    text[size] = 0;
}

/* Unsigned LEB128: seven bits a byte, the lowest first, with the top bit set on all but the last.
 */
static inline void wire_put_varint(struct buffer *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        buffer_put_u8(out, (uint8_t)(value | 0x80));
    buffer_put_u8(out, (uint8_t)value);
}

static inline uint64_t wire_get_varint(struct reader *in)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = reader_u8(in);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    in->failed = true;
    return 0;
}

static inline void wire_put_identity(struct buffer *out, const struct ring_identity *identity)
{
    buffer_put_u64(out, identity->self);
    buffer_put_u64(out, identity->ring_id);
    buffer_put_u64(out, identity->founder);
    buffer_put_u32(out, identity->partitions);
    buffer_put_u8(out, (uint8_t)identity->first_replicas);
}

static inline bool wire_identity_possible(const struct ring_identity *identity)
{
    return identity->founder && identity->partitions && identity->partitions <= PARTITIONS_MAX &&
           identity->first_replicas && identity->first_replicas <= REPLICAS_MAX;
}

/* A ring id of 0 stands for a node that is in no ring. */
static inline void wire_get_identity(struct reader *in, struct ring_identity *identity)
{
    identity->self = reader_u64(in);
    identity->ring_id = reader_u64(in);
    identity->founder = reader_u64(in);
    identity->partitions = reader_u32(in);
    identity->first_replicas = reader_u8(in);
    if (!identity->self || (identity->ring_id && !wire_identity_possible(identity)))
        in->failed = true;
}

#endif

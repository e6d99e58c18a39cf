/* Encodings that links and the saved record have in common. */
#ifndef RING_WIRE_H
#define RING_WIRE_H

#include "model/row.h"
#include "ring/ring.h"

/* Writes at most `max` bytes of it. */
static inline void wire_put_text(struct buffer *out, const char *text, size_t max)
{
    size_t size = text ? strnlen(text, max) : 0;
    buffer_put_u16(out, (uint16_t)size);
    buffer_put(out, text, size);
}

/* `text` has room for `max` bytes and a NUL. */
static inline void wire_text(struct reader *in, char *text, size_t max)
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

static inline void wire_put_shape(struct buffer *out, const struct ring_shape *shape)
{
    buffer_put_u64(out, shape->self);
    buffer_put_u64(out, shape->ring_id);
    buffer_put_u64(out, shape->founder);
    buffer_put_u32(out, shape->partitions);
    buffer_put_u8(out, (uint8_t)shape->replicas);
}

static inline bool wire_shape_possible(const struct ring_shape *shape)
{
    return shape->founder && shape->partitions && shape->partitions <= PARTITIONS_MAX &&
           shape->replicas && shape->replicas <= REPLICAS_MAX;
}

/* A ring id of 0 stands for a node that is in no ring. */
static inline void wire_shape(struct reader *in, struct ring_shape *shape)
{
    shape->self = reader_u64(in);
    shape->ring_id = reader_u64(in);
    shape->founder = reader_u64(in);
    shape->partitions = reader_u32(in);
    shape->replicas = reader_u8(in);
    if (!shape->self || (shape->ring_id && !wire_shape_possible(shape)))
        in->failed = true;
}

#endif

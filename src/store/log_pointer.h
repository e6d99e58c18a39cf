/* Where bytes lie in the data log. Only the table knows what the fields mean. */
#ifndef STORE_LOG_POINTER_H
#define STORE_LOG_POINTER_H

#include "model/row.h"

#define LOG_POINTER_BYTES 24

struct log_pointer {
    uint64_t segment, checksum;
    uint32_t offset, size;
};

static inline void log_pointer_encode(struct buffer *out, const struct log_pointer *pointer)
{
    buffer_put_u64(out, pointer->segment);
    buffer_put_u32(out, pointer->offset);
    buffer_put_u32(out, pointer->size);
    buffer_put_u64(out, pointer->checksum);
}

static inline struct log_pointer log_pointer_decode(struct reader *in)
{
    struct log_pointer pointer;
    pointer.segment = reader_u64(in);
    pointer.offset = reader_u32(in);
    pointer.size = reader_u32(in);
    pointer.checksum = reader_u64(in);
    in->failed |= !pointer.size || pointer.size > VALUE_MAX_BYTES;
    return pointer;
}

#endif

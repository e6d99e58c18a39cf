/*
 * Reads what a buffer wrote, from bytes that are not trusted. Reading past the end yields zeroes
 * (or NULL) and sets `failed` for good, so a decoder checks once, after its last read.
 */
#ifndef BASE_READER_H
#define BASE_READER_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct reader {
    const uint8_t *next;
    size_t left;
    bool failed;
};

static inline struct reader reader_of(const void *bytes, size_t size)
{
    return (struct reader){.next = bytes, .left = size};
}

static inline const uint8_t *reader_bytes(struct reader *reader, size_t size)
{
    if (__builtin_expect(size > reader->left, 0)) {
        reader->failed = true;
        reader->left = 0;
        return NULL;
    }
    const uint8_t *bytes = reader->next;
    if (size) {
        reader->next += size;
        reader->left -= size;
    }
    return bytes;
}

/* A reader of the next `size` bytes; an empty one if they are not there. */
static inline struct reader reader_part(struct reader *reader, size_t size)
{
    const uint8_t *bytes = reader_bytes(reader, size);
    return reader_of(bytes, bytes ? size : 0);
}

static inline uint64_t reader_integer(struct reader *reader, size_t size)
{
    uint64_t value = 0;
    const uint8_t *bytes = reader_bytes(reader, size);
    if (bytes)
        memcpy(&value, bytes, size);
    return le64toh(value);
}

static inline uint8_t reader_u8(struct reader *reader)
{
    return (uint8_t)reader_integer(reader, 1);
}

static inline uint16_t reader_u16(struct reader *reader)
{
    return (uint16_t)reader_integer(reader, 2);
}

static inline uint32_t reader_u32(struct reader *reader)
{
    return (uint32_t)reader_integer(reader, 4);
}

static inline uint64_t reader_u64(struct reader *reader)
{
    return reader_integer(reader, 8);
}

#endif

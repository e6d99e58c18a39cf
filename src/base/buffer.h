/* A growing run of bytes. All zeroes is an empty buffer. Integers are written little-endian. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <endian.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct buffer {
    uint8_t *bytes;
    size_t size;
    size_t capacity;
};

void buffer_grow(struct buffer *buffer, size_t more);
/* For a buffer that holds an array of `type`. Its bytes come from malloc, so they are aligned. */
#define BUFFER_ITEMS(buffer, type) ((type *)(void *)(buffer)->bytes)
#define BUFFER_COUNT(buffer, type) ((buffer)->size / sizeof(type))

/* Leaves the buffer empty and usable. */
void buffer_free(struct buffer *buffer);
/* Removes the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns room for `more` bytes at the end, without counting them. Earlier pointers may move. */
static inline uint8_t *buffer_reserve(struct buffer *buffer, size_t more)
{
    if (__builtin_expect(buffer->capacity - buffer->size <= more, 0))
        buffer_grow(buffer, more);
    return buffer->bytes + buffer->size;
}

static inline void buffer_put(struct buffer *buffer, const void *bytes, size_t size)
{
    if (size) {
        memcpy(buffer_reserve(buffer, size), bytes, size);
        buffer->size += size;
    }
}

static inline void buffer_put_u8(struct buffer *buffer, uint8_t value)
{
    buffer_put(buffer, &value, sizeof value);
}

static inline void buffer_put_u16(struct buffer *buffer, uint16_t value)
{
    value = htole16(value);
    buffer_put(buffer, &value, sizeof value);
}

static inline void buffer_put_u32(struct buffer *buffer, uint32_t value)
{
    value = htole32(value);
    buffer_put(buffer, &value, sizeof value);
}

static inline void buffer_put_u64(struct buffer *buffer, uint64_t value)
{
    value = htole64(value);
    buffer_put(buffer, &value, sizeof value);
}

#endif

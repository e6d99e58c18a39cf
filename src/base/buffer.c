#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/check.h"

void buffer_grow(struct buffer *buffer, size_t more)
{
    size_t needed = buffer->size + more + 64;
    buffer->capacity = buffer->capacity * 2 > needed ? buffer->capacity * 2 : needed;
    buffer->bytes = must_realloc(buffer->bytes, buffer->capacity);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    CHECK(size <= buffer->size);
    buffer->size -= size;
    if (size && buffer->size)
        memmove(buffer->bytes, buffer->bytes + size, buffer->size);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    CHECK(size >= 0);

    va_start(arguments, format);
    vsnprintf((char *)buffer_reserve(buffer, (size_t)size + 1), (size_t)size + 1, format,
              arguments);
    va_end(arguments);
    buffer->size += (size_t)size;
}

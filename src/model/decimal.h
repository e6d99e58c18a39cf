/* Numbers as counters and the text protocol spell them. The C library costs more than a get. */
#ifndef MODEL_DECIMAL_H
#define MODEL_DECIMAL_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define DECIMAL_MAX_BYTES 20

uint8_t *decimal_put_long(uint8_t *next, uint64_t value);

/* Needs room for DECIMAL_MAX_BYTES. Returns the end of the digits. */
static inline uint8_t *decimal_put(uint8_t *next, uint64_t value)
{
    if (value >= 1000)
        return decimal_put_long(next, value);
    unsigned small = (unsigned)value;
    if (small >= 100)
        *next++ = (uint8_t)('0' + small / 100);
    if (small >= 10)
        *next++ = (uint8_t)('0' + small / 10 % 10);
    *next++ = (uint8_t)('0' + small % 10);
    return next;
}

/* Returns the end of the digits at `next`, or NULL if there is none or they exceed 64 bits. */
static inline const uint8_t *decimal_scan(const uint8_t *next, const uint8_t *end, uint64_t *value)
{
    const uint8_t *start = next;
    uint64_t sum = 0;
    *value = 0;
    for (; next < end && (unsigned)(*next - '0') <= 9; next++) {
        if (__builtin_mul_overflow(sum, 10, &sum) || __builtin_add_overflow(sum, *next - '0', &sum))
            return NULL;
    }
    *value = sum;
    return next == start ? NULL : next;
}

#endif

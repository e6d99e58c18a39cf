#include "model/decimal.h"

uint8_t *decimal_put_long(uint8_t *next, uint64_t value)
{
    /* Built backwards in the first half, so that a copy of fixed size can take it out. */
    uint8_t digits[2 * DECIMAL_MAX_BYTES] = {0};
    uint8_t *end = digits + DECIMAL_MAX_BYTES;
    uint8_t *first = end;
    for (; value >= 100; value /= 100) {
        unsigned pair = (unsigned)(value % 100);
        *--first = (uint8_t)('0' + pair % 10);
        *--first = (uint8_t)('0' + pair / 10);
    }
    *--first = (uint8_t)('0' + value % 10);
    if (value >= 10)
        *--first = (uint8_t)('0' + value / 10);
    memcpy(next, first, DECIMAL_MAX_BYTES);
    return next + (end - first);
}

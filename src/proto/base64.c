#include "proto/base64.h"

#include <openssl/evp.h>

uint8_t *base64_put(uint8_t *next, const uint8_t *bytes, size_t size)
{
    return next + EVP_EncodeBlock(next, bytes, (int)size);
}

size_t base64_decode(uint8_t *out, const uint8_t *text, size_t size)
{
    if (!size || size % 4)
        return 0;
    /* OpenSSL decodes padding as zeroes wherever it stands, and trims blanks. */
    size_t padding = text[size - 1] != '=' ? 0 : text[size - 2] != '=' ? 1 : 2;
    if (memchr(text, '=', size - padding) ||
        EVP_DecodeBlock(out, text, (int)size) != (int)(size / 4 * 3))
        return 0;
    return size / 4 * 3 - padding;
}

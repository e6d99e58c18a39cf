/* Base64 for meta keys and sibling contexts, over OpenSSL's. */
#ifndef PROTO_BASE64_H
#define PROTO_BASE64_H

#include "base/buffer.h"

#define BASE64_BYTES(size) (((size) + 2) / 3 * 4)

/* Needs room for BASE64_BYTES(size) + 1. Returns the end of the text. */
uint8_t *base64_put(uint8_t *next, const uint8_t *bytes, size_t size);
/* Needs room for three quarters of `size`. Returns the size decoded, 0 if the text is bad. */
size_t base64_decode(uint8_t *out, const uint8_t *text, size_t size);

#endif

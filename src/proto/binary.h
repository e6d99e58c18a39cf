/* The numbers of memcached's binary protocol, for its server and for `ringctl import`. */
#ifndef PROTO_BINARY_H
#define PROTO_BINARY_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

enum binary_layout {
    BINARY_REQUEST_MAGIC = 0x80,
    BINARY_REPLY_MAGIC = 0x81,
    BINARY_HEADER_BYTES = 24,
};

enum binary_status {
    BINARY_OK = 0x00,
    BINARY_NOT_FOUND = 0x01,
    BINARY_EXISTS = 0x02,
    BINARY_TOO_LARGE = 0x03,
    BINARY_INVALID = 0x04,
    BINARY_NOT_STORED = 0x05,
    BINARY_NOT_NUMERIC = 0x06,
    BINARY_AUTH_ERROR = 0x20,
    BINARY_UNKNOWN = 0x81,
    BINARY_NO_MEMORY = 0x82,
    BINARY_NOT_SUPPORTED = 0x83,
    BINARY_BUSY = 0x85,
    BINARY_TEMPORARY = 0x86,
};

static inline uint32_t binary_u32(const uint8_t *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return be32toh(value);
}

#endif

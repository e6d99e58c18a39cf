/*
 * The protocol between ringctl and its node, on a Unix socket in the data directory.
 *
 *   frame = size:4 version:1 type:1 tag:2 body        (little-endian; size counts the body)
 *
 * Each request gets one reply with its type and tag, or CONTROL_REFUSED. Replies come in any order.
 * The header and CONTROL_REFUSED stay as they are in every version.
 */
#ifndef PROTO_CONTROL_H
#define PROTO_CONTROL_H

#include <jansson.h>
#include <sys/un.h>

#include "model/row.h"

#define CONTROL_VERSION 1
#define DEFAULT_DATA_DIR_NAME "ringcached-data"
#define DEFAULT_DATA_DIR "./" DEFAULT_DATA_DIR_NAME /* where both ends look unless told */
#define CONTROL_SOCKET_NAME "control"
#define CONTROL_HEADER_BYTES 8
#define CONTROL_BODY_MAX_BYTES (2 * VALUE_MAX_BYTES)
#define CONTROL_OFFER_MAX_ROWS 512

enum control_type {
    CONTROL_REFUSED, /* only a reply: one line for the operator */
    CONTROL_CALL,    /* {"call": NAME, ...} -> a JSON object */
    CONTROL_LOCATE,  /* a key -> a JSON object */
    CONTROL_SCAN,    /* partition:4 position:8 -> status:1 next_position:8 rows */
    CONTROL_OFFER,   /* only_if_absent:1 rows -> a status:1 for each row */
    CONTROL_LEFT,    /* unasked, last and empty: the node has left the ring and is stopping */
    CONTROL_FLUSH,   /* a prefix -> nothing */
    CONTROL_RESTART, /* nothing -> a JSON object, from the new program, which then hangs up */
    /*
     * A row whose value a scan left out -> status:1 [lead_s:8 row]. That is the key's row by now,
     * under the same stamp and birth. Its expiries are in ring time, which is `lead_s` ahead.
     */
    CONTROL_VALUE,
};

struct control_header {
    uint32_t size;
    uint16_t tag;
    uint8_t version;
    uint8_t type;
};

void control_header_encode(struct buffer *out, enum control_type type, uint16_t tag, size_t size);
struct control_header control_header_decode(const uint8_t bytes[CONTROL_HEADER_BYTES]);

/* Names the socket through an open data directory, whose own path may not fit in sun_path. */
struct sockaddr_un control_address(int directory);

/*
 * Any bytes as a JSON string that is safe to print. UTF-8 without control characters stays as it
 * is; otherwise every byte outside printable ASCII, and the backslash, becomes \xNN.
 */
json_t *control_text(const void *bytes, size_t size);

#endif

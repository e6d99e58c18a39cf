/*
 * Names one request for as long as it may be retried. It travels with the request's write to every
 * replica, so that after a failover the new primary can ask whether the write has happened.
 *
 * A tag is serial:48 | slot:16. An origin uses a slot for one request at a time, with rising
 * serials.
 */
#ifndef CORE_PROTOCOL_REQUEST_ID_H
#define CORE_PROTOCOL_REQUEST_ID_H

#include "base/buffer.h"
#include "base/reader.h"

#define TAG_SLOT_BITS 16

static inline uint32_t tag_slot(uint64_t tag)
{
    return (uint32_t)(tag & ((1u << TAG_SLOT_BITS) - 1));
}

struct request_id {
    uint64_t origin; /* the coordinator's incarnation; 0 for a write that no request made */
    uint64_t tag;
    uint8_t status; /* of the request's answer, so that a retry can be given the same */
};

/* Asks a replica whether it has seen the write of a request. */
struct dedup_query {
    struct request_id id;
    uint64_t since; /* that write's stamp would be above this */
};

struct dedup_answer {
    uint64_t stamp; /* of the request's write; 0 if none was seen */
    uint8_t status;
    bool unsure; /* none was seen, but one may have been missed or forgotten */
};

/* origin:8 tag:8 status:1, or nothing for no request. So it can only end a message. */
void request_id_encode(struct buffer *out, const struct request_id *id);
bool request_id_decode(struct reader *in, struct request_id *id);

#endif

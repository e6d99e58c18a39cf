/*
 * Which requests have written. A write's ticket travels to every replica, so that after a failover
 * the new primary can ask its electors whether a request has already happened.
 *
 * A tag is serial:48 | slot:16, and an origin uses a slot for one request at a time with rising
 * serials. So one entry for each slot is all that there is to remember, for as long as it matters.
 */
#ifndef QUORUM_WITNESS_H
#define QUORUM_WITNESS_H

#include "quorum/core.h"

#define TAG_SLOT_BITS 16

static inline uint32_t tag_slot(uint64_t tag)
{
    return (uint32_t)(tag & ((1u << TAG_SLOT_BITS) - 1));
}

struct ticket {
    uint64_t origin; /* the coordinator's incarnation; 0 for no ticket */
    uint64_t tag;
    uint8_t status;
};

struct testimony {
    uint64_t stamp; /* of the request's write; 0 if none was seen */
    uint8_t status;
    bool unsure; /* none was seen, but one may have been forgotten */
};

void witness_record(struct node *node, const struct ticket *ticket, uint64_t stamp);
struct testimony witness_ask(const struct node *node, const struct ticket *ticket);
/* Frees the entries of origins that have long been silent. */
void witness_tidy(struct node *node);
void witness_close(struct node *node);

static inline void ticket_encode(struct buffer *out, const struct ticket *ticket)
{
    if (ticket->origin) {
        buffer_put_u64(out, ticket->origin);
        buffer_put_u64(out, ticket->tag);
        buffer_put_u8(out, ticket->status);
    }
}

/* Reads the rest of a message. */
static inline bool ticket_decode(struct reader *in, struct ticket *ticket)
{
    *ticket = (struct ticket){0};
    if (in->left) {
        ticket->origin = reader_u64(in);
        ticket->tag = reader_u64(in);
        ticket->status = reader_u8(in);
    }
    return !in->failed && ticket->status < STATUS_COUNT;
}

#endif

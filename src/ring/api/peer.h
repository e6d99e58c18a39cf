/*
 * Another node, and the frames that go to it and come from it.
 *
 * A link is an ordered, reliable, authenticated byte stream; when it breaks, an unknown tail is
 * lost. Each peer has at most one active link, and nothing from an older one is delivered after
 * `disconnected`. A frame is size:4 type:1 body, where size counts the body.
 */
#ifndef RING_API_PEER_H
#define RING_API_PEER_H

#include <stdbool.h>

#include "base/buffer.h"
#include "base/reader.h"

#define RING_FIRST_USER_MESSAGE 32 /* lower types are the ring's own */
#define RING_FRAME_HEADER_BYTES 5
#define RING_FRAME_MAX_BYTES (136u << 20) /* the largest value, and room to spare */
/* A peer that does not answer is disconnected early if it has more unsent bytes than this. */
#define RING_BACKLOG_MAX_BYTES (16u << 20)

/* Another node: a member, a former member or a router. Only the ring writes above `user`. */
struct peer {
    uint64_t id;
    bool connected;
    bool up;     /* connected, and answering: traffic flows both ways */
    bool near;   /* in this node's zone */
    bool urgent; /* `out` should be sent at the end of this turn */
    uint32_t round_trip_us;
    uint64_t backlog_bytes; /* handed to the host and not yet sent */
    struct buffer out;
    struct transfers *transfers; /* see ring/transfer/transfer.h */
    void *user;
};

struct message {
    struct reader body;
    uint8_t type;
    struct transfer *transfer; /* of the large value that it leaves out; usually NULL */
};

/* Starts a frame in `peer->out`. Write the body there, then end it with what this returned. */
static inline size_t peer_begin(struct peer *peer, uint8_t type)
{
    buffer_reserve(&peer->out, RING_FRAME_HEADER_BYTES)[4] = type;
    return peer->out.size += RING_FRAME_HEADER_BYTES;
}

/* Ends a frame that can wait for the next urgent one or the next heartbeat. */
static inline void peer_end_lazily(struct peer *peer, size_t start)
{
    uint32_t size = htole32((uint32_t)(peer->out.size - start));
    memcpy(peer->out.bytes + start - RING_FRAME_HEADER_BYTES, &size, sizeof size);
}

static inline void peer_end(struct peer *peer, size_t start)
{
    peer_end_lazily(peer, start);
    peer->urgent = true;
}

#endif

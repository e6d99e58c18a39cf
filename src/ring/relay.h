/*
 * Links that run through a third member, for two nodes that cannot reach each other. The handshake,
 * the heartbeats and the layer above use such a link as they do any other.
 */
#ifndef RING_RELAY_H
#define RING_RELAY_H

#include <sys/queue.h>

#include "ring/ring.h"

/* A relayed link's byte stream: what a socket is to a direct link. */
struct circuit;

struct relay {
    LIST_HEAD(, circuit) circuits;
    uint64_t ready_us; /* until then this node's first dials may still succeed; 0 before it joins */
};

/* Looks for a way to each member that is down. */
void relay_tick(struct ring *ring);
/* The id of the member that a link runs through; 0 for a direct link. */
uint64_t relay_via(const struct link *link);
/* Whether a link that is offered should replace one to the same peer that is up. */
bool relay_supersedes(const struct link *offered, const struct link *old);
/* Whether the link is relayed, and it is time to try the direct way again. */
bool relay_seeks_direct(const struct ring *ring, const struct link *link);

/* As `send` and `hang_up` of struct ring_host. */
uint64_t relay_send(struct circuit *circuit, struct buffer *out);
void relay_hang_up(struct circuit *circuit);
void relay_free(struct circuit *circuit);
/* A link is in use no more: ends all that ran over it. */
void relay_retire(struct ring *ring, const struct link *link);

bool relay_on_relay(struct ring *ring, struct link *link, struct reader *in);
bool relay_on_relayed(struct ring *ring, struct link *link, struct reader *in);

#endif

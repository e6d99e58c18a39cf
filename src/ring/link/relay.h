/*
 * Links that run through a third member, for two nodes that cannot reach each other. The handshake,
 * the heartbeats and the layer above use such a link as they do any other.
 */
#ifndef RING_LINK_RELAY_H
#define RING_LINK_RELAY_H

#include "ring/link/link.h"

/* A relayed link's byte stream: what a socket is to a direct link. */
struct circuit;

/* Looks for a path to each member that is down. */
void relay_tick(struct links *links);
/* The id of the member that a link runs through; 0 for a direct link. */
uint64_t relay_via(const struct link *link);
/* Whether a link that is offered should replace one to the same peer that is up. */
bool relay_supersedes(const struct link *offered, const struct link *old);

/* As `send` and `hang_up` of struct ring_host. */
uint64_t relay_send(struct circuit *circuit, struct buffer *out);
void relay_hang_up(struct circuit *circuit);
void relay_free(struct circuit *circuit);
/* A link is active no more: ends all that ran over it. */
void relay_retire(const struct link *link);

/* These return false if the frame is malformed. */
bool relay_on_relay(struct link *link, struct reader *in);
bool relay_on_relayed(struct link *link, struct reader *in);

#endif

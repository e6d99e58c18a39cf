/*
 * Failure detection. One ping is in flight at a time, and a peer is up while pings are answered.
 * Pings and pongs carry their sender's view digest and report, and pongs its clocks as well.
 */
#ifndef RING_LINK_HEARTBEAT_H
#define RING_LINK_HEARTBEAT_H

#include "ring/link/link.h"

/* Pings, suspects or closes the link, as is due. */
void heartbeat_tick(struct link *link);
/* At once, or else when the ping in flight is answered: see `ping_again`. */
void heartbeat_ping(struct link *link);
/* Ends the peer's silence, as a pong does. */
void heartbeat_note_life(struct link *link);
/* These return false if the frame is malformed. */
bool heartbeat_on_ping(struct link *link, struct reader *in);
bool heartbeat_on_pong(struct link *link, struct reader *in);

#endif

/*
 * Carries the ring's links over TCP and TLS. All socket work happens on one loop, outside the
 * lock; the ring may call in from a turn on any thread.
 */
#ifndef PEER_TRANSPORT_H
#define PEER_TRANSPORT_H

#include "peer/peer_tls.h"
#include "turn/turns.h"

/* From the dial or accept to the end of the TLS handshake; also what a closing link may linger. */
#define LINK_TIMEOUT_MS 5000
/* Accepted links that have not yet proved the secret. One more closes the oldest. */
#define LINK_STRANGERS_MAX 128

struct links;

/* Takes the listening sockets over. `tls` outlives the links, and is NULL on a lone node. */
struct links *links_open(struct loop *loop, struct turns *turns, struct peer_tls *tls,
                         struct sockets *sockets);
/* After node_close. */
void links_close(struct links *links);

/* As in struct ring_host. */
void *links_dial(struct links *links, struct link *link, const char *address);
uint64_t links_send(void *context, void *handle, struct buffer *out);
void links_hang_up(void *context, void *handle);

#endif

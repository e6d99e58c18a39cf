/*
 * Carries the ring's links over TCP and TLS. All socket work happens on one loop, outside the
 * lock; the ring may call in from a turn on any thread.
 */
#ifndef PEER_TRANSPORT_H
#define PEER_TRANSPORT_H

#include "peer/peer_tls.h"
#include "turn/turns.h"

/* From the dial or accept to the end of the TLS handshake; also what a closing link may linger. */
#define TRANSPORT_TIMEOUT_MS 5000
/* Accepted connections that have not yet proved the secret. One more closes the oldest. */
#define TRANSPORT_UNAUTHENTICATED_MAX 128

struct transport;

/* Takes the listening sockets over. `tls` outlives the transport, and is NULL on a lone node. */
struct transport *transport_open(struct loop *loop, struct turns *turns, struct peer_tls *tls,
                                 struct sockets *sockets);
/* After node_close. */
void transport_close(struct transport *transport);

/* As in struct ring_host. */
void *transport_dial(struct transport *transport, struct link *link, const char *address);
uint64_t transport_send(void *context, void *handle, struct buffer *out);
void transport_hang_up(void *context, void *handle);

#endif

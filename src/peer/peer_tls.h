/*
 * TLS 1.3 between nodes: no certificates, but a pre-shared key derived from the ring's secret,
 * mixed with an ephemeral key exchange. One thread uses all of this.
 */
#ifndef PEER_PEER_TLS_H
#define PEER_PEER_TLS_H

#include "net/stream.h"

#define SECRET_MIN_BYTES 16
#define SECRETS_MAX 8

struct peer_tls;

/* The file has one secret a line: the first is offered, all are accepted. NULL after logging. */
struct peer_tls *peer_tls_open(const char *secret_path);
/* Accepts NULL. */
void peer_tls_close(struct peer_tls *tls);
/* Reads the file again, for new links. On failure it logs why and keeps the secrets it had. */
bool peer_tls_reload(struct peer_tls *tls);

SSL *peer_tls_session(struct peer_tls *tls, bool dialing);
/* As stream_handshake, but 1 only if the other end has proved that it knows a secret. */
ssize_t peer_tls_handshake(struct stream *stream, const char **failure);

#endif

/* A non-blocking connection to a port of 127.0.0.1, plain or in TLS. */
#ifndef LOAD_WIRE_H
#define LOAD_WIRE_H

#include <openssl/ssl.h>
#include <stdbool.h>

#include "base/buffer.h"

#define WIRE_PATIENCE_S 20 /* a server that is silent for this long has failed */

struct wire {
    int socket; /* -1 when closed */
    SSL *tls;
    size_t sent; /* of the buffer that is going out */
};

SSL_CTX *wire_tls_context(void);
/* Waits for the connection and any handshake; exits if either fails. `context` may be NULL. */
void wire_open(struct wire *wire, uint16_t port, SSL_CTX *context);
/* By a reset, which leaves no port in TIME_WAIT. Harmless when closed. */
void wire_close(struct wire *wire);
/* These are false when the connection is lost. `out` is emptied once all of it has gone. */
bool wire_send(struct wire *wire, struct buffer *out);
bool wire_receive(struct wire *wire, struct buffer *in);

#endif

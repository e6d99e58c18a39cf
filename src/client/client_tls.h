/* TLS for clients, with memcached's settings. Safe on any thread. */
#ifndef CLIENT_CLIENT_TLS_H
#define CLIENT_CLIENT_TLS_H

#include <openssl/types.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

struct client_tls_config {
    const char *chain, *key;  /* files; without `key`, the chain's file holds it */
    const char *ca, *ciphers; /* may be NULL */
    unsigned verify_mode;     /* client certificates: 0 ignore, 1 check if shown, 2 and 3 demand */
    unsigned min_version;     /* 0 is TLS 1.0, 3 is TLS 1.3 */
    bool key_is_der, session_cache;
};

/* Of one listener. */
enum client_security {
    SECURITY_PLAIN,
    SECURITY_TLS,        /* as `verify_mode` says */
    SECURITY_TLS_ANYONE, /* no certificate is asked for */
    SECURITY_TLS_MUTUAL, /* one is demanded */
    SECURITY_COUNT,
};

struct client_tls;

/* The config's strings outlive it. NULL after logging the cause. */
struct client_tls *client_tls_open(const struct client_tls_config *config);
/* Accepts NULL. */
void client_tls_close(struct client_tls *tls);
/* Reads the files again, for new connections. On failure it logs why and changes nothing. */
bool client_tls_reload(struct client_tls *tls);
/* The steady time of the last load. */
uint64_t client_tls_loaded_us(const struct client_tls *tls);
/* NULL for SECURITY_PLAIN. */
SSL *client_tls_session(struct client_tls *tls, enum client_security security);
/*
 * Appends the names in the client's certificate, if it showed one, each ending in NUL: its common
 * names, and its alternative DNS names, e-mail addresses and URIs.
 */
void client_tls_names(const SSL *ssl, struct buffer *names);

#endif

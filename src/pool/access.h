/* What it takes to be let into the old pool: TLS, and a login. */
#ifndef POOL_ACCESS_H
#define POOL_ACCESS_H

#include <openssl/types.h>
#include <stdbool.h>

#include "base/buffer.h"

/* How memcached answers any request before a login. */
#define POOL_LOGIN_DEMAND "CLIENT_ERROR unauthenticated"

/* Paths may be NULL. Either of the first two implies `tls`. */
struct pool_access_config {
    const char *ca;          /* in place of the system's authorities */
    const char *certificate; /* this client's chain and key, in PEM */
    const char *login;       /* its first line is USER:PASSWORD */
    bool tls;
};

/* All zeroes is plain TCP and no login. */
struct pool_access {
    SSL_CTX *tls;
    /* The request that logs in. Send it only on demand: a server without logins would store it. */
    struct buffer login;
};

/* On failure `error` has the cause, as text. Close it in either case. */
bool pool_access_open(struct pool_access *access, const struct pool_access_config *config,
                      struct buffer *error);
void pool_access_close(struct pool_access *access);

/* A session that accepts only a certificate for that name or IP address; NULL without TLS. */
SSL *pool_access_session(const struct pool_access *access, const char *host);
/* Why a session failed, given OpenSSL's error code for it; NULL if TLS does not know. */
const char *pool_tls_failure(const SSL *session, unsigned long error);

#endif

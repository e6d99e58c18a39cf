/* Who may log in: a file of USER:PASSWORD and USER:HASH lines. Safe on any thread. */
#ifndef CLIENT_LOGINS_H
#define CLIENT_LOGINS_H

#include "client/access.h"
#include "proto/proto.h"

struct logins;

/* The path outlives it. NULL after logging the cause. */
struct logins *logins_open(const char *path);
/* Accepts NULL. */
void logins_close(struct logins *logins);
/* On failure it logs why and keeps the users it had. */
bool logins_reload(struct logins *logins);
bool logins_include(struct logins *logins, const char *user);
/* Logs the users that have every key, if there are grants at all. */
void logins_warn_of_unconfined(struct logins *logins, const struct access_grant *grants,
                               size_t count);

struct login_attempt {
    struct proto_span user, password;
    const char *proven_hash; /* one that crypt(3) has made of the password, or NULL */
    /* Empty unless it is accepted: all that its line admits, each ending in NUL. The caller's. */
    struct buffer names;
};

/*
 * Never slow. An attempt that it does not accept may be, once the password is proven to give one of
 * the `hashes`, each ending in NUL; that password is then remembered until the next reload. Its
 * time tells nothing of which users exist or of how much of a password was right.
 */
void logins_check(struct logins *logins, struct login_attempt *attempt, struct buffer *hashes);

#endif

/* Who may log in: a file of USER:PASSWORD lines. Safe on any thread. */
#ifndef CLIENT_LOGINS_H
#define CLIENT_LOGINS_H

#include "proto/proto.h"

struct logins;

/* The path outlives it. NULL after logging the cause. */
struct logins *logins_open(const char *path);
/* Accepts NULL. */
void logins_close(struct logins *logins);
/* On failure it logs why and keeps the users it had. */
bool logins_reload(struct logins *logins);
/* Its time tells nothing of which users exist or of how much of a password was right. */
bool logins_check(struct logins *logins, struct proto_span user, struct proto_span password);

#endif

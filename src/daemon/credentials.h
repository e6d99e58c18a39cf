/* The files that SIGHUP reads again: certificates, logins and the ring's secrets. */
#ifndef DAEMON_CREDENTIALS_H
#define DAEMON_CREDENTIALS_H

#include "daemon/options.h"
#include "net/client_tls.h"
#include "net/logins.h"
#include "net/peer_tls.h"

/* Each is NULL unless the options ask for it. */
struct credentials {
    struct client_tls *client_tls;
    struct logins *logins;
    struct peer_tls *peer_tls;
};

/* `credentials` starts as all zeroes. False after logging the cause. */
bool credentials_open(struct credentials *credentials, const struct options *options);
/* One that cannot be read stays as it was. */
void credentials_reload(struct credentials *credentials);
void credentials_close(struct credentials *credentials);

#endif

/* The files that SIGHUP reads again: certificates, logins, grants and the ring's secrets. */
#ifndef DAEMON_CREDENTIALS_H
#define DAEMON_CREDENTIALS_H

#include "client/client_tls.h"
#include "client/logins.h"
#include "options/options.h"
#include "peer/peer_tls.h"
#include "pool/access.h"

/* But for the grants, each is NULL unless the options ask for it. */
struct credentials {
    struct access_list *grants;
    struct client_tls *client_tls;
    struct logins *logins;
    struct peer_tls *peer_tls;
    struct pool_access old_pool; /* read only once */
};

/* `credentials` starts as all zeroes. False after logging the cause. */
bool credentials_open(struct credentials *credentials, const struct options *options);
/* Takes the options' grants. False after logging that a file is unfit: it stays as it was. */
bool credentials_reload(struct credentials *credentials, const struct options *options);
void credentials_close(struct credentials *credentials);

#endif

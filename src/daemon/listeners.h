/* Binds what the options ask for, while the process may still be root. */
#ifndef DAEMON_LISTENERS_H
#define DAEMON_LISTENERS_H

#include "client/clients.h"
#include "daemon/inheritance.h"
#include "options/options.h"

struct listeners {
    struct client_sockets clients[LISTENER_MODE_COUNT];
    size_t client_count;
    struct sockets peers, http;
    struct buffer all;     /* of int: their descriptors, whoever has taken them over */
    const char *unix_path; /* once it is ours */
    struct buffer ports;   /* of the clients' sockets, as MEMCACHED_PORT_FILENAME lists them */
};

/*
 * `listeners` starts as all zeroes. False after logging the cause. Under --check-config it only
 * finds out whether it could, were the addresses not in use. It takes over the listeners that are
 * inherited, and closes those that the options no longer name.
 */
bool listeners_open(struct listeners *listeners, const struct options *options,
                    struct inheritance *inherited);
/* Closes the sockets that nobody took over and, unless it `restarts`, removes the Unix socket. */
void listeners_close(struct listeners *listeners, bool restarts);

#endif

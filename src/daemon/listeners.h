/* Binds what the options ask for, while the process may still be root. */
#ifndef DAEMON_LISTENERS_H
#define DAEMON_LISTENERS_H

#include "client/clients.h"
#include "options/options.h"

struct listeners {
    struct client_sockets clients[LISTENER_MODE_COUNT];
    size_t client_count;
    struct sockets peers, http;
    const char *unix_path; /* once it is ours */
    struct buffer ports;   /* of the clients' sockets, as MEMCACHED_PORT_FILENAME lists them */
};

/*
 * `listeners` starts as all zeroes. False after logging the cause. Under --check-config it only
 * finds out whether it could, were the addresses not in use.
 */
bool listeners_open(struct listeners *listeners, const struct options *options);
/* Closes the sockets that nobody took over, and removes the Unix socket's file. */
void listeners_close(struct listeners *listeners);

#endif

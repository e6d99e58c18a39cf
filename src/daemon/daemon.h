/* A running ringcached, as its control socket and HTTP pages see it. */
#ifndef DAEMON_DAEMON_H
#define DAEMON_DAEMON_H

#include "daemon/options.h"
#include "net/client_metrics.h"
#include "net/turns.h"

/* Exit statuses that tell a service manager not to try again. */
#define EXIT_USAGE 64 /* as memcached */
#define EXIT_HOPELESS 78

struct event_base;

struct daemon {
    const struct options *options;
    struct event_base *base; /* the main thread's; it serves clients too, so never block it */
    struct turns *turns;
    struct clients *clients;
    struct store *store;   /* under the lock; NULL until joined, and always on a router */
    uint64_t memory_bytes; /* under the lock; -m, until cache_memlimit */
    struct instant started;
    bool stopping; /* main thread only */
    bool left;     /* it is stopping because it has left the ring */
};

/* Starts a clean stop, as SIGTERM does. Safe on any thread, and inside a turn. */
void daemon_stop(struct daemon *daemon);

/* Runs a node until it is stopped, and returns the exit status. */
int daemon_run(struct options *options);

#endif

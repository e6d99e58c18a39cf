/* A running ringcached, as `stats`, the control socket and the HTTP pages see it. */
#ifndef ADMIN_DAEMON_STATE_H
#define ADMIN_DAEMON_STATE_H

#include "client/client_metrics.h"
#include "model/evicted.h"
#include "options/options.h"
#include "turn/turns.h"

struct control_job;

struct daemon {
    const struct options *options; /* a reload changes them, in a turn with the workers parked */
    struct event_base *base;       /* the main thread's; it serves clients too, so never block it */
    struct event *stop;            /* see daemon_stop */
    struct budget *budget;
    struct turns *turns;
    struct clients *clients;
    struct monitor *monitor;
    struct eviction_observer evictions;
    struct front *front;   /* NULL with neither an origin nor an old pool */
    struct store *store;   /* under the lock; NULL until joined, and always on a router */
    uint64_t memory_bytes; /* under the lock; -m, until cache_memlimit */
    /* On the main thread, outside a turn: takes a CONTROL_RESTART job over. */
    void (*restart)(struct daemon *daemon, struct control_job *job);
    struct instant started;
    bool stopping; /* main thread only */
    bool left;     /* it is stopping because it has left the ring */
};

/* Starts a clean stop, as SIGTERM does. Safe on any thread, and inside a turn. */
static inline void daemon_stop(struct daemon *daemon)
{
    event_active(daemon->stop, 0, 0);
}

#endif

/*
 * TCP between hosts, for the simulator and for the ring's unit tests. Bytes arrive in order, late
 * and in arbitrary pieces. A cut path holds them back until it is mended, and a broken connection
 * loses those that are on their way.
 */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include <sys/queue.h>

#include "ring/ring.h"
#include "world.h"

/* Embedded in whatever runs a ring. Its owner sets the fields above `sockets`. */
struct network_host {
    struct world *world;
    const char *name;
    unsigned index;                          /* below WORLD_MACHINES_MAX */
    void (*wake)(struct network_host *host); /* asks for a call of network_deliver */
    bool powered;                            /* without power it answers no packet */
    bool listening;
    uint64_t lag_us;       /* added to the latency, both ways */
    uint64_t bytes_per_ms; /* the most that each connection brings it; 0 is no limit */

    LIST_HEAD(, socket) sockets;
    STAILQ_HEAD(, socket) ready_sockets;
    uint8_t cuts_from[WORLD_MACHINES_MAX];
};

struct network *network_new(void);
void network_free(struct network *network);
void network_host_init(struct network_host *host, struct world *world, const char *name,
                       unsigned index, void (*wake)(struct network_host *host));

/* The calls of a ring_host. The last two ignore `context`. */
void *network_dial(struct network_host *from, struct network_host *to, struct link *link);
uint64_t network_send(void *context, void *handle, struct buffer *out);
void network_hang_up(void *context, void *handle);

/* Inside a turn: tells the host's ring what has happened to its links. */
void network_deliver(struct network_host *host, struct ring *ring);
/* The host's process is gone. Its peers hear of that at once only if it still has power. */
void network_abandon(struct network_host *host);
/* The same, but they never hear of it, as when the process comes back on another machine. */
void network_vanish(struct network_host *host);
/* The connections of which both ends are in use. */
unsigned network_connections(const struct network_host *host);
/* Whether it has a connection that the other host, which runs again, has lost without a word. */
bool network_half_open(const struct network_host *host);

/* Cuts one direction, and mends it. Cuts may overlap. What was held back follows the last mend. */
void network_block(struct network_host *from, struct network_host *to);
void network_unblock(struct network_host *from, struct network_host *to, uint64_t resend_max_us);
/* Both, as one of the world's faults. */
void network_cut(struct network_host *from, struct network_host *to, uint64_t span_us);
/* Breaks about half of the host's connections. */
void network_break(struct network_host *host);

#endif

/*
 * The client side: listeners, and the worker threads that serve connections. It reaches the node
 * only through `turns`, and the rest of the daemon only through `administer`.
 */
#ifndef CLIENT_CLIENTS_H
#define CLIENT_CLIENTS_H

#include "client/access.h"
#include "client/client_metrics.h"
#include "client/client_tls.h"
#include "client/key_detail.h"
#include "client/logins.h"
#include "client/sampler.h"
#include "client/saved_connection.h"
#include "loop/loop.h"
#include "model/evicted.h"
#include "model/prefix_table.h"
#include "net/sockets.h"
#include "turn/turns.h"

#define WORKERS_MAX 64
#define REQUEST_LOG_OFF UINT64_MAX

/* What a listener demands of its clients. */
struct listener_mode {
    uint8_t security, dialect;
};

static inline bool listener_mode_equal(struct listener_mode one, struct listener_mode other)
{
    return one.security == other.security && one.dialect == other.dialect;
}

#define LISTENER_MODE_COUNT (SECURITY_COUNT * PROTO_DIALECT_COUNT)

struct client_sockets {
    struct listener_mode mode;
    struct sockets sockets;
};

struct clients_config {
    struct proto_config proto;
    struct turns *turns;
    struct budget *budget;
    struct front *front; /* may be NULL */
    unsigned workers;
    unsigned connection_limit;
    unsigned idle_timeout_s, stall_timeout_s; /* 0 is none */
    uint64_t slow_us; /* from which a request is logged, or REQUEST_LOG_OFF */
    struct eviction_observer *evictions;
    struct client_tls *tls; /* may be NULL */
    struct logins *logins;  /* likewise */
    struct access_list *grants;
    struct key_detail *detail;
    const struct prefix_table *prefixes; /* to count by; NULL if there are none */
    size_t prefix_count;
    /* Answers an admin request other than a login or a dump: on any worker, without the lock. */
    void (*administer)(void *context, struct proto_writer *writer,
                       const struct proto_request *request, const struct client_access *access);
    void *context;
};

/* The first worker runs on `main`; the others get threads. */
struct clients *clients_open(const struct clients_config *config, struct loop *main);
/* Once. Takes the sockets over; no two sets have the same mode. */
void clients_accept(struct clients *clients, struct client_sockets *sets, size_t count);
/* Inside a turn, at every tick: hands the latest read times to admission control. */
void clients_tick(struct clients *clients);

/* On the main thread, outside a turn: the other workers stand still from one call to the other. */
void clients_park(struct clients *clients);
void clients_unpark(struct clients *clients);
/*
 * While they are parked. The config may differ in its limits, its `prefixes` and what `proto`
 * refuses or allows. With `recount`, the counts by prefix start again.
 */
void clients_reconfigure(struct clients *clients, const struct clients_config *config,
                         bool recount);

/*
 * For a restart, in place of clients_drain: accepts and parses no more and, once a connection is
 * answered, saves it if it is plain and else closes it.
 */
void clients_save(struct clients *clients);
/* After clients_halt: appends those, encoded, and returns how many others there were. */
unsigned clients_take_saved(struct clients *clients, struct buffer *out);
/* After clients_accept. Takes the descriptor over. False if the config no longer admits it. */
bool clients_resume(struct clients *clients, const struct saved_connection *saved);

/* The rest of a stop, in order. Accepts and reads no more; closes each connection once answered. */
void clients_drain(struct clients *clients);
bool clients_drained(const struct clients *clients);
/* Ends the threads. */
void clients_halt(struct clients *clients);
/* After node_close. */
void clients_close(struct clients *clients);

struct connection_view {
    int descriptor;
    char remote[ADDRESS_TEXT_BYTES], local[ADDRESS_TEXT_BYTES];
    uint64_t active_us; /* steady time of its last input or output */
    const char *state;  /* by memcached's name */
    const char *user;   /* NULL if it has no name */
    uint64_t opened_us;
    CONNECTION_COUNTERS(METRIC_FIELD)
};

/* Safe on any thread. */
void clients_visit(struct clients *clients,
                   void (*visit)(void *context, const struct connection_view *view), void *context);
/* That worker's; NULL past the last. */
struct sampler *clients_sampler(struct clients *clients, unsigned worker);
/* The key's index in the config's `prefixes`, or NO_PREFIX. */
size_t clients_prefix_of(const struct clients *clients, const uint8_t *key, size_t size);

#endif

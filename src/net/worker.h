/*
 * What clients.c, connection.c, pipeline.c and key_dump.c share. A worker owns its connections and
 * their requests: other threads touch only the fields that say so.
 */
#ifndef NET_WORKER_H
#define NET_WORKER_H

#include "net/clients.h"
#include "net/output.h"

#define WORKER_READ_BYTES (64u << 10)
#define BATCH_REQUESTS_MAX 128

/* A connection's unanswered requests, and the bytes that those it has started may cost. */
#define PIPELINE_REQUESTS_MAX 1024
#define PIPELINE_BYTES (4u << 20)
/* Results kept whatever their size, as a read cannot be repeated past a write of its key. */
#define PIPELINE_PINNED_MAX 8

#define PENDING_INLINE_BYTES 256

enum pending_state {
    PENDING_WAITING,   /* for room in the pipeline, or to run alone */
    PENDING_SUBMITTED, /* the node has it */
    PENDING_DONE,      /* its result waits for earlier replies */
    PENDING_DROPPED,   /* a read whose value there was no room to keep: it will run again */
};

/* What becomes of a read's value. Its worker and the thread that completes it race to decide. */
enum retention {
    RETENTION_OPEN,
    RETENTION_PINNED,
    RETENTION_DROPPED,
};

/* A request that was not answered as it was parsed. */
struct pending {
    struct submission submission;
    struct connection *connection;
    struct pending *next;
    uint64_t arrived_us;
    uint32_t charge_bytes;
    uint8_t kind, state;
    bool alone;      /* nothing else of its connection runs meanwhile */
    bool ends_input; /* the last of those that arrived together */
    bool repeated;
    bool won; /* its first run won the right to refill the item */
    _Atomic uint8_t retention;
    uint8_t *spilled; /* its key and value, when they do not fit below */
    struct proto_context context;
    uint8_t bytes[PENDING_INLINE_BYTES];
    struct proto_admin admin;

    /* Written by the thread that completes it. */
    struct result result;
    uint8_t *spilled_result;
    struct pending *next_finished;
};

struct connection {
    struct worker *worker;
    struct stream stream;
    struct proto_parser parser;
    struct output output;
    struct buffer input; /* read and not yet parsed */
    struct chore resume;
    uint64_t client;

    /* Requests in order; those from `waiting` on have not started. */
    struct pending *head, *tail, *waiting;
    unsigned count, submitted, dropped, pinned;
    unsigned reads; /* that have started */
    size_t charge_bytes;
    uint32_t value_bytes;      /* what a read is expected to bring */
    _Atomic size_t held_bytes; /* of the results that wait */

    bool unparsed; /* `input` may hold whole requests */
    bool ending;   /* nothing more is read */
    bool due;      /* all of some input has been answered, so the output should leave */
    bool sends_large;
    bool corked, gathered;
    LIST_ENTRY(connection) in_gathered;
    LIST_ENTRY(connection) in_corked;

    /* Any thread may read these, under the worker's mutex. */
    LIST_ENTRY(connection) in_worker;
    _Atomic uint64_t active_us;
    _Atomic(const char *) state;
    bool closed;
};

struct key_sample {
    uint64_t steady_us;
    uint8_t size;
    uint8_t bytes[KEY_MAX_BYTES];
};

#define WORKER_COUNTER_FIELD(name, kind, help) _Atomic uint64_t name;

struct worker {
    struct clients *clients;
    const struct clients_config *config;
    struct loop *loop;
    unsigned index;
    pthread_t thread;
    struct event *wake, *sweep, *uncork;
    bool draining;

    struct buffer starting; /* of struct pending *: for the next turn to submit */
    struct chore submit;
    unsigned submitted;
    struct pending *pool;
    unsigned pool_count;
    struct spare_buffers spares;
    LIST_HEAD(, connection) corked;

    /* Connections with too few reads to hide the latency of memory; they are served together. */
    LIST_HEAD(, connection) gathered;
    struct chore read_gathered;
    bool reads_locally; /* as the node last said */

    /* Requests that completed on other threads, and the workers for which this one did that. */
    _Atomic(struct pending *) finished;
    uint64_t to_wake;
    struct chore wake_others;

    pthread_mutex_t mutex;
    LIST_HEAD(, connection) connections;
    struct buffer arrivals; /* of struct arrival, under the mutex */

    /* Written by this worker alone, read by any. */
    struct proto_counters proto_counters;
    struct {
        WORKER_COUNTERS(WORKER_COUNTER_FIELD)
    } counters;

    /* Written by this worker while it shares the lock, or by any turn. */
    struct client_latencies fresh;
    uint64_t local_reads; /* not yet in `fresh` */
    uint64_t random;
    unsigned until_sample, next_sample;
    struct key_sample samples[KEY_SAMPLES_KEPT];

    struct proto_request batch[BATCH_REQUESTS_MAX];
    uint8_t input[PROTO_INPUT_BYTES + WORKER_READ_BYTES];
};

/* With one writer, a counter needs no locked instruction. */
static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static inline struct proto_writer *connection_writer(struct connection *connection)
{
    return output_writer(&connection->output, &connection->worker->spares);
}

/* ---- clients.c ---- */

/* The calling thread's worker. Every turn after clients_open is taken by one. */
extern _Thread_local struct worker *this_worker;

/* Makes `other` look at its `finished` once this thread's turn is over. */
void worker_wake_later(const struct worker *other);
void worker_lost_connection(struct worker *worker);

/* ---- connection.c ---- */

/* Whatever is in flight: only once the node is closed. */
void connection_destroy(struct connection *connection);
void connections_uncork(struct worker *worker);
/* Closes those that are idle or stalled. */
void connections_sweep(struct worker *worker);
void connections_drain(struct worker *worker);

/* ---- pipeline.c ---- */

/* How many more requests the connection may parse now. */
size_t pipeline_room(const struct connection *connection);
/* Answers or queues each request, and takes over its blob. */
void pipeline_add(struct connection *connection, const struct proto_request *requests,
                  size_t count);
/* Outside a turn: writes the replies whose turn has come, and starts what may start. */
void pipeline_advance(struct connection *connection);
/* Only while none is submitted, or the node is closed. */
void pipeline_clear(struct connection *connection);

/* The worker's two chores. */
void pipelines_submit(struct chore *chore);
void pipelines_read_gathered(struct chore *chore);
/* Takes in the worker's `finished`. */
void pipelines_collect(struct worker *worker);
void pipelines_free_pool(struct worker *worker);

/* ---- key_dump.c ---- */

/* Leaves the first scan in the request's command. */
void key_dump_begin(struct pending *pending);
/* True if it left another scan there, false if the reply is complete. */
bool key_dump_continue(struct pending *pending, const struct result *result);

#endif

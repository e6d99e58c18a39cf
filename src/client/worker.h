/*
 * What the files of this folder share; nothing outside includes it. A worker thread owns its
 * connections and their requests: other threads touch only the fields that say so.
 *
 *   clients.c -> connection.c -> intake.c -> pipeline.c -> the node, in a turn
 *   accepts      reads, parses   RAM reads   keeps order
 *
 * Replies go back through pipeline.c to output.c. charges.c keeps the account of memory. identity.c
 * knows who the client is, and confinement.c holds each parsed request to its grants. answers.c,
 * watch.c and request_log.c show the requests to operators.
 */
#ifndef CLIENT_WORKER_H
#define CLIENT_WORKER_H

#include <netinet/in.h>
#include <sys/param.h>

#include "client/clients.h"
#include "client/hasher.h"
#include "client/output.h"
#include "client/prefix_figures.h"
#include "client/request_log.h"
#include "client/watchers.h"

#define WORKER_READ_BYTES (64u << 10)
#define BATCH_REQUESTS_MAX 128

/* A connection's unanswered requests, and the bytes that those it has started may cost. */
#define PIPELINE_REQUESTS_MAX 1024
#define PIPELINE_BYTES (4u << 20)
/* The same, while the budget for buffers is overdrawn. */
#define PIPELINE_LEAN_REQUESTS 8
#define PIPELINE_LEAN_BYTES (4u << 10)
/* Results kept whatever their size, as a read cannot be repeated past a write of its key. */
#define PIPELINE_PINNED_MAX 8

#define PENDING_INLINE_BYTES 256

enum pending_state {
    PENDING_WAITING,   /* for room in the pipeline or the budget, or to run alone */
    PENDING_SUBMITTED, /* the node has it */
    PENDING_DONE,      /* its result waits for earlier replies */
    PENDING_DROPPED,   /* a read whose value there was no room to keep: it will run again */
};

/* What becomes of a read's value. Its worker and the thread that completes it race to decide. */
enum read_retention {
    RETENTION_OPEN,
    RETENTION_PINNED,
    RETENTION_DROPPED,
};

/* How long a connection has waited in all, for the budget and for its client. These wrap around. */
struct waited_us {
    uint32_t budget, client;
};

/* Steady times: its upload or else it came, it asked for a turn, it had one, and it was done. */
struct request_times {
    uint64_t began_us, started_us, entered_us, finished_us;
    struct waited_us waited; /* its connection's, when it began */
};

/* A request that could not be answered from RAM as it was parsed. */
struct pending_request {
    struct submission submission;
    struct connection *connection;
    struct pending_request *next;
    uint64_t arrived_us;
    struct request_times times;
    uint32_t charge_bytes;             /* against PIPELINE_BYTES */
    uint32_t work_bytes, buffer_bytes; /* against those shares of the budget */
    uint8_t kind, state;
    bool exclusive;  /* nothing else of its connection runs meanwhile */
    bool ends_input; /* the last of those that arrived together */
    bool repeated;   /* it was dropped, and this is its second run */
    bool won;        /* its first run got meta get's W flag, which the second must report */
    _Atomic uint8_t retention;
    uint8_t *spilled; /* its key and value, when they do not fit below */
    struct proto_context context;
    uint8_t bytes[PENDING_INLINE_BYTES];
    struct proto_admin admin;

    /* Written by the thread that completes it. */
    struct result result;
    uint32_t value_bytes; /* reserved for the value that it carries or brings */
    bool parked;          /* `work_bytes` have been given back */
    uint8_t *spilled_result;
    struct pending_request *next_finished;
};

#define WORKER_COUNTER_FIELD(name, kind, help) _Atomic uint64_t name;

#define BYTES_UNKNOWN UINT32_MAX

/* A connection's part in the budget. */
struct charges {
    size_t buffer_bytes; /* of its requests */
    size_t charged_buffer_bytes;
    size_t output_bytes[BUDGET_SHARES];
    uint32_t upload_bytes; /* reserved for the value that is coming in */
    bool upload_refused;
    uint64_t upload_asked_us, upload_admitted_us; /* the first is 0 between uploads */

    uint32_t read_bytes, row_bytes;       /* what a read and a rewrite are expected to meet */
    bool reads_large;                     /* its latest read did */
    bool read_answered, rewrite_answered; /* since its pipeline was last empty */

    bool queued; /* `claim` waits, or is granted and not yet used */
    uint64_t queued_us;
    struct budget_claim claim;
    struct event *granted;
};

struct connection {
    struct client_worker *worker;
    struct stream stream;
    struct proto_parser parser;
    struct output output;
    struct buffer input; /* read and not yet parsed */
    struct deferred resume;
    uint64_t client;
    struct client_access access;
    struct hash_job *hashing; /* for the login that is `waiting` */
    struct watcher *watcher;  /* NULL unless it has sent `watch` */
    struct waited_us waited;
    uint64_t blocked_us; /* since when the socket has had no room, or 0 */

    /* Requests in order; those from `waiting` on have not started. */
    struct pending_request *head, *tail, *waiting;
    unsigned count, submitted, dropped, pinned;
    unsigned reads; /* that have started */
    size_t charge_bytes;
    _Atomic size_t held_bytes; /* of the results that wait */
    struct charges charges;
    size_t saving_bytes;   /* of its output, as counted in `saving` */
    unsigned quiet_sweeps; /* in a row, at which the client owed something and had not moved */
    unsigned unsent_bytes; /* in the kernel, at the latest of them */

    bool unparsed;    /* `input` may hold whole requests */
    bool ending;      /* nothing more is read */
    bool due;         /* all of some input has been answered, so the output should leave */
    bool sends_large; /* its latest input ended in a large value */
    bool corked, gathered;
    LIST_ENTRY(connection) in_gathered;
    LIST_ENTRY(connection) in_corked;

    /* Any thread may read these, under the worker's mutex. */
    LIST_ENTRY(connection) in_worker;
    _Atomic uint64_t active_us;
    _Atomic(const char *) state;
    bool closed;
    int descriptor; /* as it was, once closed */
    uint64_t opened_us;
    struct sockaddr_in6 address; /* or a shorter one, cut off if it is longer */
    char *user;                  /* NULL if it has no name */
    struct {
        CONNECTION_COUNTERS(WORKER_COUNTER_FIELD)
    } counters;
};

/* On its way from the listener to the worker that serves it. */
struct accepted_socket {
    int descriptor;
    struct listener_mode mode;
    uint64_t client;
    struct buffer saved; /* an encoded struct saved_connection, unless it is new */
};

/* What the workers share while they save their connections for a restart. */
struct saving {
    _Atomic size_t output_bytes;
    atomic_uint closed; /* connections that could not be saved */
};

/* A command adds to just one, and the requests are their sum. */
struct prefix_counters {
    _Atomic uint64_t hits, misses, writes, errors, others;
};

struct client_worker {
    struct clients *clients;
    const struct clients_config *config;
    struct loop *loop;
    struct hasher *hasher; /* shared; NULL without logins */
    unsigned index;
    pthread_t thread;
    struct event *wake, *sweep, *uncork;
    bool draining;
    struct saving *saving; /* NULL until a restart */
    struct buffer saved;   /* its connections, encoded */

    struct buffer starting; /* of struct pending_request *: for the next turn to submit */
    struct deferred submit;
    unsigned submitted;
    struct pending_request *pool;
    unsigned pool_count;
    struct spare_buffers spares;
    LIST_HEAD(, connection) corked;

    /* Connections with too few reads to hide the latency of memory; they are served together. */
    LIST_HEAD(, connection) gathered;
    struct deferred read_gathered;
    bool reads_locally; /* as the node last said */

    /* Requests that completed on other threads, and the workers for which this one did that. */
    _Atomic(struct pending_request *) finished;
    uint64_t to_wake;
    struct deferred wake_others;

    pthread_mutex_t mutex;
    LIST_HEAD(, connection) connections;
    struct buffer accepted; /* of struct accepted_socket, under the mutex */

    /* Written by this worker alone, read by any. */
    struct proto_counters proto_counters;
    struct {
        WORKER_COUNTERS(WORKER_COUNTER_FIELD)
    } counters;
    struct prefix_counters *prefix_counters; /* for each of the config's `prefixes` */

    /* Written by this worker while it shares the lock, or by any turn. */
    struct client_latencies recent; /* since the last tick */

    /* As of its latest input: the kinds that are watched, and whether anybody wants every answer.
     */
    unsigned watched;
    bool observed;
    struct watchers *watchers; /* shared */
    struct buffer watch_events;
    struct deferred publish;
    struct request_log request_log;
    struct sampler sampler;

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

static inline struct command *command_of(struct pending_request *pending)
{
    return &pending->submission.request.command;
}

static inline bool fetches(const struct command *command)
{
    return command->verb == VERB_GET || command->verb == VERB_VERSIONS_GET;
}

static inline bool stores(const struct command *command)
{
    return command->verb >= VERB_SET && command->verb <= VERB_PREPEND;
}

static inline bool only_reads(const struct command *command)
{
    return fetches(command) && !(command->options & OPTION_TOUCH);
}

/* Fetches, and is not a mere touch. */
static inline bool looks_up(const struct command *command)
{
    const unsigned touch_only = OPTION_TOUCH | OPTION_NO_VALUE;
    return fetches(command) && (command->options & touch_only) != touch_only;
}

/* ---- Figures by prefix. Inline, as they are counted for every key. ---- */

/* NULL if the key has no policy. */
static inline struct prefix_counters *prefix_counters_of(const struct client_worker *worker,
                                                         const struct command *command)
{
    if (!worker->config->prefixes || command->verb == VERB_FLUSH)
        return NULL;
    size_t index = prefix_table_search(worker->config->prefixes, command->key, command->key_size);
    return index == NO_PREFIX ? NULL : &worker->prefix_counters[index];
}

static inline void prefix_count_answer(struct client_worker *worker, const struct command *command,
                                       enum status status)
{
    struct prefix_counters *counters = prefix_counters_of(worker, command);
    if (!counters)
        return;
    if (status > STATUS_NOT_STORED || command->options & OPTION_TOO_LARGE)
        counter_add(&counters->errors, 1);
    else if (looks_up(command))
        counter_add(status == STATUS_OK ? &counters->hits : &counters->misses, 1);
    else
        counter_add(status == STATUS_OK ? &counters->writes : &counters->others, 1);
}

static inline void prefix_count_denial(struct client_worker *worker, const struct command *command)
{
    struct prefix_counters *counters = prefix_counters_of(worker, command);
    if (counters)
        counter_add(&counters->errors, 1);
}

/* ---- answers.c ---- */

void answer_observe(struct connection *connection, const struct proto_context *context,
                    const struct command *command, const struct result *result);
/* For the reply to each PROTO_FIXED request. */
void answer_observe_fixed(struct connection *connection, const struct proto_context *context);

/* Whether it may be an error. */
static inline bool answer_unusual(const struct proto_context *context, const struct result *result)
{
    return context->message || result->status > STATUS_NOT_STORED;
}

/* Once for each command that is answered. After true, answer_observe must follow. */
static inline bool answer_count(struct client_worker *worker, uint32_t value_bytes)
{
    return sampler_count(&worker->sampler, value_bytes) || worker->observed;
}

/* ---- watch.c ---- */

/* Answers the request. The connection then takes no other, unless there are too many watchers. */
void watch_begin(struct connection *connection, const struct pending_request *request);
/* Into a watcher's output, which must be empty. */
void watch_take_lines(struct connection *connection);
/* Accepts any connection. */
void watch_end(struct connection *connection);
void watch_answer(const struct connection *connection, const struct proto_context *context,
                  const struct command *command, const struct result *result);
/* It has opened, if `close_reason` is NULL. */
void watch_connection(const struct connection *connection, const char *close_reason);
/* The worker's deferred callback. */
void watch_publish(struct deferred *deferred);

/* ---- request_log.c ---- */

/* Of a command that the node has given back. */
static inline uint64_t request_age_us(const struct pending_request *pending)
{
    uint64_t now_us = loop_woke_us(pending->connection->worker->loop);
    return MAX(now_us, pending->times.finished_us) - pending->times.began_us;
}

/* Each logs the request if it was slow or has failed. */
void request_log_answer(const struct pending_request *pending, const struct result *result);
void request_log_fixed(struct connection *connection, const char *error);
/* For a read from RAM that waited that long for the lock. */
void request_log_local(struct connection *connection, const struct command *command, uint64_t us);

/* ---- clients.c ---- */

/* The calling thread's worker. Every turn after clients_open is taken by one. */
extern _Thread_local struct client_worker *this_worker;

/* Makes `other` look at its `finished` once this thread's turn is over. */
void worker_wake_later(const struct client_worker *other);
void worker_lost_connection(struct client_worker *worker);

/* ---- connection.c ---- */

/* On the worker's thread. Takes the descriptor over. */
void connection_admit(struct client_worker *worker, const struct accepted_socket *socket);
/* Frees it whatever is in flight, so only once the node is closed. */
void connection_destroy(struct connection *connection);
/* The callback of `charges.granted`. */
void connection_on_grant(evutil_socket_t descriptor, short what, void *context);
void connections_uncork(struct client_worker *worker);
/* Closes those that are idle or stalled. */
void connections_sweep(struct client_worker *worker);
void connections_drain(struct client_worker *worker);
/* Has each saved or closed, once it is answered. */
void connections_save(struct client_worker *worker, struct saving *saving);

/* ---- identity.c ---- */

/* Answers the login. After false the connection is resumed to ask again, and parses nothing. */
bool identity_log_in(struct connection *connection, const struct pending_request *login);
/* Brings the connection's `access` up to date. Under TLS, only once the handshake is complete. */
void identity_refresh(struct connection *connection);
/* The same even if there are no grants, and after a change of its names. */
void identity_find_grants(struct connection *connection);
/* Notes the client's address, which a socket no longer tells once it is reset. */
void identity_open(struct connection *connection);
void identity_close(struct connection *connection);
/* Sets its `user`, after a change of its names. */
void identity_name(struct connection *connection);
/* False, with the host "unix", if it is no TCP client. */
bool identity_address(const struct connection *connection, struct address *address);
void identity_address_text(const struct connection *connection, char text[ADDRESS_TEXT_BYTES]);

/* ---- confinement.c ---- */

/* Turns each request that the client may not make into its refusal. */
void confinement_apply(struct connection *connection, struct proto_request *requests, size_t count);

/* ---- intake.c ---- */

/* How many more requests the connection may parse now. */
size_t pipeline_room(const struct connection *connection);
/* Answers or queues each request, and takes over its blob. */
void pipeline_add(struct connection *connection, const struct proto_request *requests,
                  size_t count);
void pipeline_ungather(struct connection *connection);

/* The worker's two deferred callbacks. */
void pipelines_submit(struct deferred *deferred);
void pipelines_read_gathered(struct deferred *deferred);

/* ---- pipeline.c ---- */

void pipeline_append(struct connection *connection, const struct proto_request *request,
                     uint64_t arrived_us);
/* Removes the first request. */
void pipeline_pop(struct connection *connection);
/* Outside a turn: writes the replies that are next in order, and starts what may start. */
void pipeline_advance(struct connection *connection);
/* Only while none is submitted, or the node is closed. */
void pipeline_clear(struct connection *connection);

/* Takes in the worker's `finished`. */
void pipelines_collect(struct client_worker *worker);
void pipelines_free_pool(struct client_worker *worker);

/* ---- charges.c ---- */

/* Each of the next three reserves budget. After false, the connection is resumed to ask again. */

/* The parser's `admit_value`. The request that the value ends in takes over `upload_bytes`. */
bool charge_upload(struct proto_parser *parser, size_t size);
bool charge_start(struct pending_request *pending);
/* For a dropped read, whose size is known. */
bool charge_repeat(struct pending_request *head, bool may_queue);

/* For one that was under way at a restart. */
void charge_resume_upload(struct connection *connection, size_t size);
/* Gives back an upload that made no request. */
void charge_end_upload(struct connection *connection);
/* On the completing thread: fits the reservation to a value. False if there is no room for it. */
bool charge_result(struct pending_request *pending, uint32_t size, bool forced);
/* When the node has given the request back. */
void charge_finish(struct pending_request *pending, const struct result *result);
/* A read's `park`: it holds nothing while it waits, and its value is charged when it comes. */
void charge_park(struct submission *submission);
/* Gives back what the request has reserved. */
void charge_release(struct pending_request *pending);
/* Passes its `value_bytes` to the output. */
void charge_output(struct pending_request *pending);
/* Gives back what the output has reserved, sent or not. */
void charge_release_output(struct connection *connection);
/* For a value that goes straight to the output. */
bool charge_large_reply(struct connection *connection, uint32_t size);

/* Raises what the request counts for among its connection's buffers. */
static inline void charge_buffer(struct pending_request *pending, size_t bytes)
{
    if (bytes <= pending->buffer_bytes)
        return;
    pending->connection->charges.buffer_bytes += bytes - pending->buffer_bytes;
    pending->buffer_bytes = (uint32_t)bytes;
}

/* Brings the charges for buffers and output up to date, and `output.lean`. */
void charge_update(struct connection *connection);
/* Of a stalled connection: true if it holds budget that others wait for, and must be closed. */
bool charge_blocks_others(const struct connection *connection);
/* After pipeline_clear. */
void charges_close(struct connection *connection);

/* ---- saving.c ---- */

bool saving_possible(const struct connection *connection);
/* Lets the output take all replies that are still due, if there is room. True if it was full. */
bool saving_widen_output(struct connection *connection);
/* Once no request is left. The caller then closes the connection, whose socket lives on. */
void saving_save(struct connection *connection);
/* False if it was served under a login that the config no longer has, or without one. */
bool saving_admits(const struct clients_config *config, const struct saved_connection *saved);
/* Into a connection that has just been opened. False if it is malformed. */
bool saving_restore(struct connection *connection, const struct saved_connection *saved);

/* ---- key_dump.c ---- */

/* Leaves the first scan in the request's command. */
void key_dump_begin(struct pending_request *pending);
/* True if it left another scan there, false if the reply is complete. */
bool key_dump_continue(struct pending_request *pending, const struct result *result);

#endif

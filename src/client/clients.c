/* The worker threads: starting and stopping them, dealing out connections, summing their counts. */
#include "client/clients.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/check.h"
#include "client/worker.h"
#include "log/log.h"
#include "net/acceptor.h"

#define SWEEP_MS 1000

enum clients_phase {
    PHASE_SERVING,
    PHASE_SAVING,
    PHASE_DRAINING,
    PHASE_HALTED,
};

struct clients_listener {
    struct clients *clients;
    struct acceptor *acceptor;
    struct listener_mode mode;
};

struct clients {
    struct clients_config config;
    struct client_worker *workers[WORKERS_MAX];
    struct clients_listener listeners[LISTENER_MODE_COUNT];
    struct hasher *hasher;
    struct watchers watchers;
    struct request_log_pace log_pace;
    uint64_t accepted;
    atomic_uint connections;
    _Atomic enum clients_phase phase;
    atomic_bool parking;
    pthread_barrier_t parked; /* all workers meet here twice: to stand still, and to go on */
    struct saving saving;
    struct client_latencies latencies; /* under the node's lock */
};

_Thread_local struct client_worker *this_worker;

/* ---- Workers ---- */

void worker_wake_later(const struct client_worker *other)
{
    this_worker->to_wake |= UINT64_C(1) << other->index;
    loop_after_turn(this_worker->loop, &this_worker->wake_others);
}

static void wake_others(struct deferred *deferred)
{
    struct client_worker *worker = CONTAINER_OF(deferred, struct client_worker, wake_others);
    for (; worker->to_wake; worker->to_wake &= worker->to_wake - 1)
        event_active(worker->clients->workers[__builtin_ctzll(worker->to_wake)]->wake, 0, 0);
}

void worker_lost_connection(struct client_worker *worker)
{
    worker->clients->connections--;
}

static void admit(struct client_worker *worker, struct accepted_socket *socket)
{
    counter_add(&worker->counters.total_connections, 1);
    connection_admit(worker, socket);
    buffer_free(&socket->saved);
}

static void admit_accepted(struct client_worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    struct buffer accepted = worker->accepted;
    worker->accepted = (struct buffer){0};
    pthread_mutex_unlock(&worker->mutex);
    for (size_t at = 0; at < accepted.size; at += sizeof(struct accepted_socket))
        admit(worker, (struct accepted_socket *)(void *)(accepted.bytes + at));
    buffer_free(&accepted);
}

static void on_wake(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct client_worker *worker = context;
    if (worker->index && worker->clients->parking) {
        pthread_barrier_wait(&worker->clients->parked);
        pthread_barrier_wait(&worker->clients->parked);
    }
    admit_accepted(worker);
    pipelines_collect(worker);
    enum clients_phase phase = worker->clients->phase;
    if (phase == PHASE_SAVING && !worker->saving)
        connections_save(worker, &worker->clients->saving);
    if (phase >= PHASE_DRAINING && !worker->draining)
        connections_drain(worker);
    if (phase == PHASE_HALTED)
        worker->loop->done = true;
}

static void on_sweep(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct client_worker *worker = context;
    struct clients *clients = worker->clients;
    connections_sweep(worker);
    sampler_tick(&worker->sampler);
    if (worker->index == 0)
        request_log_write(clients->workers, clients->config.workers, &clients->log_pace);
}

static void on_uncork(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    connections_uncork(context);
}

static void *run_worker(void *context)
{
    this_worker = context;
    loop_run(this_worker->loop);
    return NULL;
}

static struct client_worker *worker_new(struct clients *clients, unsigned index, struct loop *main)
{
    struct client_worker *worker = must_calloc(1, sizeof *worker);
    worker->clients = clients;
    worker->config = &clients->config;
    worker->hasher = clients->hasher;
    worker->prefix_counters =
        must_calloc(clients->config.prefix_count, sizeof *worker->prefix_counters);
    worker->index = index;
    worker->watchers = &clients->watchers;
    worker->publish.run = watch_publish;
    sampler_init(&worker->sampler, index);
    pthread_mutex_init(&worker->request_log.mutex, NULL);
    worker->loop = index ? must_malloc(sizeof *worker->loop) : main;
    if (index)
        loop_init(worker->loop, main->hooks);
    worker->wake = loop_event(worker->loop, on_wake, worker);
    worker->uncork = loop_event(worker->loop, on_uncork, worker);
    worker->sweep = loop_every(worker->loop, SWEEP_MS, on_sweep, worker);
    worker->submit.run = pipelines_submit;
    worker->read_gathered.run = pipelines_read_gathered;
    worker->wake_others.run = wake_others;
    pthread_mutex_init(&worker->mutex, NULL);
    return worker;
}

static void worker_free(struct client_worker *worker)
{
    admit_accepted(worker);
    pipelines_collect(worker);
    struct connection *connection, *next = LIST_FIRST(&worker->connections);
    while ((connection = next)) {
        next = LIST_NEXT(connection, in_worker);
        connection_destroy(connection);
    }
    pipelines_free_pool(worker);
    spare_buffers_free(&worker->spares);
    buffer_free(&worker->starting);
    buffer_free(&worker->saved);
    free(worker->prefix_counters);
    buffer_free(&worker->watch_events);
    sampler_destroy(&worker->sampler);
    request_log_destroy(&worker->request_log);
    deferred_cancel(&worker->publish);
    deferred_cancel(&worker->submit);
    deferred_cancel(&worker->read_gathered);
    deferred_cancel(&worker->wake_others);
    event_free(worker->wake);
    event_free(worker->uncork);
    event_free(worker->sweep);
    pthread_mutex_destroy(&worker->mutex);
    if (worker->index) {
        loop_destroy(worker->loop);
        free(worker->loop);
    }
    free(worker);
}

/* ---- Accepting ---- */

static void reject(struct clients *clients, int descriptor, bool encrypted)
{
    static const char refusal[] = "ERROR Too many open connections\r\n";
    if (!encrypted)
        send(descriptor, refusal, sizeof refusal - 1, MSG_NOSIGNAL);
    counter_add(&this_worker->counters.rejected_connections, 1);
    close(descriptor);
    log_line(LOG_LEVEL_WARNING, "refused a client: %u connections are open; raise --conn-limit",
             clients->config.connection_limit);
}

static void deal_out(struct clients *clients, struct accepted_socket *socket)
{
    clients->connections++;
    struct client_worker *worker = clients->workers[clients->accepted % clients->config.workers];
    socket->client = FIRST_CONNECTION_CLIENT + clients->accepted++;
    if (worker == this_worker) {
        admit(worker, socket);
        return;
    }
    pthread_mutex_lock(&worker->mutex);
    buffer_put(&worker->accepted, socket, sizeof *socket);
    pthread_mutex_unlock(&worker->mutex);
    event_active(worker->wake, 0, 0);
}

static void assign_worker(void *context, int descriptor)
{
    const struct clients_listener *listener = context;
    struct clients *clients = listener->clients;
    if (clients->connections >= clients->config.connection_limit)
        reject(clients, descriptor, listener->mode.security != SECURITY_PLAIN);
    else
        deal_out(clients,
                 &(struct accepted_socket){.descriptor = descriptor, .mode = listener->mode});
}

/* ---- Starting and stopping ---- */

static void configure(struct clients *clients, const struct clients_config *config)
{
    clients->config = *config;
    clients->config.proto.admit_value = charge_upload;
}

static void wake_all(struct clients *clients)
{
    for (unsigned i = 0; i < clients->config.workers; i++)
        event_active(clients->workers[i]->wake, 0, 0);
}

struct clients *clients_open(const struct clients_config *config, struct loop *main)
{
    struct clients *clients = must_calloc(1, sizeof *clients);
    configure(clients, config);
    CHECK(pthread_barrier_init(&clients->parked, NULL, config->workers) == 0);
    pthread_mutex_init(&clients->watchers.mutex, NULL);
    clients->hasher = config->logins ? hasher_open() : NULL;
    this_worker = clients->workers[0] = worker_new(clients, 0, main);
    for (unsigned i = 1; i < config->workers; i++) {
        struct client_worker *worker = clients->workers[i] = worker_new(clients, i, main);
        if (pthread_create(&worker->thread, NULL, run_worker, worker) != 0)
            log_fatal("cannot start the worker threads: lower --threads");
        pthread_setname_np(worker->thread, "worker");
    }
    return clients;
}

void clients_accept(struct clients *clients, struct client_sockets *sets, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct clients_listener *listener = &clients->listeners[i];
        *listener = (struct clients_listener){.clients = clients, .mode = sets[i].mode};
        listener->acceptor =
            acceptor_open(clients->workers[0]->loop, &sets[i].sockets, assign_worker, listener);
    }
}

static void enter_phase(struct clients *clients, enum clients_phase phase)
{
    for (size_t i = 0; i < COUNT_OF(clients->listeners); i++) {
        acceptor_close(clients->listeners[i].acceptor);
        clients->listeners[i].acceptor = NULL;
    }
    clients->phase = phase;
    wake_all(clients);
}

void clients_drain(struct clients *clients)
{
    enter_phase(clients, PHASE_DRAINING);
}

bool clients_drained(const struct clients *clients)
{
    return clients->connections == 0;
}

void clients_halt(struct clients *clients)
{
    enter_phase(clients, PHASE_HALTED);
    for (unsigned i = 1; i < clients->config.workers; i++)
        pthread_join(clients->workers[i]->thread, NULL);
}

void clients_close(struct clients *clients)
{
    request_log_write(clients->workers, clients->config.workers, NULL);
    for (unsigned i = 0; i < clients->config.workers; i++)
        worker_free(clients->workers[i]);
    pthread_mutex_destroy(&clients->watchers.mutex);
    hasher_close(clients->hasher);
    pthread_barrier_destroy(&clients->parked);
    this_worker = NULL;
    free(clients);
}

/* ---- Reloading and restarting ---- */

void clients_park(struct clients *clients)
{
    clients->parking = true;
    wake_all(clients);
    pthread_barrier_wait(&clients->parked);
}

void clients_unpark(struct clients *clients)
{
    clients->parking = false;
    pthread_barrier_wait(&clients->parked);
}

void clients_reconfigure(struct clients *clients, const struct clients_config *config, bool recount)
{
    configure(clients, config);
    for (unsigned i = 0; recount && i < config->workers; i++) {
        struct client_worker *worker = clients->workers[i];
        free(worker->prefix_counters);
        worker->prefix_counters =
            must_calloc(config->prefix_count, sizeof *worker->prefix_counters);
    }
}

void clients_save(struct clients *clients)
{
    enter_phase(clients, PHASE_SAVING);
}

unsigned clients_take_saved(struct clients *clients, struct buffer *out)
{
    for (unsigned i = 0; i < clients->config.workers; i++) {
        struct buffer *saved = &clients->workers[i]->saved;
        buffer_put(out, saved->bytes, saved->size);
        buffer_free(saved);
    }
    return clients->saving.closed + clients->connections;
}

static bool takes_plain(const struct clients *clients)
{
    for (size_t i = 0; i < COUNT_OF(clients->listeners); i++)
        if (clients->listeners[i].acceptor && clients->listeners[i].mode.security == SECURITY_PLAIN)
            return true;
    return false;
}

bool clients_resume(struct clients *clients, const struct saved_connection *saved)
{
    if (!takes_plain(clients) || !saving_admits(&clients->config, saved)) {
        close(saved->descriptor);
        return false;
    }
    struct accepted_socket socket = {.descriptor = saved->descriptor,
                                     .mode.security = SECURITY_PLAIN};
    saved_connection_encode(&socket.saved, saved);
    deal_out(clients, &socket);
    return true;
}

/* ---- Observation ---- */

static void latencies_add(struct client_latencies *total, const struct client_latencies *more)
{
    histogram_add(&total->reads, &more->reads);
    histogram_add(&total->writes, &more->writes);
}

void clients_tick(struct clients *clients)
{
    for (unsigned i = 0; i < clients->config.workers; i++) {
        struct client_worker *worker = clients->workers[i];
        if (!worker->recent.reads.count && !worker->recent.writes.count)
            continue;
        node_observe_reads(worker->config->turns->node, &worker->recent.reads);
        latencies_add(&clients->latencies, &worker->recent);
        worker->recent = (struct client_latencies){0};
    }
}

void clients_latencies(const struct clients *clients, struct client_latencies *latencies)
{
    *latencies = clients->latencies;
    for (unsigned i = 0; i < clients->config.workers; i++)
        latencies_add(latencies, &clients->workers[i]->recent);
}

void clients_metrics(const struct clients *clients, struct client_metrics *metrics)
{
    *metrics = (struct client_metrics){.curr_connections = clients->connections,
                                       .listen_disabled_num = acceptor_pauses(),
                                       .log_watchers = clients->watchers.count,
                                       .detail_left_out = clients->config.detail->left_out};
    struct budget_metrics budget;
    budget_metrics(clients->config.budget, &budget);
#define COPY_BUDGET(name, kind, help) metrics->name = budget.name;
    BUDGET_METRICS(COPY_BUDGET)
    for (unsigned i = 0; i < clients->config.workers; i++) {
        const struct client_worker *worker = clients->workers[i];
#define ADD_OWN(name, kind, help) metrics->name += worker->counters.name;
#define ADD_PROTO(name, kind, help) metrics->name += worker->proto_counters.name;
        WORKER_COUNTERS(ADD_OWN)
        PROTO_COUNTERS(ADD_PROTO)
    }
}

void clients_prefix_counts(const struct clients *clients, size_t index,
                           struct prefix_counts *counts)
{
    *counts = (struct prefix_counts){0};
    for (unsigned i = 0; i < clients->config.workers; i++) {
        const struct prefix_counters *counters = &clients->workers[i]->prefix_counters[index];
        counts->hits += counters->hits;
        counts->misses += counters->misses;
        counts->writes += counters->writes;
        counts->errors += counters->errors;
        counts->requests += counters->others;
    }
    counts->requests += counts->hits + counts->misses + counts->writes + counts->errors;
}

struct sampler *clients_sampler(struct clients *clients, unsigned worker)
{
    return worker < clients->config.workers ? &clients->workers[worker]->sampler : NULL;
}

size_t clients_prefix_of(const struct clients *clients, const uint8_t *key, size_t size)
{
    return prefix_table_find(clients->config.prefixes, key, size);
}

void clients_visit(struct clients *clients,
                   void (*visit)(void *context, const struct connection_view *view), void *context)
{
    for (unsigned i = 0; i < clients->config.workers; i++) {
        struct client_worker *worker = clients->workers[i];
        const struct connection *connection;
        pthread_mutex_lock(&worker->mutex);
        LIST_FOREACH (connection, &worker->connections, in_worker) {
            if (connection->closed)
                continue;
            struct connection_view view = {.descriptor = connection->stream.descriptor,
                                           .active_us = connection->active_us,
                                           .state = connection->state,
                                           .user = connection->user,
                                           .opened_us = connection->opened_us};
#define COPY_COUNTER(name, kind, help) view.name = connection->counters.name;
            CONNECTION_COUNTERS(COPY_COUNTER)
            identity_address_text(connection, view.remote);
            stream_address(&connection->stream, false, view.local);
            visit(context, &view);
        }
        pthread_mutex_unlock(&worker->mutex);
    }
}

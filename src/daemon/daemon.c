/* Puts the parts together, runs the main loop, and takes them apart again. */
#include "daemon/daemon.h"

#include <event2/thread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/control.h"
#include "admin/discovery.h"
#include "admin/monitor.h"
#include "admin/stats.h"
#include "admin/status_page.h"
#include "base/check.h"
#include "client/clients.h"
#include "daemon/allocator.h"
#include "daemon/data_place.h"
#include "daemon/exit_status.h"
#include "daemon/reload.h"
#include "daemon/trial.h"
#include "front/front.h"
#include "log/log.h"
#include "proto/admin.h"
#include "ring/members.h"

/* How long a stop may take in all, and how much of that clients get to take their replies. */
#define STOP_US (20 * SECOND_US)
#define STOP_CLIENTS_US (3 * SECOND_US)
/* In a restart they get as long as a request may take. Since all wait, it looks more often. */
#define RESTART_CLIENTS_US (11 * SECOND_US)
#define RESTART_TICK_MS 2
/* A lone node that is not ready by then needs its operator, and clients should get its error. */
#define UNREADY_TICKS_MAX (5000 / NODE_TICK_MS)

/* ---- Commands to the server itself ---- */

static void administer(void *context, struct proto_writer *writer,
                       const struct proto_request *request, const struct client_access *access)
{
    struct server *server = context;
    struct client_tls *tls = server->credentials.client_tls;
    switch (request->admin.verb) {
    case ADMIN_STATS:
        stats_reply(&server->stats, request->admin.word, access, writer, &request->context);
        return;
    case ADMIN_CLUSTER:
        discovery_reply(server->discovery, writer, &request->context);
        return;
    case ADMIN_SHUTDOWN:
        daemon_stop(&server->daemon);
        return;
    case ADMIN_RESET:
        stats_reset(&server->stats);
        break;
    case ADMIN_DETAIL_DUMP:
        key_detail_reply(&server->detail, writer, &request->context);
        return;
    case ADMIN_DETAIL:
        server->detail.enabled = request->admin.number;
        break;
    case ADMIN_VERBOSITY:
        log_set_verbosity(request->admin.number);
        break;
    case ADMIN_MEMLIMIT:
        turns_begin(&server->turns);
        host_set_memory(&server->host, (uint64_t)request->admin.number << 20);
        turns_end(&server->turns);
        break;
    default:
        CHECK(request->admin.verb == ADMIN_REFRESH_CERTS);
        if (tls && !client_tls_reload(tls)) {
            admin_reply_error(writer, &request->context,
                              "SERVER_ERROR the certificates cannot be used; see the log");
            return;
        }
    }
    admin_reply_done(writer, &request->context);
}

/* ---- Stopping ---- */

static void enter_phase(struct server *server, enum server_phase phase)
{
    server->daemon.stopping = true;
    server->phase = phase;
    server->phase_since_us = instant_steady_us();
}

static void close_to_clients(struct server *server)
{
    enter_phase(server, SERVER_CLOSING);
    front_stop(server->daemon.front);
    if (!server->restart.begun) {
        clients_drain(server->daemon.clients);
        return;
    }
    clients_save(server->daemon.clients);
    event_add_ms(server->tick, RESTART_TICK_MS);
}

static void on_stop(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct server *server = context;
    if (server->daemon.stopping && !server->restart.begun)
        return;
    restart_call_off(&server->restart);
    log_line(LOG_LEVEL_INFO, "stopping");
    process_stopping();
    close_to_clients(server);
}

static void ask_to_restart(struct daemon *daemon, struct control_job *job)
{
    struct server *server = CONTAINER_OF(daemon, struct server, daemon);
    if (server->phase == SERVER_SERVING)
        restart_ask(&server->restart, job, &server->host, &server->listeners);
    else
        control_job_refuse(job, daemon->stopping ? "the node is stopping or restarting already"
                                                 : "the node is still starting");
}

/* Where the ring can do without the node, clients need not wait while it hands over and drains. */
static void begin_restart(struct restart *restart)
{
    struct server *server = CONTAINER_OF(restart, struct server, restart);
    process_restarting();
    struct node *node = turns_begin(&server->turns);
    struct node_metrics now;
    node_metrics(node, &now);
    bool spared = server->daemon.store && now.ready && !now.partitions_at_risk;
    if (spared)
        node_stop(node);
    turns_end(&server->turns);
    if (spared)
        enter_phase(server, SERVER_HANDING_OVER);
    else
        close_to_clients(server);
}

/* Clients come first: a request that was read but reached a stopped node would only time out. */
static void advance_stop(struct server *server)
{
    struct node *node = server->turns.node;
    uint64_t waited_us = instant_steady_us() - server->phase_since_us;
    if (server->phase == SERVER_HANDING_OVER) {
        if (node_drained(node) || waited_us > STOP_US)
            close_to_clients(server);
    } else if (server->phase == SERVER_CLOSING) {
        if (!clients_drained(server->daemon.clients) &&
            waited_us < (server->restart.begun ? RESTART_CLIENTS_US : STOP_CLIENTS_US))
            return;
        server->phase = SERVER_STOPPING;
        node_stop(node);
    } else if (node_stopped(node)) {
        server->loop.done = true;
    } else if (waited_us > STOP_US) {
        log_line(LOG_LEVEL_WARNING, "gave up waiting for a clean stop; the journal has the data");
        server->loop.done = true;
    }
}

static void on_signal(evutil_socket_t descriptor, short what, void *context)
{
    (void)what;
    struct server *server = context;
    struct signalfd_siginfo signal;
    if (read(descriptor, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGHUP)
        reload_run(server);
    else if (server->daemon.stopping && !server->restart.begun && signal.ssi_signo == SIGINT)
        server->loop.done = true;
    else
        daemon_stop(&server->daemon);
}

/* ---- Running ---- */

static void log_notices(const struct options *options)
{
    for (size_t i = 0; i < options->notices.count; i++)
        log_text(LOG_LEVEL_WARNING, options->notices.items[i]);
    const struct text_list *ignored = &options->ignored;
    struct buffer names = {0};
    for (size_t i = 0; i < ignored->count; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", ignored->items[i]);
    if (names.size)
        log_line(LOG_LEVEL_INFO, "these options only tune memcached, and have no effect: %s",
                 (char *)names.bytes);
    buffer_free(&names);
}

static void start_serving(struct deferred *deferred)
{
    struct server *server = CONTAINER_OF(deferred, struct server, start_serving);
    const struct options *options = server->daemon.options;
    if (server->phase != SERVER_STARTING)
        return;
    server->phase = SERVER_SERVING;
    clients_accept(server->daemon.clients, server->listeners.clients,
                   server->listeners.client_count);
    log_notices(options);
    if (options->data_dir && !options_given(options, "data-dir"))
        log_line(LOG_LEVEL_INFO, "the data directory is %s", data_dir_path(server->host.dir));
    process_ready(&server->process, &server->listeners.ports);
    log_line(LOG_LEVEL_INFO, PACKAGE_STRING " serves clients at %s",
             options->unix_socket ? options->unix_socket : options->advertise_client);
    if (server->inherited->present)
        restart_resume(server->inherited, server->daemon.clients);
}

/*
 * Clients wait in the kernel's queue while the node gets ready by itself, so that the first is not
 * met with an error. A node that depends on others takes them at once, and says so.
 */
static bool may_serve(struct server *server)
{
    struct node_metrics now;
    node_metrics(server->turns.node, &now);
    if (!now.joined)
        return server->daemon.options->join.count != 0;
    return now.ready || now.members > 1 || ++server->unready_ticks > UNREADY_TICKS_MAX;
}

static void supervise(struct deferred *deferred)
{
    struct server *server = CONTAINER_OF(deferred, struct server, supervise);
    const struct ring *ring = node_ring(server->turns.node);
    clients_tick(server->daemon.clients);
    monitor_tick(server->daemon.monitor);
    if (server->daemon.stopping) {
        advance_stop(server);
    } else if (ring_has_left(ring)) {
        log_line(LOG_LEVEL_INFO, "this node has left the ring");
        server->daemon.left = true;
        daemon_stop(&server->daemon);
    } else if (server->phase == SERVER_SERVING) {
        discovery_tick(server->discovery, ring);
    } else if (may_serve(server)) {
        loop_after_turn(&server->loop, &server->start_serving);
    }
}

static void on_tick(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct server *server = context;
    loop_in_turn(&server->loop, &server->supervise);
    server->loop.wants_turn = true;
}

static void open_front(struct server *server)
{
    const struct options *options = server->daemon.options;
    struct front_config config = {
        .origins = {.rules = options->origin_rules,
                    .rule_count = options->origin_rule_count,
                    .ca = options->origin_ca,
                    .timeout_s = (uint32_t)options->origin_timeout_s,
                    .ttl_s = (uint32_t)options->origin_ttl_s,
                    .value_max_bytes = server->host.config.value_max_bytes,
                    .fetches_max = (unsigned)options->origin_fetches,
                    .router = options->router},
        .old_servers = (const char *const *)options->migrate_from.items,
        .old_server_count = options->migrate_from.count,
        .old_access = &server->credentials.old_pool,
        .old_timeout_ms = (uint32_t)options->migrate_timeout_ms,
    };
    server->daemon.front = front_open(&config, &server->loop, &server->turns, &server->budget);
}

static void open_clients(struct server *server)
{
    const struct options *options = server->daemon.options;
    server->clients_config = (struct clients_config){
        .proto = {.value_max_bytes = server->host.config.value_max_bytes,
                  .dialect = (uint8_t)options->protocol,
                  .login = options->auth_file != NULL},
        .turns = &server->turns,
        .budget = &server->budget,
        .front = server->daemon.front,
        .workers = (unsigned)options->threads,
        .evictions = &server->daemon.evictions,
        .tls = server->credentials.client_tls,
        .logins = server->credentials.logins,
        .grants = server->credentials.grants,
        .detail = &server->detail,
        .administer = administer,
        .context = server,
    };
    server->stats = (struct stats){.daemon = &server->daemon,
                                   .tls = server->credentials.client_tls,
                                   .detail = &server->detail};
    reload_configure_clients(server);
    server->daemon.clients = clients_open(&server->clients_config, &server->loop);
}

static bool open_operator_interfaces(struct server *server)
{
    struct daemon *daemon = &server->daemon;
    if (daemon->options->data_dir) {
        server->control = control_open(daemon);
        if (!server->control)
            return false;
    }
    if (daemon->options->http_listen)
        server->status_page = status_page_open(daemon, &server->listeners.http);
    return true;
}

static void run_loop(struct server *server)
{
    struct loop *loop = &server->loop;
    server->supervise.run = supervise;
    server->start_serving.run = start_serving;
    server->discovery = discovery_open(loop, &server->turns);
    server->tick = loop_every(loop, NODE_TICK_MS, on_tick, server);
    server->signals =
        event_new(loop->base, server->process.signals, EV_READ | EV_PERSIST, on_signal, server);
    CHECK(server->signals && event_add(server->signals, NULL) == 0);
    loop_run(loop);
    clients_halt(server->daemon.clients);
    if (server->restart.begun)
        restart_collect(&server->restart, server->daemon.clients);
    deferred_cancel(&server->supervise);
    deferred_cancel(&server->start_serving);
    event_free(server->signals);
    event_free(server->tick);
    discovery_close(server->discovery);
}

static bool serve(struct server *server)
{
    struct daemon *daemon = &server->daemon;
    if (!allocator_start())
        return log_failure("cannot start a thread: out of memory or over the limit on processes");
    CHECK(evthread_use_pthreads() == 0);
    turns_init(&server->turns);
    key_detail_init(&server->detail, *daemon->options->detail_delimiter,
                    options_given(daemon->options, "prefix-delimiter"));
    budget_init(&server->budget, daemon->options->item_max_bytes);
    loop_init(&server->loop, &server->turns.hooks);
    daemon->stop = loop_event(&server->loop, on_stop, server);
    daemon->restart = ask_to_restart;
    daemon->base = server->loop.base;
    daemon->turns = &server->turns;
    daemon->budget = &server->budget;
    daemon->started = instant_now();
    daemon->monitor = monitor_open(daemon);
    daemon->memory_bytes = daemon->options->memory_mb << 20;

    inheritance_unlock(server->inherited);
    bool ok = host_open(&server->host, daemon, &server->loop, server->credentials.peer_tls,
                        &server->listeners.peers) &&
              open_operator_interfaces(server);
    if (ok) {
        open_front(server);
        open_clients(server);
        run_loop(server);
    }

    host_close(&server->host);
    front_close(daemon->front);
    status_page_close(server->status_page);
    control_close(server->control);
    if (daemon->clients)
        clients_close(daemon->clients);
    /* Last, so that a successor cannot have its control socket removed by this process. */
    if (server->host.dir)
        data_dir_close(server->host.dir);
    monitor_close(daemon->monitor);
    event_free(daemon->stop);
    loop_destroy(&server->loop);
    budget_destroy(&server->budget);
    prefix_table_free(server->prefixes);
    key_detail_destroy(&server->detail);
    turns_destroy(&server->turns);
    if (ok && !server->restart.begun)
        log_line(LOG_LEVEL_INFO, "stopped");
    return ok;
}

/* All that --check-config shares with a start. Returns an exit status. */
static int prepare(struct server *server, struct options *options)
{
    if ((server->inherited->present && !restart_admits(server->inherited, options)) ||
        !process_check(options) || !credentials_open(&server->credentials, options))
        return EXIT_HOPELESS;
    if (!listeners_open(&server->listeners, options, server->inherited) ||
        !data_place_prepare(options))
        return EXIT_FAILURE;
    return host_check(options);
}

int daemon_run(struct options *options, struct inheritance *inherited)
{
    struct server server = {.daemon.options = options, .options = options, .inherited = inherited};
    restart_open(&server.restart, inherited, begin_restart);
    umask(077);
    log_set_verbosity((unsigned)options->verbosity);
    int status = prepare(&server, options);
    if (status == EXIT_SUCCESS && inherited->trial) {
        trial_pass();
    } else if (status == EXIT_SUCCESS && options->check_config) {
        log_notices(options);
        puts("The configuration is valid.");
    } else if (status == EXIT_SUCCESS &&
               !(process_start(&server.process, options) && serve(&server))) {
        status = EXIT_FAILURE;
    }
    bool restarts = server.restart.begun;
    process_end(&server.process, restarts);
    listeners_close(&server.listeners, restarts);
    credentials_close(&server.credentials);
    if (restarts) {
        restart_execute(&server.restart, options->argv);
        status = EXIT_FAILURE;
    }
    restart_close(&server.restart);
    return status;
}

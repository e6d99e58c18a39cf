#include "admin/stats.h"

#include <stdio.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "admin/metrics_page.h"
#include "admin/prefix_readings.h"
#include "base/check.h"
#include "client/clients.h"
#include "log/log.h"
#include "net/acceptor.h"
#include "proto/admin.h"

#define SLAB_PAGE_BYTES (1u << 20)

/* One moment's figures, and where they go. */
struct stats_snapshot {
    const struct stats *stats;
    const struct options *options;
    const struct client_access *access;
    struct proto_writer *writer;
    const struct proto_context *context;
    char prefix[3 * KEY_MAX_BYTES + 2]; /* of every name */
    struct instant now;
    uint64_t memory_bytes, evictions;
    struct metric_readings readings;
    unsigned partitions, replicas; /* 0 until the node has joined */
};

static void put_text(void *context, const char *name, const char *value)
{
    const struct stats_snapshot *report = context;
    char full[sizeof report->prefix + 96];
    snprintf(full, sizeof full, "%s%s", report->prefix, name);
    admin_reply_stat(report->writer, report->context, full, value);
}

static void put(struct stats_snapshot *report, const char *name, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    put_text(report, name, text);
}

static void put_yes_no(struct stats_snapshot *report, const char *name, bool value)
{
    put_text(report, name, value ? "yes" : "no");
}

static void put_duration(struct stats_snapshot *report, const char *name, struct timeval value)
{
    char text[48];
    snprintf(text, sizeof text, "%ld.%06ld", (long)value.tv_sec, (long)value.tv_usec);
    put_text(report, name, text);
}

static uint64_t seconds_since(const struct stats_snapshot *report, uint64_t steady_us)
{
    return (report->now.steady_us - MIN(steady_us, report->now.steady_us)) / SECOND_US;
}

/* With the lock. */
static void gather(struct stats_snapshot *report, const struct daemon *daemon)
{
    report->now = instant_now();
    report->memory_bytes = daemon->memory_bytes;
    readings_take(&report->readings, daemon);
    if (report->readings.node.joined) {
        report->partitions = ring_identity(node_ring(daemon->turns->node))->partitions;
        report->replicas = ring_replicas(node_ring(daemon->turns->node));
    }
    report->evictions = report->readings.store.evictions;
}

#define PUT_CLIENTS(name, kind, help) put(report, #name, report->readings.clients.name);
#define PUT_NODE(name, kind, help) put(report, #name, report->readings.node.name);
#define PUT_RING(name, kind, help) put(report, #name, report->readings.ring.name);
#define PUT_STORE(name, kind, help) put(report, #name, report->readings.store.name);
#define PUT_FRONT(name, kind, help) put(report, #name, report->readings.front.name);
#define PUT_PROCESS(name, kind, help) put(report, #name, report->readings.process.name);
#define PUT_ADMISSION(name, kind, help) put(report, #name, report->readings.admission.name);

static void put_general(struct stats_snapshot *report)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    put(report, "pid", (uint64_t)getpid());
    put(report, "uptime", seconds_since(report, report->stats->daemon->started.steady_us));
    put(report, "time", report->now.wall_us / SECOND_US);
    put_text(report, "version", PROTO_VERSION);
    put_text(report, "ringcached_version", PACKAGE_VERSION);
    put_text(report, "libevent", event_get_version());
    put(report, "pointer_size", 8 * sizeof(void *));
    put_duration(report, "rusage_user", usage.ru_utime);
    put_duration(report, "rusage_system", usage.ru_stime);
    put(report, "max_connections", report->stats->connection_limit);
    put(report, "connection_structures", report->readings.clients.curr_connections);
    put(report, "accepting_conns", !acceptor_resting());
    put(report, "time_in_listen_disabled_us",
        report->readings.clients.listen_disabled_num * ACCEPT_PAUSE_MS * MILLISECOND_US);
    put(report, "threads", report->options->threads);
    put(report, "limit_maxbytes", report->memory_bytes);
    CLIENT_METRICS(PUT_CLIENTS)
    put(report, "hash_bytes", report->readings.store.index_bytes);
    put(report, "bytes", report->readings.store.bytes);
    put(report, "curr_items", report->readings.store.curr_items);
    put(report, "evictions", report->evictions);
    put(report, "reclaimed", report->readings.node.expired_items);
    if (report->stats->tls)
        put(report, "time_since_server_cert_refresh",
            seconds_since(report, client_tls_loaded_us(report->stats->tls)));
}

static void put_settings(struct stats_snapshot *report)
{
    static const char *const protocols[] = {
        [PROTO_AUTO] = "auto-negotiate", [PROTO_TEXT] = "ascii", [PROTO_BINARY] = "binary"};
    const struct options *options = report->options;
    put(report, "maxbytes", report->memory_bytes);
    put(report, "verbosity", log_verbosity());
    put_text(report, "evictions", options_evict(options) ? "on" : "off");
    put_text(report, "binding_protocol", protocols[options->protocol]);
    put_yes_no(report, "detail_enabled", report->stats->detail->enabled);
    put_yes_no(report, "cas_enabled", true);
    put_yes_no(report, "lru_crawler", false);
    put_yes_no(report, "auth_enabled_ascii", options->auth_file);
    put_yes_no(report, "flush_enabled", !options->flush_disabled);
    put_yes_no(report, "dump_enabled", !options->dump_disabled);
    struct options in_force = *options;
    if (report->replicas) {
        in_force.replicas = report->replicas;
        in_force.partitions = report->partitions;
    }
    options_visit(&in_force, put_text, report);
}

/* Tools expect slab classes. All items are shown as one, whose chunk is the average item. */
static void put_slabs(struct stats_snapshot *report)
{
    const struct client_metrics *clients = &report->readings.clients;
    uint64_t items = report->readings.store.curr_items;
    uint64_t bytes = report->readings.process.data_bytes;
    if (items) {
        uint64_t chunk_bytes = MAX(1, howmany(bytes, items));
        snprintf(report->prefix, sizeof report->prefix, "%d:", ADMIN_SLAB_CLASS);
        put(report, "chunk_size", chunk_bytes);
        put(report, "chunks_per_page", MAX(1, SLAB_PAGE_BYTES / chunk_bytes));
        put(report, "total_pages", howmany(bytes, SLAB_PAGE_BYTES));
        put(report, "total_chunks", items);
        put(report, "used_chunks", items);
        put(report, "free_chunks", 0);
        put(report, "free_chunks_end", 0);
        put(report, "get_hits", clients->get_hits);
        put(report, "cmd_set", clients->cmd_set);
        put(report, "delete_hits", clients->delete_hits);
        put(report, "incr_hits", clients->incr_hits);
        put(report, "decr_hits", clients->decr_hits);
        put(report, "cas_hits", clients->cas_hits);
        put(report, "cas_badval", clients->cas_badval);
        put(report, "touch_hits", clients->touch_hits);
        report->prefix[0] = '\0';
    }
    put(report, "active_slabs", items != 0);
    put(report, "total_malloced", report->readings.store.bytes);
}

static void put_items(struct stats_snapshot *report)
{
    if (!report->readings.store.curr_items)
        return;
    snprintf(report->prefix, sizeof report->prefix, "items:%d:", ADMIN_SLAB_CLASS);
    put(report, "number", report->readings.store.curr_items);
    put(report, "mem_requested", report->readings.store.bytes);
    put(report, "evicted", report->evictions);
    put(report, "outofmemory", report->readings.clients.store_no_memory);
    put(report, "reclaimed", report->readings.node.expired_items);
    /* Tools demand these two, which describe a least-recently-used list; there is none. */
    put(report, "age", 0);
    put(report, "evicted_time", 0);
}

static void put_sizes(struct stats_snapshot *report)
{
    put_text(report, "sizes_status", "disabled");
}

static void put_address(struct stats_snapshot *report, const char *name, const char *address)
{
    const char *scheme = *address == '[' ? "tcp6" : "tcp";
    if (report->options->unix_socket) {
        scheme = "unix";
        address = report->options->unix_socket;
    }
    char text[ADDRESS_TEXT_BYTES + 8];
    snprintf(text, sizeof text, "%s:%s", scheme, address);
    put_text(report, name, text);
}

static void put_connection(void *context, const struct connection_view *view)
{
    struct stats_snapshot *report = context;
    snprintf(report->prefix, sizeof report->prefix, "%d:", view->descriptor);
    put_address(report, "addr", view->remote);
    put_address(report, "listen_addr", view->local);
    put_text(report, "state", view->state);
    put(report, "secs_since_last_cmd", seconds_since(report, view->active_us));
    put(report, "secs_since_connect", seconds_since(report, view->opened_us));
    if (view->user)
        put_text(report, "user", view->user);
#define PUT_CONNECTION(name, kind, help) put(report, #name, view->name);
    CONNECTION_COUNTERS(PUT_CONNECTION)
}

static void put_conns(struct stats_snapshot *report)
{
    clients_visit(report->stats->daemon->clients, put_connection, report);
}

static void put_ring(struct stats_snapshot *report)
{
    NODE_METRICS(PUT_NODE)
    RING_METRICS(PUT_RING)
    STORE_METRICS(PUT_STORE)
    FRONT_METRICS(PUT_FRONT)
    PROCESS_METRICS(PUT_PROCESS)
}

static void put_admission(struct stats_snapshot *report)
{
    ADMISSION_METRICS(PUT_ADMISSION)
}

/* A name must stay one word, so what would end it is spelt as in a URI. */
static void name_after_rule(struct stats_snapshot *report, const struct policy_rule *rule)
{
    char *next = report->prefix;
    for (size_t i = 0; i < rule->prefix_size; i++) {
        uint8_t byte = rule->prefix[i];
        next +=
            snprintf(next, 4, byte <= ' ' || byte == '%' || byte == 0x7f ? "%%%02X" : "%c", byte);
    }
    snprintf(next, 2, ":");
}

static void put_prefixes(struct stats_snapshot *report)
{
    const struct daemon *daemon = report->stats->daemon;
    for (size_t i = 0; i < report->options->rule_count; i++) {
        const struct policy_rule *rule = &report->options->rules[i];
        if (access_to_prefix(report->access, rule->prefix, rule->prefix_size) == ACCESS_NONE)
            continue;
        struct prefix_readings readings;
        turns_share(daemon->turns);
        prefix_readings_take(&readings, daemon, i);
        turns_unshare(daemon->turns);
        name_after_rule(report, rule);
#define PUT_PREFIX(name, kind, help) put(report, #name, readings.name);
        PREFIX_METRICS(PUT_PREFIX)
    }
}

static const struct stats_group {
    const char *name;
    void (*put)(struct stats_snapshot *report);
} groups[] = {
    {"", put_general},    {"settings", put_settings},   {"slabs", put_slabs},
    {"items", put_items}, {"sizes", put_sizes},         {"conns", put_conns},
    {"ring", put_ring},   {"admission", put_admission}, {"prefixes", put_prefixes},
};

static const struct stats_group *group_named(struct proto_span name)
{
    for (const struct stats_group *group = groups; group < groups + COUNT_OF(groups); group++)
        if (span_equals(name, group->name))
            return group;
    return NULL;
}

void stats_reply(const struct stats *stats, struct proto_span name,
                 const struct client_access *access, struct proto_writer *writer,
                 const struct proto_context *context)
{
    const struct stats_group *group = group_named(name);
    if (!group) {
        admin_reply_no_group(writer, context);
        return;
    }
    struct stats_snapshot report = {.stats = stats,
                                    .options = stats->daemon->options,
                                    .access = access,
                                    .writer = writer,
                                    .context = context};
    turns_share(stats->daemon->turns);
    gather(&report, stats->daemon);
    report.evictions -= stats->evictions_at_reset;
#define SINCE_RESET(name, kind, help) \
    report.readings.clients.name -= (kind) == METRIC_COUNTER ? stats->clients_at_reset.name : 0;
    CLIENT_METRICS(SINCE_RESET)
    turns_unshare(stats->daemon->turns);
    group->put(&report);
    admin_reply_done(writer, context);
}

void stats_reset(struct stats *stats)
{
    struct stats_snapshot report = {0};
    turns_begin(stats->daemon->turns);
    gather(&report, stats->daemon);
    stats->clients_at_reset = report.readings.clients;
    stats->evictions_at_reset = report.evictions;
    turns_end(stats->daemon->turns);
    key_detail_clear(stats->detail);
}

#include "admin/metrics_page.h"

#include <stdio.h>
#include <sys/param.h>

#include "admin/monitor.h"
#include "base/check.h"
#include "log/log_queue.h"
#include "net/stream.h"

#define PREFIX "ringcached_"
/* Histograms are shown with one bucket for each power of two, from 16 us to 17 s. */
#define FIRST_SHOWN_BUCKET 15
#define LAST_SHOWN_BUCKET 175
#define BUCKETS_PER_DOUBLING 8

#define ROW(group, part, name, kind, help) \
    {#name, help, group, kind, offsetof(struct metric_readings, part.name)},
#define NODE_ROW(...) ROW("Replication", node, __VA_ARGS__)
#define RING_ROW(...) ROW("Members and links", ring, __VA_ARGS__)
#define STORE_ROW(...) ROW("Storage", store, __VA_ARGS__)
#define ADMISSION_ROW(...) ROW("Admission control", admission, __VA_ARGS__)
#define CLIENT_ROW(...) ROW("Clients", clients, __VA_ARGS__)
#define FRONT_ROW(...) ROW("Origins and the old pool", front, __VA_ARGS__)
#define PROCESS_ROW(...) ROW("The process", process, __VA_ARGS__)

const struct metric metrics[] = {NODE_METRICS(NODE_ROW) RING_METRICS(RING_ROW)
                                     STORE_METRICS(STORE_ROW) ADMISSION_METRICS(ADMISSION_ROW)
                                         CLIENT_METRICS(CLIENT_ROW) FRONT_METRICS(FRONT_ROW)
                                             PROCESS_METRICS(PROCESS_ROW)};
const size_t metric_count = COUNT_OF(metrics);

static const struct metrics_latency {
    const char *name, *help;
    size_t offset;
} latencies[] = {
    {PREFIX "read_duration_seconds", "Reads of one key, from arrival to answer",
     offsetof(struct latency_readings, clients.reads)},
    {PREFIX "write_duration_seconds", "Writes, from arrival to answer",
     offsetof(struct latency_readings, clients.writes)},
    {PREFIX "disk_read_duration_seconds", "Reads of an item that was not in RAM",
     offsetof(struct latency_readings, store.disk_read)},
    {PREFIX "queue_wait_duration_seconds", "The part of those spent waiting for a storage thread",
     offsetof(struct latency_readings, store.queue_wait)},
    {PREFIX "sync_duration_seconds", "Syncs of the journal",
     offsetof(struct latency_readings, store.sync)},
};

/* The store's own count of these is not what their names mean to operators and their tools. */
static void translate_store(struct metric_readings *readings, bool memory_only)
{
    struct store_metrics *store = &readings->store;
    store->evictions += readings->node.evicted_items;
    /* Tools take `bytes` over `limit_maxbytes` for how full the RAM is. */
    readings->process.data_bytes = store->bytes;
    if (!memory_only)
        store->bytes = MIN(store->bytes, MIN(store->ram_bytes, store->ram_limit_bytes));
    readings->process.memory_full = store->disk_full && memory_only;
    store->disk_full &= !memory_only;
}

void readings_take(struct metric_readings *readings, const struct daemon *daemon)
{
    const struct node *node = daemon->turns->node;
    *readings = (struct metric_readings){.process = {.log_lines_dropped = log_queue_dropped(),
                                                     .peer_key_updates = stream_key_updates()}};
    node_metrics(node, &readings->node);
    ring_metrics(node_ring(node), &readings->ring);
    admission_metrics(node_admission(node), &readings->admission);
    clients_metrics(daemon->clients, &readings->clients);
    front_metrics(daemon->front, &readings->front);
    if (daemon->store)
        store_metrics(daemon->store, &readings->store);
    translate_store(readings, daemon->options->memory_only);
    readings->process.unhealthy = monitor_health(daemon->monitor) == HEALTH_UNHEALTHY;
    readings->process.settling = monitor_health(daemon->monitor) == HEALTH_SETTLING;
}

void latency_readings_take(struct latency_readings *readings, const struct daemon *daemon)
{
    *readings = (struct latency_readings){0};
    clients_latencies(daemon->clients, &readings->clients);
    if (daemon->store)
        readings->store = *store_latencies(daemon->store);
}

uint64_t metric_value(const struct metric *metric, const struct metric_readings *readings)
{
    return *(const uint64_t *)(const void *)((const char *)readings + metric->offset);
}

/* A metric as Prometheus wants it: in seconds, and ending in _total if it is a counter. */
struct prometheus_metric {
    char name[96];
    const char *type;
    bool from_us;
};

static struct prometheus_metric expose(const struct metric *metric)
{
    bool counter = metric->kind == METRIC_COUNTER;
    const char *suffix = strrchr(metric->name, '_');
    struct prometheus_metric exposed = {.type = counter ? "counter" : "gauge",
                                        .from_us = suffix && strcmp(suffix, "_us") == 0};
    size_t stem = exposed.from_us ? (size_t)(suffix - metric->name) : strlen(metric->name);
    snprintf(exposed.name, sizeof exposed.name, PREFIX "%.*s%s%s", (int)stem, metric->name,
             exposed.from_us ? "_seconds" : "", counter ? "_total" : "");
    return exposed;
}

static double seconds(uint64_t duration_us)
{
    return (double)duration_us / SECOND_US;
}

static void write_heading(struct buffer *out, const char *name, const char *help, const char *type)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_histogram(struct buffer *out, const char *name, const struct histogram *histogram)
{
    uint64_t below = 0;
    for (unsigned i = 0; i <= LAST_SHOWN_BUCKET; i++) {
        below += histogram->buckets[i];
        if (i >= FIRST_SHOWN_BUCKET && (i + 1) % BUCKETS_PER_DOUBLING == 0)
            buffer_printf(out, "%s_bucket{le=\"%.6f\"} %" PRIu64 "\n", name,
                          seconds(histogram_bucket_limit_us(i) + 1), below);
    }
    buffer_printf(out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n%s_sum %.6f\n%s_count %" PRIu64 "\n",
                  name, histogram->count, name, seconds(histogram->sum_us), name, histogram->count);
}

void metrics_write_page(struct buffer *out, const struct metric_readings *readings,
                        const struct latency_readings *latency_readings)
{
    write_heading(out, PREFIX "build_info", "Always 1; the label is the version", "gauge");
    buffer_printf(out, PREFIX "build_info{version=\"" PACKAGE_VERSION "\"} 1\n");
    for (size_t i = 0; i < metric_count; i++) {
        struct prometheus_metric exposed = expose(&metrics[i]);
        uint64_t value = metric_value(&metrics[i], readings);
        write_heading(out, exposed.name, metrics[i].help, exposed.type);
        if (exposed.from_us)
            buffer_printf(out, "%s %.6f\n", exposed.name, seconds(value));
        else
            buffer_printf(out, "%s %" PRIu64 "\n", exposed.name, value);
    }
    for (size_t i = 0; i < COUNT_OF(latencies); i++) {
        write_heading(out, latencies[i].name, latencies[i].help, "histogram");
        write_histogram(out, latencies[i].name,
                        (const void *)((const char *)latency_readings + latencies[i].offset));
    }
}

#define BY_PREFIX "prefix_"
#define PREFIX_ROW(name_, kind_, help_) \
    {.name = BY_PREFIX #name_, .help = (help_), .kind = (kind_)},

static const struct metric prefix_metrics[] = {PREFIX_METRICS(PREFIX_ROW)};

/* `text` is UTF-8 without control characters. */
static void write_label(struct buffer *out, const char *text)
{
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            buffer_put_u8(out, '\\');
        buffer_put_u8(out, (uint8_t)*text);
    }
}

void metrics_write_prefixes(struct buffer *out, const json_t *prefixes)
{
    for (size_t i = 0; i < COUNT_OF(prefix_metrics) && json_array_size(prefixes); i++) {
        const struct metric *metric = &prefix_metrics[i];
        struct prometheus_metric exposed = expose(metric);
        write_heading(out, exposed.name, metric->help, exposed.type);
        size_t index;
        const json_t *figures;
        json_array_foreach (prefixes, index, figures) {
            buffer_printf(out, "%s{prefix=\"", exposed.name);
            write_label(out, json_string_value(json_object_get(figures, "prefix")));
            const json_t *value = json_object_get(figures, metric->name + strlen(BY_PREFIX));
            buffer_printf(out, "\"} %" JSON_INTEGER_FORMAT "\n", json_integer_value(value));
        }
    }
}

static void write_manual_row(struct buffer *out, const struct metric *metric)
{
    struct prometheus_metric exposed = expose(metric);
    buffer_printf(out, "| `%s` | %s | %s |\n", exposed.name, exposed.type, metric->help);
}

void metrics_write_manual(struct buffer *out)
{
    buffer_printf(
        out, "# Metrics\n\n"
             "<!-- Made from the metric lists in the source by `make metrics-manual`. -->\n\n"
             "A node shows these at `/metrics` on its `--http-listen` address, under the names in\n"
             "the first column. `stats` and `ringctl status --json` leave out `" PREFIX "` and\n"
             "`_total`, and give durations in microseconds, as `_us` for `_seconds`; only\n"
             "`window_seconds` is the same in both. Counters start from 0 with the process. Each\n"
             "node reports its own figures. `" PREFIX "build_info` has the version as a label.\n");
    const char *group = "";
    for (size_t i = 0; i < metric_count; i++) {
        if (strcmp(group, metrics[i].group) != 0)
            buffer_printf(out, "\n## %s\n\n| Name | Type | Meaning |\n|---|---|---|\n",
                          metrics[i].group);
        group = metrics[i].group;
        write_manual_row(out, &metrics[i]);
    }
    buffer_printf(out, "\n## By prefix\n\nFor each `--policy`, with its `prefix` as a label. A key "
                       "counts under its longest prefix only.\n\n"
                       "| Name | Type | Meaning |\n|---|---|---|\n");
    for (size_t i = 0; i < COUNT_OF(prefix_metrics); i++)
        write_manual_row(out, &prefix_metrics[i]);
    buffer_printf(out, "\n## Latency\n\nHistograms, at `/metrics` only, with a bucket for each "
                       "power of two from 16 µs to 17 s.\n\n| Name | Meaning |\n|---|---|\n");
    for (size_t i = 0; i < COUNT_OF(latencies); i++)
        buffer_printf(out, "| `%s` | %s |\n", latencies[i].name, latencies[i].help);
}

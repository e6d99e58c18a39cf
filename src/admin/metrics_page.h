/* All modules' metrics as one table, and its Prometheus page and manual. */
#ifndef ADMIN_METRICS_PAGE_H
#define ADMIN_METRICS_PAGE_H

#include "admin/daemon_state.h"
#include "admin/prefix_readings.h"
#include "core/shared/admission.h"
#include "front/front.h"
#include "ring/members.h"
#include "store/store.h"

#define PROCESS_METRICS(X)                                                                       \
    X(unhealthy, METRIC_GAUGE, "1 while this node finds the ring unhealthy")                     \
    X(settling, METRIC_GAUGE, "1 while it finds it settling: a join, a restart, a catch-up")     \
    X(data_bytes, METRIC_GAUGE, "Bytes of the keys and values that it keeps, in RAM or on disk") \
    X(memory_full, METRIC_GAUGE,                                                                 \
      "1 while, with --memory-only, it takes no writes for want of RAM")                         \
    X(log_lines_dropped, METRIC_COUNTER,                                                         \
      "Log lines lost because standard error did not take them")                                 \
    X(peer_key_updates, METRIC_COUNTER, "Times that a peer link changed the TLS key it sends with")

struct process_metrics {
    PROCESS_METRICS(METRIC_FIELD)
};

/* One moment's values. Those of a store are 0 while the node has none. */
struct metric_readings {
    struct node_metrics node;
    struct ring_metrics ring;
    struct store_metrics store;
    struct admission_metrics admission;
    struct client_metrics clients;
    struct front_metrics front;
    struct process_metrics process;
};

struct latency_readings {
    struct client_latencies clients;
    struct store_latencies store;
};

struct metric {
    const char *name, *help;
    const char *group; /* its heading in the manual */
    enum metric_kind kind;
    size_t offset; /* in struct metric_readings */
};

extern const struct metric metrics[];
extern const size_t metric_count;

/* With the lock, shared or not. */
void readings_take(struct metric_readings *readings, const struct daemon *daemon);
/* Inside a turn. */
void latency_readings_take(struct latency_readings *readings, const struct daemon *daemon);
uint64_t metric_value(const struct metric *metric, const struct metric_readings *readings);

/* In Prometheus's text format. */
void metrics_write_page(struct buffer *out, const struct metric_readings *readings,
                        const struct latency_readings *latency_readings);
/* The rest of that page, from prefix_readings_report. */
void metrics_write_prefixes(struct buffer *out, const json_t *prefixes);
/* doc/metrics.md. */
void metrics_write_manual(struct buffer *out);

#endif

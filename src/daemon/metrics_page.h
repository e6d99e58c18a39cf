/* All modules' metrics as one table, and its Prometheus page and manual. */
#ifndef DAEMON_METRICS_PAGE_H
#define DAEMON_METRICS_PAGE_H

#include "daemon/daemon.h"
#include "ring/members.h"

/* One moment's values. Those of a store are 0 while the node has none. */
struct readings {
    struct node_metrics node;
    struct ring_metrics ring;
    struct store_metrics store;
    struct admission_metrics admission;
    struct client_metrics clients;
};

struct latency_readings {
    struct client_latencies clients;
    struct store_latencies store;
};

struct metric {
    const char *name, *help;
    const char *group; /* its heading in the manual */
    enum metric_kind kind;
    size_t offset; /* in struct readings */
};

extern const struct metric metrics[];
extern const size_t metric_count;

/* With the lock, shared or not. */
void readings_take(struct readings *readings, const struct daemon *daemon);
/* Inside a turn. */
void latency_readings_take(struct latency_readings *readings, const struct daemon *daemon);
uint64_t metric_value(const struct metric *metric, const struct readings *readings);

/* In Prometheus's text format. */
void metrics_write_page(struct buffer *out, const struct readings *readings,
                        const struct latency_readings *latency_readings);
/* doc/metrics.md. */
void metrics_write_manual(struct buffer *out);

#endif

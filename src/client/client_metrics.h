/* What the client side counts. Names that memcached also has keep its meaning. */
#ifndef CLIENT_CLIENT_METRICS_H
#define CLIENT_CLIENT_METRICS_H

#include <stddef.h>

#include "base/budget.h"
#include "base/histogram.h"
#include "base/metric.h"
#include "proto/proto.h"

#define WORKER_COUNTERS(X)                                                                      \
    X(total_connections, METRIC_COUNTER, "Client connections accepted")                         \
    X(rejected_connections, METRIC_COUNTER, "Connections refused because of --conn-limit")      \
    X(total_items, METRIC_COUNTER, "Items stored through this node")                            \
    X(idle_kicks, METRIC_COUNTER, "Connections closed for being idle or stalled")               \
    X(budget_kicks, METRIC_COUNTER, "Connections closed for stalling while others waited")      \
    X(bytes_read, METRIC_COUNTER, "Bytes received from clients")                                \
    X(bytes_written, METRIC_COUNTER, "Bytes sent to clients")                                   \
    X(conn_yields, METRIC_COUNTER, "Times that a connection's input waited for its replies")    \
    X(repeated_reads, METRIC_COUNTER,                                                           \
      "Reads run again because there was no room for their values")                             \
    X(access_denied, METRIC_COUNTER, "Commands, or keys of a multi-get, that no grant allowed") \
    X(ssl_handshake_errors, METRIC_COUNTER, "Client TLS handshakes that failed")

#define CLIENT_METRICS(X)                                                                         \
    X(curr_connections, METRIC_GAUGE, "Open client connections")                                  \
    X(listen_disabled_num, METRIC_COUNTER, "Times that accepting paused for want of descriptors") \
    X(detail_left_out, METRIC_COUNTER, "Commands for whose prefix stats detail had no room")      \
    BUDGET_METRICS(X)                                                                             \
    WORKER_COUNTERS(X)                                                                            \
    PROTO_COUNTERS(X)

struct client_metrics {
    CLIENT_METRICS(METRIC_FIELD)
};

/* Of each key, from arrival to answer, since the start. */
struct client_latencies {
    struct histogram reads;
    struct histogram writes;
};

struct clients;

/* Since the start: `stats reset` does not lower these. Safe on any thread. */
void clients_metrics(const struct clients *clients, struct client_metrics *metrics);
/* Inside a turn. */
void clients_latencies(const struct clients *clients, struct client_latencies *latencies);

#define KEY_SAMPLE_ONE_IN 128 /* on average */
#define KEY_SAMPLES_KEPT 1024 /* by each worker */

/* Inside a turn: the keys of the latest sampled commands, each with its steady time. */
void clients_sampled_keys(const struct clients *clients,
                          void (*visit)(void *context, const uint8_t *key, size_t size,
                                        uint64_t steady_us),
                          void *context);

#endif

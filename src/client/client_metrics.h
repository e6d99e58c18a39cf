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
    X(slow_requests, METRIC_COUNTER, "Commands that took --slow-request or longer")             \
    X(log_watcher_sent, METRIC_COUNTER, "Lines given to watchers")                              \
    X(log_watcher_skipped, METRIC_COUNTER, "Lines that watchers were too slow for")             \
    X(ssl_handshake_errors, METRIC_COUNTER, "Client TLS handshakes that failed")

#define CLIENT_METRICS(X)                                                                         \
    X(curr_connections, METRIC_GAUGE, "Open client connections")                                  \
    X(listen_disabled_num, METRIC_COUNTER, "Times that accepting paused for want of descriptors") \
    X(log_watchers, METRIC_GAUGE, "Connections that have sent watch")                             \
    X(detail_left_out, METRIC_COUNTER, "Commands for whose prefix stats detail had no room")      \
    BUDGET_METRICS(X)                                                                             \
    WORKER_COUNTERS(X)                                                                            \
    PROTO_COUNTERS(X)

/* Of one connection, in `stats conns`. Each key of a multi-get is a request. */
#define CONNECTION_COUNTERS(X) \
    X(requests, , ) X(errors, , ) X(slow_requests, , ) X(bytes_read, , ) X(bytes_written, , )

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

#endif

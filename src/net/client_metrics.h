/* What the client side counts. Names that memcached also has keep its meaning. */
#ifndef NET_CLIENT_METRICS_H
#define NET_CLIENT_METRICS_H

#include <stddef.h>

#include "base/histogram.h"
#include "base/metric.h"

#define CLIENT_METRICS(X)                                                                          \
    X(curr_connections, METRIC_GAUGE, "Open client connections")                                   \
    X(total_connections, METRIC_COUNTER, "Client connections accepted")                            \
    X(rejected_connections, METRIC_COUNTER, "Connections refused because of --conn-limit")         \
    X(listen_disabled_num, METRIC_COUNTER, "Times that accepting paused for want of descriptors")  \
    X(cmd_get, METRIC_COUNTER, "Keys asked for")                                                   \
    X(cmd_set, METRIC_COUNTER, "Storage commands")                                                 \
    X(cmd_flush, METRIC_COUNTER, "flush_all commands")                                             \
    X(cmd_touch, METRIC_COUNTER, "Keys touched")                                                   \
    X(get_hits, METRIC_COUNTER, "Keys asked for and found")                                        \
    X(get_misses, METRIC_COUNTER, "Keys asked for and absent")                                     \
    X(delete_misses, METRIC_COUNTER, "Deletes of an absent key")                                   \
    X(delete_hits, METRIC_COUNTER, "Deletes that removed an item")                                 \
    X(incr_misses, METRIC_COUNTER, "Increments of an absent key")                                  \
    X(incr_hits, METRIC_COUNTER, "Increments that took effect")                                    \
    X(decr_misses, METRIC_COUNTER, "Decrements of an absent key")                                  \
    X(decr_hits, METRIC_COUNTER, "Decrements that took effect")                                    \
    X(cas_misses, METRIC_COUNTER, "Compare-and-swaps of an absent key")                            \
    X(cas_hits, METRIC_COUNTER, "Compare-and-swaps that took effect")                              \
    X(cas_badval, METRIC_COUNTER, "Compare-and-swaps whose token was out of date")                 \
    X(touch_hits, METRIC_COUNTER, "Touches of a present key")                                      \
    X(touch_misses, METRIC_COUNTER, "Touches of an absent key")                                    \
    X(total_items, METRIC_COUNTER, "Items stored through this node")                               \
    X(store_too_large, METRIC_COUNTER, "Values refused as larger than --max-item-size")            \
    X(store_no_memory, METRIC_COUNTER, "Values refused for want of space")                         \
    X(auth_cmds, METRIC_COUNTER, "Login attempts")                                                 \
    X(auth_errors, METRIC_COUNTER, "Logins refused")                                               \
    X(idle_kicks, METRIC_COUNTER, "Connections closed for being idle or stalled")                  \
    X(bytes_read, METRIC_COUNTER, "Bytes received from clients")                                   \
    X(bytes_written, METRIC_COUNTER, "Bytes sent to clients")                                      \
    X(conn_yields, METRIC_COUNTER, "Times that a connection had to wait for its replies to leave") \
    X(ssl_handshake_errors, METRIC_COUNTER, "Client TLS handshakes that failed")

struct client_metrics {
    CLIENT_METRICS(METRIC_FIELD)
};

/* Of each key, from arrival to answer, since the start. */
struct client_latencies {
    struct histogram reads;
    struct histogram writes;
};

struct clients;

/* Since the start: `stats reset` does not lower these. Needs no lock. */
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

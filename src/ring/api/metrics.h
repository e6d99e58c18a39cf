/* What the ring counts. */
#ifndef RING_API_METRICS_H
#define RING_API_METRICS_H

#include "base/metric.h"

#define RING_METRICS(X)                                                                      \
    X(ring_version, METRIC_GAUGE, "Changes of members and addresses that this node knows")   \
    X(routers, METRIC_GAUGE, "Routers linked to this node")                                  \
    X(clock_skew_us, METRIC_GAUGE, "Distance of this node's wall clock from the median")     \
    X(clock_skew_max_us, METRIC_GAUGE, "Greatest such distance among the members")           \
    X(peer_links, METRIC_GAUGE, "Links in use to members and routers")                       \
    X(peer_backlog_bytes, METRIC_GAUGE, "Bytes waiting to be sent on those links")           \
    X(peer_links_relayed, METRIC_GAUGE, "Links in use that run through a third member")      \
    X(peer_bytes_sent, METRIC_COUNTER, "Bytes sent to peers, before TLS")                    \
    X(peer_bytes_received, METRIC_COUNTER, "Bytes received from peers, after TLS")           \
    X(gossip_bytes, METRIC_COUNTER, "Bytes sent to spread changes of the members")           \
    X(heartbeat_bytes, METRIC_COUNTER, "Bytes of pings and pongs sent")                      \
    X(peer_suspicions, METRIC_COUNTER, "Times that a linked peer stopped answering")         \
    X(links_broken, METRIC_COUNTER, "Links that were in use and closed")                     \
    X(links_overflowed, METRIC_COUNTER, "Links closed because their backlog grew too large") \
    X(links_refused, METRIC_COUNTER,                                                         \
      "Links refused: a removed or cloned node, another ring or another protocol version")

struct ring_metrics {
    RING_METRICS(METRIC_FIELD)
};

#endif

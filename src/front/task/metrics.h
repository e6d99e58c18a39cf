#ifndef FRONT_TASK_METRICS_H
#define FRONT_TASK_METRICS_H

#include "base/metric.h"

#define FRONT_METRICS(X)                                                                      \
    X(origin_fetches, METRIC_COUNTER, "Requests that this node made to an origin")            \
    X(origin_not_modified, METRIC_COUNTER, "Those that confirmed a stale page")               \
    X(origin_failures, METRIC_COUNTER, "Those that failed")                                   \
    X(origin_fetches_running, METRIC_GAUGE, "Requests to an origin that are under way")       \
    X(origin_stale_hits, METRIC_COUNTER, "Reads answered with a stale page")                  \
    X(origin_errors, METRIC_COUNTER, "Reads answered with an error on an origin's account")   \
    X(old_servers, METRIC_GAUGE, "Servers in --migrate-from")                                 \
    X(old_servers_down, METRIC_GAUGE, "Those that do not answer this node")                   \
    X(old_servers_owed, METRIC_GAUGE, "Those that have still to get writes that they missed") \
    X(old_pool_lookups, METRIC_COUNTER, "Keys that this node looked up in the old pool")      \
    X(old_pool_hits, METRIC_COUNTER, "Those that it found there")                             \
    X(old_pool_conflicts, METRIC_COUNTER, "Those on which the old servers disagreed")         \
    X(old_pool_writes, METRIC_COUNTER, "Values and deletes that it sent to an old server")    \
    X(old_pool_unfit, METRIC_COUNTER,                                                         \
      "Items that could not pass to or from the old pool, for their size or their key")

struct front_metrics {
    FRONT_METRICS(METRIC_FIELD)
};

#endif

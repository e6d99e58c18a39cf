/* This node's figures for the prefix of each --policy. Every call needs the lock, shared or not. */
#ifndef ADMIN_PREFIX_READINGS_H
#define ADMIN_PREFIX_READINGS_H

#include <jansson.h>

#include "admin/daemon_state.h"
#include "client/prefix_figures.h"

#define PREFIX_STORED_METRICS(X)                         \
    X(items, METRIC_GAUGE, "Items that this node keeps") \
    X(bytes, METRIC_GAUGE, "Their keys and values")      \
    X(evictions, METRIC_COUNTER, "Items that this node has evicted")

#define PREFIX_METRICS(X) PREFIX_STORED_METRICS(X) PREFIX_COUNTERS(X)

struct prefix_readings {
    PREFIX_METRICS(METRIC_FIELD)
};

/* For that index of the options' `rules`. */
void prefix_readings_take(struct prefix_readings *readings, const struct daemon *daemon,
                          size_t rule);
/* An array with an object for each: its `prefix`, as control_text gives it, and its figures. */
json_t *prefix_readings_report(const struct daemon *daemon);

#endif

/* What this node's clients do with the keys of each --policy. A key has the longest prefix only. */
#ifndef CLIENT_PREFIX_FIGURES_H
#define CLIENT_PREFIX_FIGURES_H

#include <stddef.h>

#include "base/metric.h"

#define PREFIX_COUNTERS(X)                                                          \
    X(requests, METRIC_COUNTER, "Commands, counting each key of a multi-get")       \
    X(hits, METRIC_COUNTER, "Keys asked for and found")                             \
    X(misses, METRIC_COUNTER, "Keys asked for and not found")                       \
    X(writes, METRIC_COUNTER, "Stores, deletes, counts and touches that succeeded") \
    X(errors, METRIC_COUNTER, "Commands that ended in an error, or that a grant denied")

struct prefix_counts {
    PREFIX_COUNTERS(METRIC_FIELD)
};

struct clients;

/* Since the start, for that index of the config's `prefixes`. Safe on any thread. */
void clients_prefix_counts(const struct clients *clients, size_t index,
                           struct prefix_counts *counts);

#endif

/* Tells in the log what happens to the partitions, summed over all, once a second at most. */
#ifndef CORE_NODE_EVENTS_H
#define CORE_NODE_EVENTS_H

#include "core/shared/context.h"

#define EVENT_KINDS 9

/* For each kind: its counter when it was last logged, and when it may be again. */
struct event_log {
    struct {
        uint64_t total, next_us;
    } logged[EVENT_KINDS];
};

void events_log(const struct node *node, struct event_log *log, const struct node_metrics *metrics);

#endif

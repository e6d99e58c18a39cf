/* Tells in the log what happens to the partitions, summed over all. */
#ifndef CORE_NODE_EVENTS_H
#define CORE_NODE_EVENTS_H

#include "core/shared/context.h"

#define EVENT_KINDS 9

struct event_log {
    /* For each kind: its counter when it was last logged, and when it may be again. */
    struct {
        uint64_t total, next_us;
    } logged[EVENT_KINDS];
    unsigned members_up;
    uint64_t leaderless_since_us; /* since a member went down; 0 if every partition has a primary */
    uint64_t most_behind, behind_since_us;
    uint64_t ticked_us;
};

/* Tells of each kind once a second at most. */
void events_log(const struct node *node, struct event_log *log, const struct node_metrics *metrics);
/* Tells of handovers and elections now, as what is logged next follows from them. */
void events_flush(const struct node *node, struct event_log *log);
/* Whenever a member may have gone down or come up. */
void events_review_members(const struct node *node, struct event_log *log);
void events_tick(const struct node *node, struct event_log *log);

#endif

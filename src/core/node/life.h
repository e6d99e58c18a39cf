/* What node.c and turn.c keep for themselves: the timers of the node's turns, and its stop. */
#ifndef CORE_NODE_LIFE_H
#define CORE_NODE_LIFE_H

#include "core/background/maintenance.h"
#include "core/node/events.h"

struct node_life {
    uint64_t joined_turn;
    uint64_t tick_at_us, report_at_us;
    uint64_t stopping_since_us;
    uint64_t handed_over_us; /* when it last had a partition to hand over */
    bool drained;
    struct histogram reads; /* for admission control */
    struct event_log events;
    struct maintenance maintenance;
};

#endif

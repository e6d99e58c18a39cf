/*
 * The inside of a placement. A partition has `replicas` slots, and slot number
 * partition * replicas + column is held by a node or by UNASSIGNED. One slot of each is the head
 * of its preference list.
 */
#ifndef RING_PLACEMENT_BALANCE_H
#define RING_PLACEMENT_BALANCE_H

#include <stdbool.h>
#include <stdint.h>

#include "ring/placement/candidates.h"

#define UNASSIGNED 0
#define SLOT_UNIT (1 << 13) /* shares count these to a slot: more than there can be nodes */

struct placement_node {
    uint64_t id; /* 0 for UNASSIGNED and for an unused entry */
    uint32_t zone;
    uint32_t weight;
    int64_t share;
    uint32_t *slots;
    uint32_t count, capacity;
    uint32_t heads;

    /* For searches. */
    uint32_t visited, from, via;
    bool tried;
    struct candidates candidates; /* among `slots`; empty outside balance_all */
};

struct placement_slot {
    uint32_t node;
    uint32_t position; /* in its node's list */
    uint32_t moved;    /* the change in which it last did */
};

/* A partition has at most `most` owners in a zone, and that many in at most `full` zones. */
struct zone_rule {
    uint32_t most, full;
    bool rigid; /* every zone has a fixed number of slots in every partition */
};

struct placement {
    uint32_t partitions, replicas;
    uint32_t node_count;
    uint32_t width; /* owners of a partition: the lesser of `replicas` and `nodes` */
    struct placement_slot *slots;
    uint8_t *head_columns;
    struct placement_node *nodes;
    uint32_t *queue;
    uint32_t entry_count; /* of `nodes`: UNASSIGNED and unused entries too */
    uint64_t *zones;
    uint32_t zone_count;
    struct zone_rule rule;
    uint32_t change, search;
    uint64_t random;
};

void balance_move(struct placement *placement, uint32_t slot, uint32_t node);
/* Empties the slots that break the zone rule. */
void balance_enforce_rule(struct placement *placement);
/* Empties slots until no partition has more than `width` owners. */
void balance_shed(struct placement *placement);
/* Brings every node within one slot, and one head, of its share. */
void balance_all(struct placement *placement);

#endif

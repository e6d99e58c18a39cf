/*
 * The inside of a placement. A partition has `replicas` seats, and seat number
 * partition * replicas + column is held by a node or by NOBODY. One seat of each is the lead.
 */
#ifndef RING_SEATING_H
#define RING_SEATING_H

#include <stdbool.h>
#include <stdint.h>

#define NOBODY 0
#define SEAT_UNIT (1 << 13) /* shares count these to a seat: more than there can be nodes */

struct holder {
    uint64_t id; /* 0 for NOBODY and for an unused entry */
    uint32_t zone;
    uint32_t weight;
    int64_t share;
    uint32_t *seats;
    uint32_t count, capacity;
    uint32_t leads;

    /* For searches. */
    uint32_t visited, from, via;
    bool tried;
};

struct seat {
    uint32_t holder;
    uint32_t position; /* in its holder's list */
    uint32_t moved;    /* the change in which it last did */
};

/* A partition has at most `most` owners in a zone, and that many in at most `full` zones. */
struct zone_rule {
    uint32_t most, full;
    bool rigid; /* every zone has a fixed number of seats in every partition */
};

struct placement {
    uint32_t partitions, replicas;
    uint32_t nodes;
    uint32_t width; /* owners of a partition: the lesser of `replicas` and `nodes` */
    struct seat *seats;
    uint8_t *lead_columns;
    struct holder *holders;
    uint32_t *queue;
    uint32_t holder_count;
    uint64_t *zones;
    uint32_t zone_count;
    struct zone_rule rule;
    uint32_t change, search;
    uint64_t random;
};

void seating_move(struct placement *placement, uint32_t seat, uint32_t holder);
/* Empties the seats that break the zone rule. */
void seating_enforce_rule(struct placement *placement);
/* Brings every holder within one seat, and one lead, of its share. */
void seating_balance(struct placement *placement);

#endif

/* Where a partition's requests go. Every node has this, owner or not. Only route.c writes it. */
#ifndef CORE_REPLICA_ROUTE_STATE_H
#define CORE_REPLICA_ROUTE_STATE_H

#include <stdalign.h>

#include "base/cache.h"
#include "core/protocol/state_record.h"

struct route {
    struct contact *primary; /* NULL if none is known */
    uint32_t epoch;          /* of the last primary that was heard; 0 if none was since the start */
    uint8_t own_slot;        /* in `known` */
    struct state_record known; /* the last committed one that a primary announced */
    alignas(CACHE_LINE_BYTES) struct contact *listed[STATE_SLOTS]; /* of `known` */
    uint64_t leaderless_since_us;
    uint64_t records; /* how many new state records it has been told of */
};

#endif

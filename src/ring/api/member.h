/* The states of a member, and the answers to a request to change them. */
#ifndef RING_API_MEMBER_H
#define RING_API_MEMBER_H

#include <stdbool.h>
#include <stdint.h>

#include "ring/api/limits.h"

enum member_state {
    MEMBER_ACTIVE,
    MEMBER_LEAVING, /* still linked, and handing its partitions and hints over */
    MEMBER_LEFT,
    MEMBER_REMOVED,
};

/* "active", "leaving", "left" or "removed". */
const char *member_state_name(enum member_state state);

/* Part of the peer protocol. */
enum ring_verdict {
    RING_ACCEPTED,
    RING_NOT_MEMBER, /* this node has not joined, is a router, or has left */
    RING_UNKNOWN_NODE,
    RING_AMBIGUOUS_NODE,
    RING_NODE_IS_SELF,
    RING_NODE_IS_UP,
    RING_NODE_IS_GONE,
    RING_BELOW_REPLICAS, /* `force` overrides this one */
    RING_LAST_MEMBER,
    RING_POLLING, /* the other members are being asked: call again */
    RING_NODE_IS_CUT_OFF,
    RING_NO_MAJORITY,
    RING_NODE_IS_NEEDED,
    RING_ANOTHER_IS_DOWN, /* `force` overrides this one too */
    RING_REPLICAS_OUT_OF_RANGE,
    RING_IN_MINORITY,
    RING_MEMBER_IS_DOWN, /* and this one */
    RING_VERDICT_COUNT,
};

/* One sentence that says why, and what to do instead. */
const char *ring_verdict_text(enum ring_verdict verdict);

/* A running node that this one keeps refusing, or is refused by. */
struct ring_conflict {
    uint64_t id;
    bool of_this_ring; /* one of the two has removed the other, or its side */
    char address[RING_NAME_MAX_BYTES + 1];
};

#endif

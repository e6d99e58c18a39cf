/* What this folder has learned of one member in this run. */
#ifndef RING_MEMBERSHIP_OBSERVATIONS_H
#define RING_MEMBERSHIP_OBSERVATIONS_H

#include "ring/api/member.h"

/* The other members' answers about a node that is to be taken out. */
struct member_poll {
    uint64_t number, until_us;
    uint64_t voters; /* the sum of their ids */
    unsigned awaited;
    unsigned sound; /* answers that count towards a majority */
    bool seen_up, needed;
};

struct member_observations {
    bool listed; /* `logged_state` is set */
    enum member_state logged_state;
    uint64_t refused_us; /* when it last said that this node is no member */
    struct member_poll poll;
};

#endif

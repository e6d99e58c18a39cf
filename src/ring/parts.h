/* A ring is its parts. Only the files of this folder see all of them; each sees those below it. */
#ifndef RING_PARTS_H
#define RING_PARTS_H

#include "ring/membership/gossip.h"
#include "ring/membership/poll.h"
#include "ring/membership/rejoin.h"

struct ring {
    struct ring_local local;
    struct ring_clock clock;
    struct links links;
    struct update_queue queue;
    struct refusals refusals;
    struct polls polls;
    struct handshake handshake;
    struct membership membership;
    struct old_peers old_peers;
    struct founding founding;
    struct rejoin rejoin;
    struct gossip gossip;
    uint64_t timers_due_us;
};

#endif

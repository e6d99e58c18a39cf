/*
 * A node that knows one ring and finds another at its seeds. If its ring was only ever itself, or
 * it is a router whose ring is gone, it gives way to theirs. A member of a real ring never does.
 */
#ifndef RING_MEMBERSHIP_REJOIN_H
#define RING_MEMBERSHIP_REJOIN_H

#include "ring/membership/founding.h"

struct rejoin {
    struct ring_local *local;
    struct links *links;
    struct founding *founding;
    uint64_t linked_us; /* when it last had an active link */
    bool superseded;
};

/*
 * Of a restored node that has not joined: does so once it has listened for old peers. True if it
 * has given its ring up instead, and must start over.
 */
bool rejoin_resume(struct rejoin *rejoin);
/* Notices that the seeds are of another ring. */
void rejoin_tick(struct rejoin *rejoin);

#endif

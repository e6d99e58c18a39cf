/*
 * Every heartbeat carries the digest and version of its sender's view. A node that sees another
 * digest, of a version not below its own, sends its buckets' digests and gets the updates of those
 * that differ. It pulls from one peer at a time, and not while it has updates to save.
 */
#ifndef RING_MEMBERSHIP_GOSSIP_H
#define RING_MEMBERSHIP_GOSSIP_H

#include "ring/membership/founding.h"

struct gossip {
    struct ring_local *local;
    struct links *links;
    struct update_queue *queue;
    struct refusals *refusals;
    struct founding *founding;
    const struct link *pulling; /* its answer is awaited */
    uint64_t pulled_us;
};

/* Pulls from the peer with the newest view, if any has something new. */
void gossip_review(struct gossip *gossip);
/* No answer will come by this link. */
void gossip_forget(struct gossip *gossip, const struct link *link);
/* These return false if the frame is malformed. */
bool gossip_on_pull(struct gossip *gossip, struct link *link, struct reader *in);
bool gossip_on_updates(struct gossip *gossip, struct link *link, struct reader *in);

#endif

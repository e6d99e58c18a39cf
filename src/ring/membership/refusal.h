/*
 * Who is kept out, and what a node does when it is kept out itself.
 *
 * Members that write a majority off go on as a ring of their own under the old ring's id. If the
 * others were only cut off, there are two histories. They are kept apart: each side refuses the
 * other's links and updates, and no member stops on the word of a minority.
 */
#ifndef RING_MEMBERSHIP_REFUSAL_H
#define RING_MEMBERSHIP_REFUSAL_H

#include "ring/link/link.h"

struct refusals {
    struct ring_local *local;
    struct links *links;
    struct ring_conflict conflict;
    uint64_t conflict_since_us, conflict_met_us;
};

/* As ring_conflict. */
const struct ring_conflict *refusal_conflict(const struct refusals *refusals);

/* These two may close the link when they return false. `unseen` are well-formed updates from it. */
bool refusal_admits(struct refusals *refusals, struct link *link);
bool refusal_admits_updates(struct refusals *refusals, struct link *link, struct reader unseen);
/* Before `unseen` come into force. */
void refusal_review_routers(struct refusals *refusals, struct reader unseen);
void refusal_send(struct refusals *refusals, struct link *link, enum refusal refusal);

/* False if the frame is malformed. */
bool refusal_on_refuse(struct refusals *refusals, struct link *link, struct reader *in);
void refusal_stop_as_clone(struct refusals *refusals, const struct link *link);
/* The active members that have saved that this node has left or was removed, and have said so. */
unsigned refusal_count(const struct refusals *refusals);

#endif

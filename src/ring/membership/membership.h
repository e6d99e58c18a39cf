/* Acts on the view when it has changed, and keeps this node's own entry in it up to date. */
#ifndef RING_MEMBERSHIP_MEMBERSHIP_H
#define RING_MEMBERSHIP_MEMBERSHIP_H

#include "ring/membership/handshake.h"
#include "ring/membership/updates.h"

struct membership {
    struct ring_local *local;
    struct links *links;
    struct update_queue *queue;
    struct handshake *handshake;
    bool others_evict;       /* every other member asks for eviction */
    bool applied;            /* since the timers last ran, which makes them due */
    bool left_at_start;      /* the saved record says that this node has left */
    uint64_t empty_since_us; /* leaving, with no partition and no hint; 0 if not */
    uint64_t reconcile_due_us;
};

/* All of the view has been saved. The first call joins the ring. */
void membership_apply(struct membership *membership);
void membership_tick(struct membership *membership);
/* Empties the view. No link may be active, or stand for a dial of a member. */
void membership_forget(struct membership *membership);

#endif

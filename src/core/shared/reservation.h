/*
 * Room for huge values: those that are larger than a whole share of the budget. Besides what its
 * clients hold, a node has room for one, which writes and reads from disk take in turn.
 *
 *   primary                              each owner, the primary included
 *     |-- ASK ---------------------------->|  waits until the last huge value has left RAM
 *     |<------------------------- GRANT ---|
 *     |   accepts the value, and sends it ahead
 *     |                                    |  stages it: see store_stage
 *     |<------------------------ STAGED ---|
 *     |-- WRITE, END --------------------->|
 *
 * A rewrite reserves likewise, and then pushes its value. A repair's copy reserves at its two ends.
 *
 * No deadlock: a primary reserves for one write at a time, at the owners by rising id, and before
 * that write takes any share. Safety does not rest on any of this, so either side goes on without
 * a peer that is down. It writes its own state, and each contact's `reservation`.
 */
#ifndef CORE_SHARED_RESERVATION_H
#define CORE_SHARED_RESERVATION_H

#include "core/shared/delivery.h"

/* A write, by its coordinator and its tag there. */
struct reserver {
    const struct contact *coordinator;
    uint64_t tag;
    bool background;
};

/* Of a rewrite or a copy, whose tag is one of `node->serial`. */
static inline struct reserver reserver_in_background(const struct node *node, uint64_t tag)
{
    return (struct reserver){&node->self, tag, true};
}

void reservations_open(struct node *node);
void reservations_close(struct node *node);
void reservation_disconnect(struct node *node, struct contact *contact);
bool reservation_on_message(struct node *node, const struct delivery *delivery);
/* Hands the node's room on. Before flow_run, which could fill the gap between two served values. */
void reservations_run(struct node *node);
/* Whether the room is free and somebody waits for it, or a spare is being cleared. */
bool reservations_due(const struct node *node);

/* ---- The primary's. Where the first two are false, a need is set as in flow.h. ---- */

/*
 * Whether the owners have reserved room for the write. `size` is of the value that it carries, and
 * `spare_size`, unless 0, of the one that each owner will make of that and the old one.
 */
bool reservation_make(struct node *node, struct reserver write, uint32_t size, uint32_t spare_size,
                      struct contact *const *owners, size_t count);
/* Whether the owner has staged the value, or is not waited for. */
bool reservation_staged(struct node *node, const struct contact *owner);
/* From its first reservation_make that has found no other write before it. */
bool reservation_is_for(const struct node *node, struct reserver write);
/* Does nothing unless the reservation is for that write. */
void reservation_end(struct node *node, struct reserver write);

/* ---- An owner's ---- */

/*
 * A blob for that value, or NULL. It was cleared over many turns before the GRANT, as faulting its
 * pages in can take ten times as long as the copy, and long enough for peers to take over.
 */
struct blob *reservation_spare(const struct node *node);
/* A value has come ahead of its row. If it is the one that has the room, it is staged. */
void reservation_take_value(struct node *node, const struct contact *from, struct blob *value);
/* The same for a copy, each time that it is delivered. True, with a need set, until it is staged.
 */
bool reservation_stages_copy(struct node *node, const struct contact *from, struct blob *value);

#endif

/* A primary's beginning and end, and the loss of its followers. primary.h has the states. */
#ifndef CORE_PRIMARY_LIFECYCLE_H
#define CORE_PRIMARY_LIFECYCLE_H

#include "core/primary/primary.h"
#include "core/shared/delivery.h"

struct election_result {
    uint32_t epoch;
    unsigned electors;     /* slots */
    uint64_t commit_at_us; /* leases of earlier epochs have run out by then */
    bool filled;           /* a majority that has lost nothing is among the electors */
};

/* `state` is the latest among the electors, and becomes the epoch's first record. */
void primary_begin(struct node *node, struct partition *partition, const struct state_record *state,
                   const struct election_result *result);
/* The elector in `slot` has the same rows as this node. */
void primary_note_reconciled(struct primary *primary, unsigned slot);
/* Takes no more commands, and steps down in favour of `successor` once all are answered. */
void primary_retire(struct primary *primary, uint64_t successor);
/* Stops streaming to a follower. Without one of its electors, an epoch cannot be reconciled. */
void primary_detach(struct primary *primary, unsigned slot);
/* Frees the primary and tells no other node. */
void primary_close(struct primary *primary);
/* Ends the partition's primary, if it has one, and names no successor. */
void primary_step_down(struct partition *partition);
/* The same, but names the successor that it was retiring for. Returns that, or 0. */
uint64_t primary_hand_over(struct partition *partition);
bool primary_on_reject(struct node *node, const struct delivery *delivery);

#endif

/*
 * Updates on their way into the view: unsaved, saving, in force. A node acts on none and passes
 * none on before it has saved it, so a crash cannot make it take back what others have seen.
 */
#ifndef RING_MEMBERSHIP_UPDATES_H
#define RING_MEMBERSHIP_UPDATES_H

#include "ring/time/clock.h"

struct update_queue {
    struct ring_local *local;
    const struct ring_clock *clock;
    struct buffer unsaved, saving;
    bool own_change;     /* some of them were made here */
    unsigned departures; /* and take this many members out */
    uint64_t last_order;
};

static inline bool updates_pending(const struct update_queue *queue)
{
    return queue->unsaved.size || queue->saving.size;
}

void updates_propose(struct update_queue *queue, enum change_kind kind, uint64_t subject,
                     uint64_t other);
void updates_propose_replicas(struct update_queue *queue, unsigned replicas);
/* Each of these proposes only what the view has wrong about this node. */
void updates_propose_info(struct update_queue *queue);
void updates_propose_adjustment(struct update_queue *queue);

/*
 * Moves `unsaved` to `saving`, which must be empty, and has the host save the record with them. A
 * router saves nothing: its caller goes straight on to updates_saved.
 */
void updates_save(struct update_queue *queue);
/* Merges `saving` into the view, which has then to be applied. */
void updates_saved(struct update_queue *queue);
void updates_free(struct update_queue *queue);

#endif

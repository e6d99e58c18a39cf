#include "core/primary/handover.h"

#include "core/primary/lifecycle.h"
#include "core/primary/operation.h"
#include "core/primary/owners.h"
#include "core/primary/replication.h"
#include "core/protocol/stream_messages.h"
#include "core/replica/disk_watch.h"
#include "ring/ring.h"

/* A follower must have been attached this long to be handed the partition. */
#define HANDOVER_AFTER_US (150 * MILLISECOND_US)
/* And have had room this long: one that is at its limit is full again with the next write. */
#define ROOM_KEPT_US (3 * SECOND_US)
/* Stamps left in the epoch when the primary has itself elected again. */
#define STAMP_RESERVE (UINT64_C(1) << 30)
/* Bounds on the rank of a successor. One that is unfit ranks below all that are not. */
#define ANY_FIT (REPLICAS_MAX + 1)
#define ANY (2 * ANY_FIT)

/* The best of the followers in `slots` that could take over, if it ranks above `bound`. */
static unsigned best_successor(const struct primary *primary, unsigned slots, unsigned bound)
{
    unsigned best = NO_SLOT;
    FOR_EACH_BIT (slot, slots & primary->remote & primary_up(primary)) {
        const struct contact *contact = primary->followers[slot].contact;
        unsigned rank = partition_rank(primary->node, primary->partition, contact->id) +
                        (contact_unfit(contact) ? ANY_FIT : 0);
        if (rank < bound && !contact->stopping && contact->room != ROOM_NONE) {
            best = slot;
            bound = rank;
        }
    }
    return best;
}

uint64_t handover_successor(const struct primary *primary)
{
    unsigned voters = voters_all(state_voters(&primary->partition->replica.accepted));
    unsigned slot = best_successor(primary, voters & primary->up_to_date, ANY_FIT);
    if (slot == NO_SLOT)
        slot = best_successor(primary, voters, ANY);
    return slot == NO_SLOT ? 0 : primary->followers[slot].contact->id;
}

static unsigned rightful_primary(const struct primary *primary)
{
    const struct node *node = primary->node;
    const struct state_record *state = &primary->partition->replica.accepted;
    if (state->phase == PHASE_JOINT && !(state->future & (1u << primary->self)))
        return best_successor(primary, state->future & primary->up_to_date, ANY);
    unsigned rank = partition_rank(node, primary->partition, node->identity.self);
    if (state->phase != PHASE_STABLE || !rank || ring_version(node->ring) < state->ring_version)
        return NO_SLOT;
    return best_successor(primary, primary->up_to_date, rank);
}

void handover_to_rightful(struct primary *primary)
{
    unsigned slot = rightful_primary(primary);
    if (slot == NO_SLOT)
        return;
    const struct follower *follower = &primary->followers[slot];
    uint64_t full_us = follower->contact->full_us;
    uint64_t at_us =
        MAX(follower->attached_us + HANDOVER_AFTER_US, full_us ? full_us + ROOM_KEPT_US : 0);
    if (primary->node->now.steady_us < at_us)
        partition_review_at(primary->node, primary->partition, at_us);
    else if (!operation_any_retried(primary))
        primary_retire(primary, follower->contact->id);
}

bool handover_at_rest(const struct primary *primary)
{
    return primary_serving(primary->partition) && !primary->unreconciled &&
           owners_at_rest(primary) && rightful_primary(primary) == NO_SLOT;
}

/* An epoch is reconciled with all its electors or not at all. */
static bool elector_lost(const struct primary *primary)
{
    if (!primary->unreconciled)
        return false;
    bool replaceable =
        voters_agree(state_voters(&primary->partition->replica.accepted), primary_working(primary));
    return primary->elector_slots & ~(replaceable ? primary_working(primary) : primary_up(primary));
}

/*
 * Overload slows all owners' disks at once, and the first to notice would hand over to another that
 * is no better off. So a majority must first show that it can sync, while this disk is still slow.
 * An idle journal shows that at once, so those that have been slow count only if this one hangs.
 */
static bool others_can_sync(struct primary *primary)
{
    if (!primary->stalled_offset)
        primary->stalled_offset = replication_ask_followers(primary, BARRIER_ACK | BARRIER_SYNC);
    unsigned synced = 0;
    FOR_EACH_BIT (slot, primary->remote & primary_working(primary)) {
        const struct contact *contact = primary->followers[slot].contact;
        if (contact->to.synced >= primary->stalled_offset &&
            (!contact->slow || disk_watch_hung(primary->node)))
            synced |= 1u << slot;
    }
    return voters_agree(state_voters(&primary->partition->replica.accepted), synced);
}

static bool yields(struct primary *primary)
{
    struct node *node = primary->node;
    if (!primary_should_yield(primary)) {
        primary->stalled_offset = 0;
        return false;
    }
    if (node->self.room == ROOM_FULL)
        return true;
    partition_review_at(node, primary->partition, node->now.steady_us + 1);
    if (disk_watch_still_slow(node))
        return others_can_sync(primary);
    primary->stalled_offset = 0;
    return false;
}

void handover_if_needed(struct primary *primary)
{
    struct node *node = primary->node;
    uint64_t successor = node->self.stopping || yields(primary) ? handover_successor(primary) : 0;
    /* Its own sync may never come, so the followers' must commit what it has begun. */
    if (node->self.stalled && !STAILQ_EMPTY(&primary->entries))
        replication_ask_followers(primary, BARRIER_ACK | BARRIER_SYNC);
    if (successor)
        primary_retire(primary, successor);
    else if (elector_lost(primary) ||
             (primary->last_stamp & STAMP_SEQUENCE_MAX) > STAMP_SEQUENCE_MAX - STAMP_RESERVE)
        primary_retire(primary, node->identity.self);
}

#include "quorum/lead.h"

#include <stdlib.h>

#include "quorum/election.h"
#include "quorum/replica.h"
#include "quorum/rollback.h"
#include "quorum/route.h"
#include "repair/compare.h"
#include "repair/evict.h"

void lead_begin(struct node *node, struct partition *partition, const struct state *state,
                const struct victory *victory)
{
    CHECK(!partition->lead && partition->promised == victory->epoch);
    CHECK(victory->electors & (1u << state_slot(state, node->shape.self)));
    rollback_discard(node, partition, state);
    struct lead *lead = partition->lead = must_calloc(1, sizeof *lead);
    lead->node = node;
    lead->partition = partition;
    lead->epoch = victory->epoch;
    lead->previous_epoch = stamp_epoch(state->stamp);
    lead->last_row_stamp = stamp_opening(lead->epoch, partition->index);
    lead->last_stamp = lead->last_row_stamp - 1;
    lead->commit_at_us = victory->commit_at_us;
    lead->self = state_slot(state, node->shape.self);
    lead->elector_slots = victory->electors & ~(1u << lead->self);
    lead->unsettled = victory->electors;
    STAILQ_INIT(&lead->pendings);
    TAILQ_INIT(&lead->waiting);

    partition->voted_for = NULL;
    partition->campaign_at_us = 0;
    node->counters.elections_won++;

    unsigned attach = victory->electors;
    FOR_EACH_BIT (slot, state_listed(state)) {
        struct contact *contact = core_contact(node, state->ids[slot]);
        if (lead->elector_slots & (1u << slot))
            lead->electors[lead->elector_count++] = contact;
        if (contact_up(contact) && contact->room != ROOM_NONE)
            attach |= 1u << slot;
    }
    commit_state(lead, *state, true, attach, (struct answer){0});
    lead_note_settled(lead, lead->self);
}

void lead_note_settled(struct lead *lead, unsigned slot)
{
    lead->unsettled &= ~(1u << slot);
    if (!lead->unsettled) {
        lead->in_step |= 1u << lead->self;
        replica_set_filled(lead->node, lead->partition);
    }
    core_review(lead->node, lead->partition);
}

void lead_detach(struct lead *lead, unsigned slot)
{
    struct follower *follower = &lead->followers[slot];
    compare_abandon(follower);
    follower->contact = NULL;
    lead->remote &= ~(1u << slot);
    lead->in_step &= ~(1u << slot);
    lead->skipped &= ~(1u << slot);
    lead->node->commit_due = true;
    core_review(lead->node, lead->partition);
    if (lead->unsettled && (lead->elector_slots & (1u << slot)))
        lead_retire(lead, lead->node->shape.self);
}

static void stop_serving(struct lead *lead, bool tell)
{
    lead->retiring = true;
    lead->partition->sole = false;
    lead->partition->lease_until_us = 0;
    operation_abandon(lead, tell);
    evict_abandon(lead);
    FOR_EACH_BIT (slot, lead->remote)
        compare_abandon(&lead->followers[slot]);
}

void lead_retire(struct lead *lead, uint64_t successor)
{
    if (lead->retiring)
        return;
    lead->successor = successor;
    stop_serving(lead, true);
    route_lose(lead->node, lead->partition);
}

void lead_close(struct lead *lead)
{
    stop_serving(lead, false);
    commit_abandon(lead, false);
    lead->partition->lead = NULL;
    lead->partition->in_step = false;
    free(lead);
}

void lead_step_down(struct node *node, struct partition *partition)
{
    struct lead *lead = partition->lead;
    if (!lead)
        return;
    uint32_t epoch = lead->epoch;
    uint64_t successor = epoch == partition->promised ? lead->successor : 0;
    if (successor && successor != node->shape.self)
        node->counters.handovers++;
    else
        node->counters.step_downs += lead->established;
    commit_abandon(lead, true);
    stop_serving(lead, true);
    lead_close(lead);
    route_resign(node, partition, epoch, successor);
    core_review(node, partition);
    if (successor)
        election_expect(node, partition, core_contact(node, successor));
}

unsigned lead_slot(const struct lead *lead, const struct contact *contact)
{
    FOR_EACH_BIT (slot, lead->remote)
        if (lead->followers[slot].contact == contact)
            return slot;
    return NO_SLOT;
}

unsigned lead_up(const struct lead *lead)
{
    unsigned up = 1u << lead->self;
    FOR_EACH_BIT (slot, lead->remote)
        up |= (unsigned)lead->followers[slot].contact->peer->up << slot;
    return up;
}

unsigned lead_durably_in_step(const struct lead *lead, uint64_t ordinal)
{
    unsigned mask = 0;
    FOR_EACH_BIT (slot, lead->in_step)
        mask |= (unsigned)(lead->followers[slot].contact->synced >= ordinal) << slot;
    return mask;
}

unsigned lead_working(const struct lead *lead)
{
    unsigned working = lead_up(lead);
    FOR_EACH_BIT (slot, working)
        working &= ~((unsigned)lead->followers[slot].contact->stalled << slot);
    return working;
}

static unsigned full_among(const struct lead *lead, unsigned slots)
{
    unsigned full = 0;
    FOR_EACH_BIT (slot, slots)
        full |= (unsigned)(lead->followers[slot].contact->room == ROOM_FULL) << slot;
    return full;
}

static bool suffice(const struct lead *lead, unsigned slots, unsigned write_quorum)
{
    const struct state *state = &lead->partition->accepted;
    return voters_agree(state_voters(state), slots) &&
           mask_count(slots & state->owners) >=
               quorum_size(write_quorum, mask_count(state->owners));
}

bool lead_should_yield(const struct lead *lead)
{
    if (!contact_unfit(&lead->node->self))
        return false;
    unsigned working = lead_working(lead);
    return suffice(lead, working & ~full_among(lead, working), QUORUM_MAJORITY);
}

enum room lead_room_for(const struct lead *lead, unsigned write_quorum)
{
    enum room own = lead->node->self.room;
    if (own != ROOM_AMPLE)
        return own == ROOM_FULL && !lead_should_yield(lead) ? ROOM_FULL : ROOM_BACKLOGGED;
    unsigned full = 0, behind = 0;
    FOR_EACH_BIT (slot, lead->remote & voters_all(state_voters(&lead->partition->accepted))) {
        const struct contact *contact = lead->followers[slot].contact;
        if (contact->room == ROOM_EVICTING && contact->peer->up && !contact->stalled)
            return ROOM_BACKLOGGED;
        full |= (unsigned)(contact->room == ROOM_FULL && contact->peer->up) << slot;
        behind |= (unsigned)(contact->room > ROOM_FULL) << slot;
    }
    /* Nobody waits for an owner that is not needed. If it is swamped, it detaches and catches up.
     */
    if (!(full | behind) || suffice(lead, lead_up(lead) & ~full & ~behind, write_quorum))
        return ROOM_AMPLE;
    return full && !suffice(lead, lead_up(lead) & ~full, write_quorum) ? ROOM_FULL
                                                                       : ROOM_BACKLOGGED;
}

unsigned lead_spared(const struct lead *lead, unsigned write_quorum)
{
    unsigned full = full_among(lead, lead->remote);
    return full && suffice(lead, lead_up(lead) & ~full, write_quorum) ? full : 0;
}

unsigned lead_resumable(const struct lead *lead)
{
    return lead->skipped & ~full_among(lead, lead->skipped);
}

bool lead_on_reject(struct node *node, const struct delivery *delivery)
{
    uint64_t attached = reader_u64(delivery->in);
    uint32_t promised = reader_u32(delivery->in);
    struct lead *lead = delivery->partition->lead;
    if (delivery->in->failed)
        return false;
    unsigned slot = lead ? lead_slot(lead, delivery->from) : NO_SLOT;
    if (slot == NO_SLOT || lead->followers[slot].attached != attached)
        return true;
    /* A follower that has promised more can be won back only by a new election. */
    if (promised > lead->epoch)
        lead_retire(lead, 0);
    lead_detach(lead, slot);
    core_review(node, delivery->partition);
    return true;
}

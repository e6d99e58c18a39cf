/* The primary's periodic work. At most one state record of its making is in flight at a time. */
#include "quorum/intent.h"
#include "quorum/replica.h"
#include "quorum/rollback.h"
#include "quorum/timekeeping.h"
#include "repair/compare.h"
#include "repair/evict.h"
#include "repair/expire.h"

/* A follower must have been attached this long to be handed the partition. */
#define HANDOVER_AFTER_US (150 * MILLISECOND_US)
/* Stamps left in the epoch when the primary has itself elected again. */
#define STAMP_RESERVE (UINT64_C(1) << 30)

/* Bounds on the rank of a successor. One that is unfit ranks below all that are not. */
#define ANY_FIT (REPLICAS_MAX + 1)
#define ANY (2 * ANY_FIT)

/* Kills every row, and every degraded write born before `born`. */
static void flush_now(struct lead *lead, uint64_t born, struct answer answer)
{
    struct state state = lead->partition->accepted;
    state.flush_at_s = 0;
    state.horizon = lead->last_stamp + 1;
    state.born_floor = MAX(state.born_floor, MAX(born, state.born_ceiling + 1));
    commit_state(lead, state, true, 0, answer);
}

void steward_flush(struct lead *lead, uint32_t at_s, struct answer answer)
{
    rollback_note_lone_write(lead->node, lead->partition);
    struct state state = lead->partition->accepted;
    state.flush_at_s = at_s;
    if (at_s > lead->node->now_s)
        commit_state(lead, state, true, 0, answer);
    else
        flush_now(lead, lead->node->now_born, answer);
}

void steward_flush_if_due(struct lead *lead)
{
    const struct state *state = &lead->partition->accepted;
    if (state_flush_due(state, lead->node->now_s))
        flush_now(lead, timekeeping_born_at(lead->node, state->flush_at_s), (struct answer){0});
}

static unsigned attachable(struct node *node, const struct state *state, unsigned slots)
{
    unsigned mask = 0;
    FOR_EACH_BIT (slot, slots) {
        const struct contact *contact = core_contact(node, state->ids[slot]);
        bool voter = voters_all(state_voters(state)) & (1u << slot);
        mask |= (unsigned)(contact_up(contact) && room_follows(contact->room, voter) &&
                           !contact->stopping)
                << slot;
    }
    return mask;
}

static void propose(struct lead *lead, const struct state *state, bool changes_reads)
{
    unsigned missing = state_listed(state) & ~lead->remote & ~(1u << lead->self);
    commit_state(lead, *state, changes_reads, attachable(lead->node, state, missing),
                 (struct answer){0});
}

/* Points `state` at the placement that the ring wants. False if it points there already. */
static bool plan(const struct lead *lead, struct state *state)
{
    struct node *node = lead->node;
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_preference(node->ring, lead->partition->index, ids, node->shape.replicas);
    if (!count || state->phase == PHASE_JOINT || ring_version(node->ring) < state->ring_version)
        return false;
    state->ring_version = ring_version(node->ring);
    return state_plan(state, ids, count);
}

static bool move(struct lead *lead)
{
    const struct state *accepted = &lead->partition->accepted;
    struct state state = *accepted;
    if (lead->unsettled)
        return false;
    if (plan(lead, &state)) {
        /* Slots that were given up, or given to another, start afresh. */
        FOR_EACH_BIT (slot, (1u << STATE_SLOTS) - 1) {
            if ((state_listed(&state) & state_listed(accepted) & (1u << slot)) &&
                state.ids[slot] == accepted->ids[slot])
                continue;
            if (lead->remote & (1u << slot))
                lead_detach(lead, slot);
            lead->followers[slot] = (struct follower){0};
        }
        propose(lead, &state, false);
        return true;
    }
    /* A newcomer may hold rows from an earlier time as owner, so each must have been compared. */
    unsigned ready = lead->in_step & lead_up(lead);
    if (state.phase == PHASE_LEARNING && !(state.future & ~state.owners & ~ready) &&
        mask_majority(state.future, ready)) {
        state.phase = PHASE_JOINT;
    } else if (state.phase == PHASE_JOINT && (state.future & (1u << lead->self)) &&
               mask_majority(state.future, lead_durably_in_step(lead, lead->state_ordinal))) {
        state_conclude(&state, state.future);
    } else {
        return false;
    }
    if (!state.configuration++)
        state.shared_born = lead->node->now_born;
    propose(lead, &state, true);
    return true;
}

/* A tombstone goes once every owner has it on disk, and no node has a hint that it must beat. */
static void collect_tombstones(struct lead *lead)
{
    struct node *node = lead->node;
    struct partition *partition = lead->partition;
    struct state state = partition->accepted;
    if (!lead->collection.stamp) {
        if (lead->last_row_stamp >= state.tombstones &&
            store_summary(node->store, partition->index)->tombstones) {
            lead->collection.stamp = lead->last_stamp + 1;
            lead->collection.born = lead_born(lead);
            lead->collection.ordinal = lead->last_ordinal;
        }
        return;
    }
    if (state.phase != PHASE_STABLE || ring_hint_floor(node->ring) <= lead->collection.born ||
        (state.owners & ~lead_durably_in_step(lead, lead->collection.ordinal)))
        return;
    state.tombstones = lead->collection.stamp;
    state.born_floor = MAX(state.born_floor, lead->collection.born + 1);
    lead->collection.stamp = 0;
    propose(lead, &state, false);
}

/* The best of the followers in `slots` that could take over, if it ranks above `bound`. */
static unsigned best_successor(const struct lead *lead, unsigned slots, unsigned bound)
{
    unsigned best = NO_SLOT;
    FOR_EACH_BIT (slot, slots & lead->remote & lead_up(lead)) {
        const struct contact *contact = lead->followers[slot].contact;
        unsigned rank = core_rank(lead->node, lead->partition, contact->id) +
                        (contact_unfit(contact) ? ANY_FIT : 0);
        if (rank < bound && !contact->stopping && contact->room != ROOM_NONE) {
            best = slot;
            bound = rank;
        }
    }
    return best;
}

uint64_t steward_stand_in(const struct lead *lead)
{
    unsigned voters = voters_all(state_voters(&lead->partition->accepted));
    unsigned slot = best_successor(lead, voters & lead->in_step, ANY_FIT);
    if (slot == NO_SLOT)
        slot = best_successor(lead, voters, ANY);
    return slot == NO_SLOT ? 0 : lead->followers[slot].contact->id;
}

static unsigned rightful_primary(const struct lead *lead)
{
    const struct node *node = lead->node;
    const struct state *state = &lead->partition->accepted;
    if (state->phase == PHASE_JOINT && !(state->future & (1u << lead->self)))
        return best_successor(lead, state->future & lead->in_step, ANY);
    unsigned rank = core_rank(node, lead->partition, node->shape.self);
    if (state->phase != PHASE_STABLE || !rank || ring_version(node->ring) < state->ring_version)
        return NO_SLOT;
    return best_successor(lead, lead->in_step, rank);
}

static void hand_over(struct lead *lead)
{
    unsigned slot = rightful_primary(lead);
    if (slot == NO_SLOT)
        return;
    uint64_t at_us = lead->followers[slot].attached_us + HANDOVER_AFTER_US;
    if (lead->node->now.steady_us >= at_us)
        lead_retire(lead, lead->followers[slot].contact->id);
    else
        core_review_at(lead->node, lead->partition, at_us);
}

bool steward_at_rest(const struct lead *lead)
{
    struct state state = lead->partition->accepted;
    return lead->established && !lead->retiring && !lead->unsettled &&
           state.phase == PHASE_STABLE && state.changed <= lead->partition->committed &&
           !(lead->remote & ~lead->in_step) && !plan(lead, &state) &&
           !attachable(lead->node, &state, state.owners & ~lead->remote & ~(1u << lead->self)) &&
           rightful_primary(lead) == NO_SLOT;
}

static bool elector_lost(const struct lead *lead)
{
    if (!lead->unsettled)
        return false;
    bool replaceable = voters_agree(state_voters(&lead->partition->accepted), lead_working(lead));
    return lead->elector_slots & ~(replaceable ? lead_working(lead) : lead_up(lead));
}

static void consider_retiring(struct lead *lead)
{
    struct node *node = lead->node;
    uint64_t stand_in = node->self.stopping || lead_should_yield(lead) ? steward_stand_in(lead) : 0;
    if (node->self.stalled && !STAILQ_EMPTY(&lead->pendings))
        commit_ask_followers(lead, MARK_DUE | MARK_SYNC);
    if (stand_in)
        lead_retire(lead, stand_in);
    else if (elector_lost(lead) ||
             (lead->last_stamp & STAMP_SEQUENCE_MAX) > STAMP_SEQUENCE_MAX - STAMP_RESERVE)
        lead_retire(lead, node->shape.self);
}

static void amend_state(struct lead *lead)
{
    const struct state *state = &lead->partition->accepted;
    if (move(lead))
        return;
    bool owner_away = voters_all(state_voters(state)) & ~lead_working(lead);
    if (owner_away != state->syncs || lead_resumable(lead) ||
        attachable(lead->node, state, state_listed(state) & ~lead->remote & ~(1u << lead->self)))
        propose(lead, state, false);
    else
        hand_over(lead);
    if (!lead->retiring && state->stamp <= lead->partition->committed)
        collect_tombstones(lead);
}

void steward_review(struct lead *lead)
{
    struct node *node = lead->node;
    struct partition *partition = lead->partition;
    consider_retiring(lead);
    if (!voters_agree(state_voters(&partition->accepted), lead_up(lead)) ||
        !commit_possible(lead) || node->withdrawn) {
        lead->successor = 0;
        lead_step_down(node, partition);
        return;
    }
    if (lead_of(partition, lead->epoch)) {
        steward_flush_if_due(lead);
        intents_review(lead);
        operation_review(lead);
        if (partition->accepted.stamp <= partition->committed)
            amend_state(lead);
    }
    if (lead_of(partition, lead->epoch)) {
        FOR_EACH_BIT (slot, lead->in_step & lead_up(lead))
            lead->followers[slot].missed = 0;
        compare_review(lead);
        expire_review(lead);
        evict_review(lead);
    }
    if (lead->retiring && STAILQ_EMPTY(&lead->pendings))
        lead_step_down(node, partition);
    else if (lead->retiring || !lead->established || partition->accepted.phase == PHASE_JOINT)
        core_review_at(node, partition, node->now.steady_us + 1);
}

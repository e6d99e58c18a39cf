#include "core/primary/owners.h"

#include "core/primary/lifecycle.h"
#include "core/primary/proposal.h"
#include "core/primary/replication.h"
#include "core/shared/contacts.h"
#include "ring/ring.h"

static unsigned attachable(struct node *node, const struct state_record *state, unsigned slots)
{
    unsigned mask = 0;
    FOR_EACH_BIT (slot, slots) {
        const struct contact *contact = contacts_find(node, state->ids[slot]);
        bool voter = voters_all(state_voters(state)) & (1u << slot);
        mask |= (unsigned)(contact_up(contact) && room_follows(contact->room, voter) &&
                           !contact->stopping)
                << slot;
    }
    return mask;
}

void owners_propose(struct primary *primary, const struct state_record *state, bool changes_reads)
{
    unsigned missing = state_listed(state) & ~primary->remote & ~(1u << primary->self);
    replicate_state(primary, *state, changes_reads, attachable(primary->node, state, missing),
                    (struct primary_reply){0});
}

/* Points `state` at the placement that the ring wants. False if it points there already. */
static bool plan(const struct primary *primary, struct state_record *state)
{
    struct node *node = primary->node;
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_owners(node->ring, primary->partition->index, ids);
    if (!count || state->phase == PHASE_JOINT || ring_version(node->ring) < state->ring_version)
        return false;
    state->ring_version = ring_version(node->ring);
    return state_plan(state, ids, count);
}

bool owners_move(struct primary *primary)
{
    const struct state_record *accepted = &primary->partition->replica.accepted;
    struct state_record state = *accepted;
    if (primary->unreconciled)
        return false;
    if (plan(primary, &state)) {
        /* Slots that were given up, or given to another, start afresh. */
        FOR_EACH_BIT (slot, (1u << STATE_SLOTS) - 1) {
            if ((state_listed(&state) & state_listed(accepted) & (1u << slot)) &&
                state.ids[slot] == accepted->ids[slot])
                continue;
            if (primary->remote & (1u << slot))
                primary_detach(primary, slot);
            primary->followers[slot] = (struct follower){0};
        }
        owners_propose(primary, &state, false);
        return true;
    }
    /* A newcomer may hold rows from an earlier time as owner, so each must have been compared. */
    unsigned ready = primary->up_to_date & primary_up(primary);
    if (state.phase == PHASE_LEARNING && !(state.future & ~state.owners & ~ready) &&
        mask_majority(state.future, ready)) {
        state.phase = PHASE_JOINT;
    } else if (state.phase == PHASE_JOINT && (state.future & (1u << primary->self)) &&
               mask_majority(state.future,
                             primary_durably_up_to_date(primary, primary->state_offset))) {
        state_conclude(&state, state.future);
        state.stale &= ~primary_durably_up_to_date(primary, primary->state_offset);
    } else {
        return false;
    }
    if (!state.configuration++)
        state.shared_born = primary->node->now_born;
    owners_propose(primary, &state, true);
    return true;
}

bool owners_refresh(struct primary *primary)
{
    const struct state_record *state = &primary->partition->replica.accepted;
    bool owner_away = voters_all(state_voters(state)) & ~primary_working(primary);
    unsigned detached = state_listed(state) & ~primary->remote & ~(1u << primary->self);
    if (owner_away == state->syncs && !primary_resumable(primary) &&
        !attachable(primary->node, state, detached))
        return false;
    owners_propose(primary, state, false);
    return true;
}

bool owners_at_rest(const struct primary *primary)
{
    struct state_record state = primary->partition->replica.accepted;
    return state.phase == PHASE_STABLE && state.changed <= primary->partition->replica.committed &&
           !(primary->remote & ~primary->up_to_date) && !plan(primary, &state) &&
           !attachable(primary->node, &state,
                       state.owners & ~primary->remote & ~(1u << primary->self));
}

#include "core/primary/primary.h"

#include "core/shared/flow.h"

#include <stdlib.h>

static const unsigned moves[PRIMARY_STATES] = {
    [PRIMARY_NONE] = STATE_BIT(PRIMARY_ELECTED),
    [PRIMARY_ELECTED] = STATE_BIT(PRIMARY_SERVING) | STATE_BIT(PRIMARY_ABORTING),
    [PRIMARY_SERVING] = STATE_BIT(PRIMARY_SOLE_VOTER) | STATE_BIT(PRIMARY_RETIRING),
    [PRIMARY_SOLE_VOTER] = STATE_BIT(PRIMARY_SERVING) | STATE_BIT(PRIMARY_RETIRING),
    [PRIMARY_ABORTING] = STATE_BIT(PRIMARY_RETIRING) | STATE_BIT(PRIMARY_NONE),
    [PRIMARY_RETIRING] = STATE_BIT(PRIMARY_NONE),
};

void primary_move(struct partition *partition, enum primary_state to)
{
    moves_check(moves, partition->primary_state, to);
    CHECK(!partition->replica.source);
    partition->primary_state = to;
}

void primaries_open(struct node *node, const struct primary_callbacks *callbacks)
{
    node->primaries = must_calloc(1, sizeof *node->primaries);
    node->primaries->callbacks = callbacks;
    STAILQ_INIT(&node->primaries->spare_entries);
}

void primaries_close(struct node *node)
{
    free(node->primaries);
}

void primaries_reconsider(struct node *node)
{
    node->primaries->commit_due = true;
}

void primaries_prefetch(const struct node *node, uint64_t hash)
{
    const struct partition *partition =
        &node->partitions[hash_partition(hash, node->identity.partitions)];
    if (!primary_sole_voter(partition))
        cache_prefetch(partition->route.listed);
    primary_prefetch(partition->primary);
    if (partition->replica.intents.count)
        cache_prefetch(partition->replica.intents.items);
    if (node->store)
        store_prefetch_item(node->store, partition->index, hash);
}

void primary_forget_expiries(struct primary *primary)
{
    primary->next_expiry_s = UINT32_MAX;
}

void primary_set_up_to_date(struct primary *primary, unsigned slot, bool up_to_date)
{
    primary->up_to_date = (primary->up_to_date & ~(1u << slot)) | (unsigned)up_to_date << slot;
}

unsigned primary_slot(const struct primary *primary, const struct contact *contact)
{
    FOR_EACH_BIT (slot, primary->remote)
        if (primary->followers[slot].contact == contact)
            return slot;
    return NO_SLOT;
}

unsigned primary_up(const struct primary *primary)
{
    unsigned up = 1u << primary->self;
    FOR_EACH_BIT (slot, primary->remote)
        up |= (unsigned)primary->followers[slot].contact->peer->up << slot;
    return up;
}

void primary_clear_missed(struct primary *primary)
{
    FOR_EACH_BIT (slot, primary->up_to_date & primary_up(primary))
        primary->followers[slot].missed = 0;
}

unsigned primary_durably_up_to_date(const struct primary *primary, uint64_t offset)
{
    unsigned mask = 0;
    FOR_EACH_BIT (slot, primary->up_to_date)
        mask |= (unsigned)(primary->followers[slot].contact->to.synced >= offset) << slot;
    return mask;
}

unsigned primary_working(const struct primary *primary)
{
    unsigned working = primary_up(primary);
    FOR_EACH_BIT (slot, working)
        working &= ~((unsigned)primary->followers[slot].contact->stalled << slot);
    return working;
}

static unsigned full_among(const struct primary *primary, unsigned slots)
{
    unsigned full = 0;
    FOR_EACH_BIT (slot, slots)
        full |= (unsigned)(primary->followers[slot].contact->room == ROOM_FULL) << slot;
    return full;
}

static bool suffice(const struct primary *primary, unsigned slots, unsigned write_quorum)
{
    const struct state_record *state = &primary->partition->replica.accepted;
    return voters_agree(state_voters(state), slots) &&
           mask_count(slots & state->owners) >=
               quorum_size(write_quorum, mask_count(state->owners));
}

bool primary_owner_evicting(const struct primary *primary)
{
    FOR_EACH_BIT (slot, primary_up(primary))
        if (primary->followers[slot].contact->room == ROOM_EVICTING)
            return true;
    return false;
}

bool primary_should_yield(const struct primary *primary)
{
    if (!contact_unfit(&primary->node->self))
        return false;
    unsigned working = primary_working(primary);
    return suffice(primary, working & ~full_among(primary, working), QUORUM_MAJORITY);
}

enum room primary_room_for(const struct primary *primary, unsigned write_quorum)
{
    enum room own = primary->node->self.room;
    if (own != ROOM_AMPLE)
        return own == ROOM_FULL && !primary_should_yield(primary) ? ROOM_FULL : ROOM_BACKLOGGED;
    unsigned full = 0, backlogged = 0;
    FOR_EACH_BIT (slot, primary->remote &
                            voters_all(state_voters(&primary->partition->replica.accepted))) {
        const struct contact *contact = primary->followers[slot].contact;
        if (contact->room == ROOM_EVICTING && contact->peer->up && !contact->stalled)
            return ROOM_BACKLOGGED;
        full |= (unsigned)(contact->room == ROOM_FULL && contact->peer->up) << slot;
        backlogged |= (unsigned)(contact->room > ROOM_FULL) << slot;
    }
    /* Nobody waits for an owner that is not needed. With no room, it detaches and catches up. */
    if (!(full | backlogged) ||
        suffice(primary, primary_up(primary) & ~full & ~backlogged, write_quorum))
        return ROOM_AMPLE;
    return full && !suffice(primary, primary_up(primary) & ~full, write_quorum) ? ROOM_FULL
                                                                                : ROOM_BACKLOGGED;
}

unsigned primary_spared(const struct primary *primary, const struct row *row, unsigned write_quorum)
{
    unsigned spared = 0, stalled = 0;
    FOR_EACH_BIT (slot, primary->remote) {
        const struct contact *contact = primary->followers[slot].contact;
        bool holds_up = (!contact->peer->up || contact->stalled) &&
                        (flow_is_large(primary->node, row->value_size) || flow_congested(contact));
        if ((contact->room == ROOM_FULL && !(row->marks & ROW_TOMBSTONE)) ||
            (holds_up && !contact->peer->up))
            spared |= 1u << slot;
        else if (holds_up)
            stalled |= 1u << slot;
    }
    if (stalled && suffice(primary, primary_up(primary) & ~spared & ~stalled, write_quorum))
        return spared | stalled;
    return spared && suffice(primary, primary_up(primary) & ~spared, write_quorum) ? spared : 0;
}

unsigned primary_resumable(const struct primary *primary)
{
    return primary->skipped & ~full_among(primary, primary->skipped) & primary_working(primary);
}

#include "quorum/lease.h"

#include "quorum/lead.h"
#include "quorum/replica.h"

#define LEASE_RENEW_US (70 * MILLISECOND_US)
#define VOUCH 0xffff /* in place of a duration */

static void find_sharers(struct node *node)
{
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        const struct partition *partition = &node->partitions[i];
        if (partition->source && node->wants_leases)
            partition->source->shares_partition = true;
        FOR_EACH_BIT (slot, partition->lead ? partition->lead->remote : 0)
            partition->lead->followers[slot].contact->shares_partition = true;
    }
}

void lease_tick(struct node *node)
{
    uint64_t now_us = node->now.steady_us;
    if (now_us < node->lease_ask_at_us ||
        !(node->wants_leases || now_us < node->leases_wanted_until_us))
        return;
    node->lease_ask_at_us = now_us + LEASE_RENEW_US;
    find_sharers(node);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link) {
        if (contact->shares_partition && contact_up(contact)) {
            size_t start = peer_begin(contact->peer, MESSAGE_LEASE_ASK);
            buffer_put_u64(&contact->peer->out, now_us);
            buffer_put_u8(&contact->peer->out, node->wants_leases);
            peer_end(contact->peer, start);
        }
        contact->shares_partition = false;
    }
}

/* Until when no other primary can commit; 0 if leases may not be given now. */
static uint64_t authority_until_us(const struct lead *lead)
{
    const struct partition *partition = lead->partition;
    const struct state *state = &partition->accepted;
    if (!lead_of(partition, lead->epoch) || lead->unsettled || state->phase == PHASE_JOINT ||
        state->changed > partition->committed)
        return 0;
    uint64_t best_us = 0;
    FOR_EACH_BIT (candidate, state->owners) {
        uint64_t until_us = lead->followers[candidate].vouched_until_us;
        unsigned vouching = 1u << lead->self;
        FOR_EACH_BIT (slot, state->owners)
            vouching |= (unsigned)(lead->followers[slot].vouched_until_us >= until_us) << slot;
        if (mask_majority(state->owners, vouching))
            best_us = MAX(best_us, until_us);
    }
    return best_us;
}

/* Returns the lease's length in milliseconds; 0 for none. */
static unsigned grant(struct lead *lead, const struct contact *holder)
{
    struct partition *partition = lead->partition;
    uint64_t now_us = lead->node->now.steady_us;
    unsigned slot = lead_slot(lead, holder);
    if (!(lead->in_step & partition->accepted.owners & (1u << slot)))
        return 0;
    uint64_t authority_us = authority_until_us(lead);
    uint64_t duration_us = MAX(authority_us, now_us) - now_us;
    uint64_t until_us = now_us + LEASE_HONOURED(duration_us);
    struct follower *follower = &lead->followers[slot];
    follower->leased_keys = holder->leased_keys;
    follower->lease_until_us = MAX(follower->lease_until_us, until_us);
    lead->leases_until_us = MAX(lead->leases_until_us, until_us);
    partition->vouched_until_us = MAX(partition->vouched_until_us, until_us);
    return (unsigned)(duration_us / MILLISECOND_US);
}

static bool may_vouch(struct node *node)
{
    if (!node->vouches && !node->withdrawn) {
        node->vouches = true;
        replica_save_node(node);
        node->vouch_barrier = store_progress(node->store)->appended;
    }
    return node->vouches && store_progress(node->store)->synced >= node->vouch_barrier;
}

bool lease_on_ask(struct node *node, const struct delivery *delivery)
{
    struct contact *from = delivery->from;
    uint64_t asked_us = reader_u64(delivery->in);
    bool wanted = reader_u8(delivery->in);
    if (delivery->in->failed)
        return false;
    if (wanted)
        node->leases_wanted_until_us = node->now.steady_us + LEASE_US;
    /* A holder that asks but does not acknowledge would hold writes up for ever. */
    wanted &= from->written >= from->marked_at_lease;
    if (from->written >= from->marked_at_lease)
        from->marked_at_lease = from->marked;
    if (!may_vouch(node))
        return true;

    size_t start = peer_begin(from->peer, MESSAGE_LEASE_GRANT);
    buffer_put_u64(&from->peer->out, asked_us);
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        struct partition *partition = &node->partitions[i];
        unsigned duration_ms = 0;
        if (partition->source == from) {
            duration_ms = VOUCH;
            partition->vouched_until_us = node->now.steady_us + LEASE_HONOURED_US;
        } else if (partition->lead && wanted) {
            duration_ms = grant(partition->lead, from);
        }
        if (duration_ms) {
            buffer_put_u16(&from->peer->out, (uint16_t)i);
            buffer_put_u16(&from->peer->out, (uint16_t)duration_ms);
        }
    }
    peer_end(from->peer, start);
    return true;
}

static void note_vouch(struct lead *lead, const struct contact *from, uint64_t asked_us)
{
    unsigned slot = lead_slot(lead, from);
    if (slot == NO_SLOT)
        return;
    lead->followers[slot].vouched_until_us = asked_us + LEASE_US;
    lead->partition->lease_until_us = authority_until_us(lead);
}

bool lease_on_grant(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    uint64_t asked_us = reader_u64(in);
    while (in->left) {
        unsigned index = reader_u16(in), duration_ms = reader_u16(in);
        if (in->failed || index >= node->shape.partitions || asked_us > node->now.steady_us)
            return false;
        struct partition *partition = &node->partitions[index];
        if (duration_ms == VOUCH && partition->lead)
            note_vouch(partition->lead, delivery->from, asked_us);
        else if (duration_ms != VOUCH && partition->source == delivery->from)
            partition->lease_until_us = asked_us + duration_ms * MILLISECOND_US;
    }
    return !in->failed;
}

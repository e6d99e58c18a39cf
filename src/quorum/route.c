#include "quorum/route.h"

#include "quorum/coordinator.h"
#include "quorum/election.h"
#include "quorum/lead.h"
#include "quorum/replica.h"
#include "quorum/rollback.h"

enum {
    STATUS_FLAG_STOPPING = 1 << 0,
    STATUS_FLAG_STALLED = 1 << 1,
    STATUS_FLAG_MEMORY_ONLY = 1 << 2,
    STATUS_FLAG_SHOWS_ORPHANS = 1 << 3,
};

void route_know(struct node *node, struct partition *partition, const struct state *state)
{
    FOR_EACH_BIT (slot, state_listed(state))
        if (!partition->listed[slot] || partition->listed[slot]->id != state->ids[slot])
            partition->listed[slot] = core_contact(node, state->ids[slot]);
    partition->known = *state;
    partition->own_slot = (uint8_t)state_slot(state, node->shape.self);
}

void route_lose(struct node *node, struct partition *partition)
{
    partition->primary = NULL;
    core_review(node, partition);
    coordinator_reconsider(node);
}

bool route_majority_up(struct node *node, const struct partition *partition)
{
    if (partition->epoch || (partition->voter && partition->known.stamp))
        return voters_agree(state_voters(&partition->known), route_up(partition));
    /* No primary has been heard since the start, so the placement is the best guess. */
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_preference(node->ring, partition->index, ids, node->shape.replicas);
    unsigned up = 0;
    for (unsigned i = 0; i < count; i++)
        up += contact_up(core_contact(node, ids[i]));
    return up * 2 > count;
}

static void learn(struct node *node, struct partition *partition, struct contact *primary,
                  const struct state *state, uint64_t committed)
{
    if (partition->primary != primary || partition->epoch != stamp_epoch(state->stamp))
        coordinator_reconsider(node);
    if (state->stamp != partition->known.stamp)
        partition->evict_asked_us = 0;
    partition->primary = primary;
    partition->epoch = stamp_epoch(state->stamp);
    partition->voted_for = NULL;
    partition->committed = MAX(partition->committed, committed);
    route_know(node, partition, state);
    core_review(node, partition);
    if (node->store)
        replica_conform(node, partition, state);
}

static void send_route(struct contact *to, const struct partition *partition)
{
    size_t start = message_begin(to, MESSAGE_ROUTE, partition);
    buffer_put_u64(&to->peer->out, partition->committed);
    state_encode(&to->peer->out, &partition->known);
    peer_end(to->peer, start);
}

void route_announce(struct node *node, struct partition *partition, const struct state *state)
{
    learn(node, partition, &node->self, state, state->stamp);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        send_route(contact, partition);
}

bool route_on_route(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    uint64_t committed = reader_u64(delivery->in);
    struct state state;
    if (!state_decode(delivery->in, &state))
        return false;
    if (!rollback_admits(node, delivery->from, partition, &state)) {
        struct contact *to = delivery->from;
        size_t start = message_begin(to, MESSAGE_SUPERSEDED, partition);
        state_encode(&to->peer->out, latest_state(partition));
        peer_end(to->peer, start);
        return true;
    }
    uint32_t epoch = stamp_epoch(state.stamp);
    /* Only a listed node's promise forces a new election; any other's would shut routes out. */
    bool outbid = epoch < partition->promised && state_slot(&state, node->shape.self) != NO_SLOT;
    if (epoch < partition->epoch || outbid)
        return true;
    if (partition->lead && partition->lead->epoch >= epoch)
        return true;
    lead_step_down(node, partition);
    learn(node, partition, delivery->from, &state, committed);
    return true;
}

bool route_on_superseded(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    struct state state;
    if (!state_decode(delivery->in, &state))
        return false;
    if (state_obsolete(latest_state(partition), &state) &&
        rollback_admits(node, delivery->from, partition, &state)) {
        lead_step_down(node, partition);
        route_know(node, partition, &state);
    }
    return true;
}

void route_resign(struct node *node, struct partition *partition, uint32_t epoch,
                  uint64_t successor)
{
    if (partition->primary == &node->self)
        route_lose(node, partition);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link) {
        size_t start = message_begin(contact, MESSAGE_RESIGN, partition);
        buffer_put_u32(&contact->peer->out, epoch);
        buffer_put_u64(&contact->peer->out, successor);
        peer_end(contact->peer, start);
    }
}

bool route_on_resign(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    uint32_t epoch = reader_u32(delivery->in);
    uint64_t successor = reader_u64(delivery->in);
    if (delivery->in->failed)
        return false;
    if (partition->primary == delivery->from && partition->epoch <= epoch)
        route_lose(node, partition);
    if (partition->source == delivery->from) {
        partition->source = NULL;
        replica_detach(node, partition);
    }
    if (successor && node->store && epoch >= partition->promised)
        election_expect(node, partition, core_contact(node, successor));
    return true;
}

static void send_status(const struct node *node, struct contact *to)
{
    size_t start = peer_begin(to->peer, MESSAGE_STATUS);
    buffer_put_u64(&to->peer->out, node->incarnation);
    buffer_put_u8(&to->peer->out, node->self.room);
    buffer_put_u8(&to->peer->out, (node->self.stopping ? STATUS_FLAG_STOPPING : 0) |
                                      (node->self.stalled ? STATUS_FLAG_STALLED : 0) |
                                      (node->self.memory_only ? STATUS_FLAG_MEMORY_ONLY : 0) |
                                      (node->shows_orphans ? STATUS_FLAG_SHOWS_ORPHANS : 0));
    buffer_put_u64(&to->peer->out, node->self.leased_keys);
    peer_end(to->peer, start);
}

void route_greet(struct node *node, struct contact *contact)
{
    rollback_greet(contact);
    send_status(node, contact);
    for (uint32_t i = 0; i < node->shape.partitions; i++)
        if (node->partitions[i].primary == &node->self)
            send_route(contact, &node->partitions[i]);
}

static enum room room_now(const struct node *node)
{
    if (!node->store || node->withdrawn)
        return ROOM_NONE;
    enum room room = store_room(node->store);
    if (room == ROOM_AMPLE)
        return ROOM_AMPLE;
    /* Under a limit the buffers are so small that the writes in flight can swamp them. */
    if (store_excess_bytes(node->store) ||
        (room == ROOM_NONE && !node->self.stalled && ring_all_evict(node->ring)))
        return ROOM_EVICTING;
    return room;
}

void route_update_status(struct node *node, bool force)
{
    enum room room = room_now(node);
    if (room == node->self.room && !force)
        return;
    if (room < node->self.room || room == ROOM_FULL || force)
        core_review_all(node);
    node->self.room = room;
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        send_status(node, contact);
}

bool route_on_status(struct node *node, const struct delivery *delivery)
{
    struct contact *from = delivery->from;
    from->incarnation = reader_u64(delivery->in);
    unsigned room = reader_u8(delivery->in);
    unsigned flags = reader_u8(delivery->in);
    bool stopping = flags & STATUS_FLAG_STOPPING, stalled = flags & STATUS_FLAG_STALLED;
    from->leased_keys = reader_u64(delivery->in);
    if (delivery->in->failed || room > ROOM_NONE)
        return false;
    if (room < from->room || (room == ROOM_FULL) != (from->room == ROOM_FULL) ||
        stopping != from->stopping || stalled != from->stalled)
        core_review_all(node);
    from->room = (uint8_t)room;
    from->stopping = stopping;
    from->stalled = stalled;
    from->memory_only = flags & STATUS_FLAG_MEMORY_ONLY;
    node->shows_orphans |= (flags & STATUS_FLAG_SHOWS_ORPHANS) != 0;
    return true;
}

#include "core/primary/lease.h"

#include <stdlib.h>

#include "core/primary/primary.h"
#include "core/primary/replication.h"
#include "core/protocol/control_messages.h"
#include "core/protocol/state_record.h"
#include "core/replica/node_record.h"
#include "core/replica/partition.h"
#include "core/replica/replica.h"

#define LEASE_RENEW_US (70 * MILLISECOND_US)

struct leases {
    uint64_t ask_at_us;
    uint64_t wanted_until_us; /* by other nodes */
    uint64_t restarted_us;    /* a lease that was asked for up to then is void */
};

void leases_open(struct node *node)
{
    node->leases = must_calloc(1, sizeof *node->leases);
}

void leases_close(struct node *node)
{
    free(node->leases);
}

void leases_restart(struct node *node)
{
    node->leases->restarted_us = node->now.steady_us;
    node->leases->ask_at_us = node->now.steady_us + 1;
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        struct partition *partition = &node->partitions[i];
        replica_set_lease(partition, 0);
        if (partition->primary)
            replication_await_all_holders(partition->primary);
    }
}

static void find_sharers(struct node *node)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        const struct partition *partition = &node->partitions[i];
        if (partition->replica.source && node->wants_leases)
            partition->replica.source->to.shares_partition = true;
        FOR_EACH_BIT (slot, partition->primary ? partition->primary->remote : 0)
            partition->primary->followers[slot].contact->to.shares_partition = true;
    }
}

void lease_tick(struct node *node)
{
    uint64_t now_us = node->now.steady_us;
    if (now_us < node->leases->ask_at_us ||
        !(node->wants_leases || now_us < node->leases->wanted_until_us))
        return;
    node->leases->ask_at_us = now_us + LEASE_RENEW_US;
    find_sharers(node);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link) {
        if (contact->to.shares_partition && contact_up(contact))
            message_send_lease_ask(contact->peer,
                                   &(struct message_lease_ask){now_us, node->wants_leases});
        contact->to.shares_partition = false;
    }
}

/* Until when no other primary can commit; 0 if leases may not be given now. */
static uint64_t supported_until_us(const struct primary *primary)
{
    const struct partition *partition = primary->partition;
    const struct state_record *state = &partition->replica.accepted;
    if (!primary_of(partition, primary->epoch) || primary->unreconciled ||
        state->phase == PHASE_JOINT || state->changed > partition->replica.committed)
        return 0;
    uint64_t best_us = 0;
    FOR_EACH_BIT (candidate, state->owners) {
        uint64_t until_us = primary->followers[candidate].supported_until_us;
        unsigned supporting = 1u << primary->self;
        FOR_EACH_BIT (slot, state->owners)
            supporting |= (unsigned)(primary->followers[slot].supported_until_us >= until_us)
                          << slot;
        if (mask_majority(state->owners, supporting))
            best_us = MAX(best_us, until_us);
    }
    return best_us;
}

/* Returns the lease's length in milliseconds; 0 for none. */
static unsigned grant(struct primary *primary, const struct contact *holder)
{
    struct partition *partition = primary->partition;
    uint64_t now_us = primary->node->now.steady_us;
    unsigned slot = primary_slot(primary, holder);
    if (!(primary->up_to_date & partition->replica.accepted.owners & (1u << slot)))
        return 0;
    uint64_t supported_us = supported_until_us(primary);
    uint64_t duration_us = MAX(supported_us, now_us) - now_us;
    uint64_t until_us = now_us + LEASE_HONOURED(duration_us);
    struct follower *follower = &primary->followers[slot];
    follower->leased_keys = holder->leased_keys;
    follower->lease_until_us = MAX(follower->lease_until_us, until_us);
    primary->leases_until_us = MAX(primary->leases_until_us, until_us);
    replica_support(partition, MAX(partition->replica.supported_until_us, until_us));
    return (unsigned)(duration_us / MILLISECOND_US);
}

bool lease_on_ask(struct node *node, const struct delivery *delivery)
{
    struct contact *from = delivery->from;
    struct message_lease_ask ask;
    if (!message_decode_lease_ask(delivery->in, &ask))
        return false;
    bool wanted = ask.wants_leases;
    if (wanted)
        node->leases->wanted_until_us = node->now.steady_us + LEASE_US;
    /* A holder that asks but does not acknowledge would hold writes up for ever. */
    wanted &= from->to.written >= from->to.barrier_at_lease;
    if (from->to.written >= from->to.barrier_at_lease)
        from->to.barrier_at_lease = from->to.barrier;
    if (!node_record_may_support(node))
        return true;

    size_t start = message_begin_lease_grant(from->peer, ask.asked_us);
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        struct partition *partition = &node->partitions[i];
        unsigned duration_ms = 0;
        if (partition->replica.source == from) {
            duration_ms = LEASE_SUPPORT;
            replica_support(partition, node->now.steady_us + LEASE_HONOURED_US);
        } else if (partition->primary && wanted) {
            duration_ms = grant(partition->primary, from);
        }
        if (duration_ms)
            message_add_lease_item(from->peer, (struct lease_item){i, (uint16_t)duration_ms});
    }
    message_end(from->peer, start);
    return true;
}

static void note_support(struct primary *primary, const struct contact *from, uint64_t asked_us)
{
    unsigned slot = primary_slot(primary, from);
    if (slot == NO_SLOT)
        return;
    primary->followers[slot].supported_until_us = asked_us + LEASE_US;
    replica_set_lease(primary->partition, supported_until_us(primary));
}

bool lease_on_grant(struct node *node, const struct delivery *delivery)
{
    struct message_lease_grant message;
    if (!message_decode_lease_grant(delivery->in, &message))
        return false;
    while (message.items.left) {
        struct lease_item item;
        if (!message_decode_lease_item(&message.items, node->identity.partitions, &item) ||
            message.asked_us > node->now.steady_us)
            return false;
        struct partition *partition = &node->partitions[item.partition];
        if (item.duration_ms == LEASE_SUPPORT && partition->primary)
            note_support(partition->primary, delivery->from, message.asked_us);
        else if (item.duration_ms != LEASE_SUPPORT && partition->replica.source == delivery->from &&
                 message.asked_us > node->leases->restarted_us)
            replica_set_lease(partition, message.asked_us + item.duration_ms * MILLISECOND_US);
    }
    return true;
}

#include "core/replica/route.h"

#include "core/protocol/control_messages.h"
#include "core/replica/replica.h"
#include "core/shared/contacts.h"
#include "ring/ring.h"

void route_know(struct node *node, struct partition *partition, const struct state_record *state)
{
    FOR_EACH_BIT (slot, state_listed(state))
        if (!partition->route.listed[slot] || partition->route.listed[slot]->id != state->ids[slot])
            partition->route.listed[slot] = contacts_find(node, state->ids[slot]);
    state_hold(&partition->route.known, state);
    partition->route.own_slot = (uint8_t)state_slot(state, node->identity.self);
}

void route_lose(struct node *node, struct partition *partition)
{
    partition->route.primary = NULL;
    partition_review(node, partition);
    node->route_changes++;
}

void route_review(const struct node *node, struct partition *partition)
{
    struct route *route = &partition->route;
    if (contact_up(route->primary))
        route->leaderless_since_us = 0;
    else if (!route->leaderless_since_us)
        route->leaderless_since_us = node->now.steady_us;
}

void route_forget_history(struct partition *partition)
{
    partition->replica.committed = partition->route.epoch = 0;
}

void route_reset(struct partition *partition)
{
    route_forget_history(partition);
    partition->route.primary = NULL;
}

bool route_majority_up(struct node *node, const struct partition *partition)
{
    if (partition->route.epoch || (partition->replica.voter && partition->route.known.stamp))
        return voters_agree(state_voters(&partition->route.known), route_up(partition));
    /* No primary has been heard since the start, so the placement is the best guess. */
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_owners(node->ring, partition->index, ids);
    unsigned up = 0;
    for (unsigned i = 0; i < count; i++)
        up += contact_up(contacts_find(node, ids[i]));
    return up * 2 > count;
}

void route_learn(struct node *node, struct partition *partition, struct contact *primary,
                 const struct state_record *state, uint64_t committed)
{
    struct route *route = &partition->route;
    node->route_changes += route->primary != primary || route->epoch != stamp_epoch(state->stamp);
    route->records += state->stamp != route->known.stamp;
    route->primary = primary;
    route->epoch = stamp_epoch(state->stamp);
    replica_commit(partition, committed);
    route_know(node, partition, state);
    partition_review(node, partition);
}

static void send_route(struct contact *to, const struct partition *partition)
{
    message_send_route(to->peer, partition->index, partition->replica.committed,
                       &partition->route.known);
}

void route_announce(struct node *node, struct partition *partition,
                    const struct state_record *state)
{
    route_learn(node, partition, &node->self, state, state->stamp);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        send_route(contact, partition);
}

void route_resign(struct node *node, struct partition *partition, uint32_t epoch,
                  uint64_t successor)
{
    if (partition->route.primary == &node->self)
        route_lose(node, partition);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        message_send_resign(contact->peer, partition->index,
                            &(struct message_resign){epoch, successor});
}

void route_greet(struct node *node, struct contact *contact)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        if (node->partitions[i].route.primary == &node->self)
            send_route(contact, &node->partitions[i]);
}

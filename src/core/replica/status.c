#include "core/replica/status.h"

#include "base/random.h"
#include "core/protocol/control_messages.h"
#include "core/replica/hint_watch.h"
#include "core/replica/partition.h"
#include "ring/ring.h"

static void note_policy(struct node *node, const struct policy_rule *rule)
{
    bool leased = policy_reads_by_lease(rule->policy);
    node->wants_leases |= leased;
    node->reads_differ |=
        rule->policy.siblings || leased != policy_reads_by_lease(node->config->policy);
    node->single_hints |= rule->policy.write_quorum == 1;
    node->self.leased_keys =
        key_hash(node->self.leased_keys + leased, rule->prefix, rule->prefix_size);
    node->shows_orphans |= rule->policy.degrade == DEGRADE_ALL ||
                           (rule->policy.read_quorum != QUORUM_MAJORITY && !leased);
}

/* `single_hints` and `shows_orphans` stay set, as such hints and orphans may still exist. */
static void note_policies(struct node *node)
{
    node->wants_leases = node->reads_differ = false;
    node->self.leased_keys = 0;
    note_policy(node, &(struct policy_rule){.policy = node->config->policy});
    for (size_t i = 0; i < node->config->rule_count; i++)
        note_policy(node, &node->config->rules[i]);
}

void status_open(struct node *node)
{
    node->self.incarnation = random_next(&node->random) | 1;
    node->self.memory_only = node->config->memory_only;
    note_policies(node);
}

void status_reconfigure(struct node *node)
{
    note_policies(node);
    if (node->partitions)
        status_update(node, true);
}

void status_send(const struct node *node, struct contact *to)
{
    const struct contact *self = &node->self;
    message_send_status(to->peer,
                        &(struct message_status){.incarnation = self->incarnation,
                                                 .leased_keys = self->leased_keys,
                                                 .window_bytes = node->flow->window_bytes,
                                                 .room = self->room,
                                                 .large_backlogged = self->large_backlogged,
                                                 .crowded = self->crowded,
                                                 .stopping = self->stopping,
                                                 .slow = self->slow,
                                                 .stalled = self->stalled,
                                                 .memory_only = self->memory_only,
                                                 .shows_orphans = node->shows_orphans,
                                                 .single_hints = node->single_hints});
}

static void tell_all(const struct node *node)
{
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        status_send(node, contact);
}

static enum room room_now(const struct node *node)
{
    if (!node->store || node->draining)
        return ROOM_NONE;
    enum room room = store_room(node->store);
    if (room == ROOM_AMPLE)
        return ROOM_AMPLE;
    /* The writes in flight can overfill the buffers. Only a sick disk is left behind for that. */
    if ((store_excess_bytes(node->store) && !store_evicts_in_vain(node->store)) ||
        (room == ROOM_NONE && !node->disk_stuck))
        return ROOM_EVICTING;
    return room;
}

void status_update(struct node *node, bool force)
{
    enum room room = room_now(node);
    bool large_backlogged = node->store && !store_takes_large(node->store);
    bool crowded = node->store && store_crowded(node->store);
    if (room == node->self.room && large_backlogged == node->self.large_backlogged &&
        crowded == node->self.crowded && !force)
        return;
    node->self.crowded = crowded;
    node->self.large_backlogged = large_backlogged;
    if (room < node->self.room || (room == ROOM_FULL && room != node->self.room) || force)
        partitions_review_all(node);
    node->self.room = room;
    tell_all(node);
}

void status_review_replicas(struct node *node)
{
    if (node->single_hints || ring_replicas(node->ring) > 1)
        return;
    node->single_hints = true;
    status_update(node, true);
}

void status_set_slow(struct node *node, bool slow)
{
    if (slow == node->self.slow)
        return;
    node->self.slow = slow;
    tell_all(node);
}

void status_set_stuck(struct node *node, bool stuck)
{
    node->disk_stuck = stuck;
}

void status_set_stalled(struct node *node, bool stalled)
{
    node->self.stalled = stalled;
    status_update(node, true);
}

void status_set_stopping(struct node *node)
{
    node->self.stopping = true;
    if (node->partitions)
        status_update(node, true);
}

bool status_on_status(struct node *node, const struct delivery *delivery)
{
    struct contact *from = delivery->from;
    struct message_status status;
    if (!message_decode_status(delivery->in, &status))
        return false;
    if (status.room < from->room || (status.room == ROOM_FULL) != (from->room == ROOM_FULL) ||
        status.stopping != from->stopping || status.stalled != from->stalled)
        partitions_review_all(node);
    if (from->incarnation && status.incarnation != from->incarnation)
        hint_watch_note_loss(node);
    if (from->room == ROOM_FULL)
        from->full_us = node->now.steady_us;
    from->incarnation = status.incarnation;
    from->leased_keys = status.leased_keys;
    from->room = status.room;
    from->large_backlogged = status.large_backlogged;
    from->crowded = status.crowded;
    from->stopping = status.stopping;
    from->slow = status.slow;
    from->stalled = status.stalled;
    from->memory_only = status.memory_only;
    node->shows_orphans |= status.shows_orphans;
    node->single_hints |= status.single_hints;
    flow_agree_window(node, from, status.window_bytes);
    return true;
}

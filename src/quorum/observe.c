/* What a node says about itself. */
#include "quorum/lead.h"
#include "quorum/route.h"
#include "repair/hints.h"

/* Whether the known owners and primary are those that the ring wants, as far as they can be. */
static bool as_placed(const struct node *node, const struct partition *partition)
{
    const struct state *state = &partition->known;
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_preference(node->ring, partition->index, ids, node->shape.replicas);
    unsigned wanted = 0;
    const struct contact *first = NULL;
    for (unsigned i = 0; i < count; i++) {
        unsigned slot = state_slot(state, ids[i]);
        wanted |= 1u << slot;
        if (!first && slot != NO_SLOT && contact_up(partition->listed[slot]))
            first = partition->listed[slot];
    }
    return state->phase == PHASE_STABLE && wanted == state->owners &&
           (first != &node->self || partition->primary == first);
}

static bool at_risk(const struct node *node, const struct partition *partition)
{
    unsigned others = route_up(partition) & ~(1u << partition->own_slot);
    FOR_EACH_BIT (slot, others)
        if (contact_unfit(partition->listed[slot]) ||
            ring_faults(node->ring, partition->known.ids[slot]))
            others &= ~(1u << slot);
    if (partition->lead)
        others &= partition->lead->in_step;
    return !voters_agree(state_voters(&partition->known), others);
}

static void count_partition(const struct node *node, const struct partition *partition,
                            struct node_metrics *metrics)
{
    const struct lead *lead = partition->lead;
    bool listed = node->store && state_slot(&partition->accepted, node->shape.self) != NO_SLOT;
    bool wanted = core_rank(node, partition, node->shape.self) < REPLICAS_MAX;
    metrics->partitions_leaderless += !contact_up(partition->primary);
    if (!listed && !wanted && !partition->filled)
        return;
    metrics->partitions_owned += listed || partition->filled;
    metrics->partitions_led += lead != NULL;
    metrics->partitions_rolled_back += partition->rolled_back;
    metrics->partitions_behind += !partition->in_step;
    metrics->partitions_moving += !as_placed(node, partition) || (lead && !steward_at_rest(lead));
    metrics->partitions_at_risk += partition->voter && at_risk(node, partition);
    metrics->partitions_leased +=
        partition->sole || partition->lease_until_us > node->now.steady_us;
    FOR_EACH_BIT (slot, lead ? partition->accepted.owners : 0)
        metrics->hints_pending += lead->followers[slot].missed;
}

void node_metrics(const struct node *node, struct node_metrics *metrics)
{
    *metrics = node->counters;
    if (!node->partitions)
        return;
    metrics->joined = 1;
    metrics->disk_stalled = node->self.stalled;
    metrics->members = ring_member_count(node->ring);
    metrics->members_up = ring_members_up(node->ring);
    metrics->hints_pending = hints_count(node);
    for (uint32_t i = 0; i < node->shape.partitions; i++)
        count_partition(node, &node->partitions[i], metrics);
    metrics->ready = !metrics->partitions_leaderless;
    metrics->settled = metrics->ready && !metrics->partitions_behind && !metrics->partitions_moving;
}

const struct admission *node_admission(const struct node *node)
{
    return node->admission;
}

void node_partition(const struct node *node, uint32_t index, struct node_partition *view)
{
    *view = (struct node_partition){0};
    if (!node->partitions || index >= node->shape.partitions)
        return;
    const struct partition *partition = &node->partitions[index];
    view->primary = contact_up(partition->primary) ? partition->primary->id : 0;
    view->epoch = partition->epoch;
    view->voter = partition->voter;
    view->moving = partition->known.phase != PHASE_STABLE;
    FOR_EACH_BIT (slot, state_listed(&partition->known))
        view->owners[view->owner_count++] = partition->known.ids[slot];
}

static bool answers(const struct node *node, uint64_t id)
{
    const struct peer *peer = ring_peer(node->ring, id);
    return id == node->shape.self || (peer && peer->up);
}

/* As in an election, half of a set is enough once the other half is removed. */
static bool set_survives(unsigned set, unsigned up, unsigned removed)
{
    return mask_majority(set, up) ||
           (mask_count(set & removed) * 2 == mask_count(set) && !(set & ~removed & ~up));
}

static bool partition_needs(const struct node *node, const struct partition *partition, uint64_t id)
{
    const struct state *state = latest_state(partition);
    if (!state->stamp) {
        /* It has never heard who owns this one. Any owner that answers will speak for it. */
        uint64_t ids[REPLICAS_MAX];
        unsigned count = ring_preference(node->ring, partition->index, ids, node->shape.replicas);
        while (count && !answers(node, ids[count - 1]))
            count--;
        return !count;
    }
    struct voters voters = state_voters(state);
    unsigned up = 0, removed = voters_all(voters) & 1u << state_slot(state, id);
    if (!removed)
        return false;
    FOR_EACH_BIT (slot, voters_all(voters)) {
        up |= (unsigned)answers(node, state->ids[slot]) << slot;
        removed |= (unsigned)ring_removed(node->ring, state->ids[slot]) << slot;
    }
    return (partition->voter && !partition->filled) || !set_survives(voters.first, up, removed) ||
           !set_survives(voters.second, up, removed);
}

bool node_needs(const struct node *node, uint64_t id)
{
    for (uint32_t i = 0; i < node->shape.partitions; i++)
        if (partition_needs(node, &node->partitions[i], id))
            return true;
    return false;
}

#include "core/node/observe.h"

#include "core/primary/handover.h"
#include "core/primary/primary.h"
#include "core/replica/hints.h"
#include "core/replica/route.h"
#include "core/shared/retention.h"
#include "ring/ring.h"

/* Whether the known owners and primary are those that the ring wants, as far as they can be. */
static bool as_placed(const struct node *node, const struct partition *partition)
{
    const struct state_record *state = &partition->route.known;
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_owners(node->ring, partition->index, ids);
    unsigned wanted = 0;
    const struct contact *first = NULL;
    for (unsigned i = 0; i < count; i++) {
        unsigned slot = state_slot(state, ids[i]);
        wanted |= 1u << slot;
        if (!first && slot != NO_SLOT && contact_up(partition->route.listed[slot]))
            first = partition->route.listed[slot];
    }
    return state->phase == PHASE_STABLE && wanted == state->owners &&
           (first != &node->self || partition->route.primary == first);
}

static bool at_risk(const struct node *node, const struct partition *partition)
{
    unsigned others = route_up(partition) & ~(1u << partition->route.own_slot);
    FOR_EACH_BIT (slot, others)
        if (contact_unfit(partition->route.listed[slot]) ||
            ring_faults(node->ring, partition->route.known.ids[slot]))
            others &= ~(1u << slot);
    if (partition->primary)
        others &= partition->primary->up_to_date;
    return !voters_agree(state_voters(&partition->route.known), others);
}

static void count_partition(const struct node *node, const struct partition *partition,
                            struct node_metrics *metrics)
{
    const struct primary *primary = partition->primary;
    bool listed =
        node->store && state_slot(&partition->replica.accepted, node->identity.self) != NO_SLOT;
    bool wanted = partition_rank(node, partition, node->identity.self) < REPLICAS_MAX;
    metrics->partitions_leaderless += !contact_up(partition->route.primary);
    if (!listed && !wanted && !replica_filled(partition))
        return;
    metrics->partitions_owned += listed || replica_filled(partition);
    metrics->partitions_led += primary != NULL;
    metrics->partitions_rolled_back += replica_rolled_back(partition);
    metrics->partitions_behind += !replica_up_to_date(partition);
    metrics->partitions_moving +=
        !as_placed(node, partition) || (primary && !handover_at_rest(primary));
    metrics->partitions_at_risk += partition->replica.voter && at_risk(node, partition);
    metrics->partitions_leased +=
        primary_sole_voter(partition) || partition->replica.lease_until_us > node->now.steady_us;
    FOR_EACH_BIT (slot, primary ? partition->replica.accepted.owners : 0)
        metrics->hints_pending += primary->followers[slot].missed;
}

void observe_metrics(const struct node *node, struct node_metrics *metrics)
{
    *metrics = node->counters;
    if (!node->partitions)
        return;
    metrics->joined = 1;
    metrics->disk_stalled = node->self.stalled;
    metrics->members = ring_member_count(node->ring);
    metrics->members_up = ring_members_up(node->ring);
    metrics->hints_pending = hints_count(node);
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        count_partition(node, &node->partitions[i], metrics);
    metrics->ready = !metrics->partitions_leaderless;
    metrics->settled = metrics->ready && !metrics->partitions_behind && !metrics->partitions_moving;
}

void observe_partition(const struct partition *partition, struct node_partition *view)
{
    view->primary = contact_up(partition->route.primary) ? partition->route.primary->id : 0;
    view->epoch = partition->route.epoch;
    view->voter = partition->replica.voter;
    view->moving = partition->route.known.phase != PHASE_STABLE;
    FOR_EACH_BIT (slot, state_listed(&partition->route.known))
        view->owners[view->owner_count++] = partition->route.known.ids[slot];
}

static bool answers(const struct node *node, uint64_t id)
{
    const struct peer *peer = ring_peer(node->ring, id);
    return id == node->identity.self || (peer && peer->up);
}

/* As in an election, half of a set is enough once the other half is removed. */
static bool set_survives(unsigned set, unsigned up, unsigned removed)
{
    return mask_majority(set, up) ||
           (mask_count(set & removed) * 2 == mask_count(set) && !(set & ~removed & ~up));
}

/* For a node that has never heard who owns the partition, and so goes by the placement. */
static bool placement_needs(const struct node *node, const struct partition *partition, uint64_t id)
{
    /* It is an owner without a copy, and no other would say so. */
    if (partition_rank(node, partition, node->identity.self) < REPLICAS_MAX &&
        partition_rank(node, partition, id) < REPLICAS_MAX)
        return true;
    /* Any owner that answers will speak for the partition. */
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_owners(node->ring, partition->index, ids);
    while (count && !answers(node, ids[count - 1]))
        count--;
    return !count;
}

bool observe_needs(const struct node *node, const struct partition *partition, uint64_t id)
{
    const struct state_record *state = partition_latest_state(partition);
    if (!state->stamp)
        return placement_needs(node, partition, id);
    struct voters voters = state_voters(state);
    unsigned up = 0, removed = voters_all(voters) & 1u << state_slot(state, id);
    if (!removed)
        return false;
    FOR_EACH_BIT (slot, voters_all(voters)) {
        up |= (unsigned)answers(node, state->ids[slot]) << slot;
        removed |= (unsigned)ring_removed(node->ring, state->ids[slot]) << slot;
    }
    /* Until it hears a primary, a future owner may have been made a voter without knowing. */
    unsigned counted =
        contact_up(partition->route.primary) ? voters_all(voters) : state_listed(state);
    bool votes = counted & 1u << state_slot(state, node->identity.self);
    return (votes && !replica_filled(partition)) || !set_survives(voters.first, up, removed) ||
           !set_survives(voters.second, up, removed);
}

static struct node_prefix observe_rule(const struct node *node, size_t rule)
{
    const struct store_prefix *stored = store_prefix(node->store, rule);
    const struct retention_rule *agreed = &node->retention->rules[rule];
    return (struct node_prefix){stored->usage.items, stored->usage.bytes,
                                stored->evictions + agreed->evictions, agreed->quota_bytes,
                                agreed->never_evicted};
}

struct node_prefix observe_prefix(const struct node *node, size_t rule)
{
    if (rule < node->config->rule_count)
        return observe_rule(node, rule);
    struct store_metrics stored;
    store_metrics(node->store, &stored);
    struct node_prefix rest = {.items = stored.curr_items,
                               .bytes = stored.bytes,
                               .evictions = stored.evictions + node->counters.evicted_items};
    for (size_t i = 0; i < node->config->rule_count; i++) {
        struct node_prefix named = observe_rule(node, i);
        rest.items -= named.items;
        rest.bytes -= named.bytes;
        rest.evictions -= named.evictions;
    }
    return rest;
}

#include "core/role/rollback.h"

#include "core/election/election.h"
#include "core/primary/lifecycle.h"
#include "core/protocol/control_messages.h"
#include "core/replica/node_record.h"
#include "core/replica/positions.h"
#include "core/replica/replica.h"
#include "core/replica/route.h"
#include "core/replica/runs.h"
#include "ring/ring.h"

/* `lost_run` is the latest that it is known to have lost something of. */
static void roll_back(struct node *node, uint64_t lost_run)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        struct partition *partition = &node->partitions[i];
        if (!replica_filled(partition) &&
            state_slot(&partition->replica.accepted, node->identity.self) == NO_SLOT)
            continue;
        primary_step_down(partition);
        election_abandon(node, partition);
        replica_detach(node, partition);
        route_reset(partition);
        replica_roll_back(node, partition);
    }
    positions_begin_run(node, MAX(lost_run, 1));
    node->counters.rollbacks++;
    ring_log(node->ring, LOG_LEVEL_WARNING,
             "this node's data is older than what it has acknowledged, as after a restored copy; "
             "it does not vote or serve from it until the other owners have refilled it");
}

void rollback_begin_run(struct node *node)
{
    const struct volatile_record *record = node->config->volatile_record;
    if (record->node == node->identity.self && record->run <= RUN_MAX &&
        !runs_reached(&node->record->runs, record->run, record->synced))
        roll_back(node, record->run);
    else
        positions_begin_run(node, 0);
}

bool rollback_on_remembered(struct node *node, const struct delivery *delivery)
{
    struct message_position remembered;
    if (!message_decode_position(delivery->in, &remembered))
        return false;
    if (!positions_greeted(node, delivery->from, &remembered))
        roll_back(node, remembered.run);
    return true;
}

bool rollback_meet(struct node *node, struct partition *partition, const struct state_record *state)
{
    if (!node->store || !state_obsolete(&partition->replica.accepted, state) ||
        !state_sole_voter(&partition->replica.accepted, node->identity.self))
        return true;
    if (node->record->runs.alone_born > state->shared_born) {
        node->host.ring.fatal(
            node->host.ring.context,
            "two histories: this data directory is a copy from when this node had the only "
            "replica, and has taken writes since, while the ring went on without it. Neither has "
            "been changed. ringctl set-aside keeps this one and lets the node return. To read its "
            "items, start a copy of it with a new secret, and run ringctl recover there");
        return false;
    }
    if (!replica_rolled_back(partition))
        roll_back(node, runs_current(&node->record->runs));
    return true;
}

bool rollback_admits(struct node *node, const struct contact *from, struct partition *partition,
                     const struct state_record *state)
{
    if (state_obsolete(state, &partition->replica.accepted) ||
        state_obsolete(state, &partition->route.known)) {
        if (!state->configuration)
            positions_note_divergence(node, from);
        return false;
    }
    if (state_obsolete(&partition->route.known, state) &&
        partition->route.known.stamp > state->stamp)
        route_forget_history(partition);
    return rollback_meet(node, partition, state);
}

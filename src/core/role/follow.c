#include "core/role/follow.h"

#include "core/election/election.h"
#include "core/primary/lifecycle.h"
#include "core/primary/primary.h"
#include "core/protocol/control_messages.h"
#include "core/protocol/stream_messages.h"
#include "core/replica/replica.h"
#include "core/replica/route.h"
#include "core/role/rollback.h"
#include "core/shared/contacts.h"

static void attach(struct node *node, const struct delivery *delivery,
                   const struct state_record *state)
{
    struct partition *partition = delivery->partition;
    uint32_t epoch = stamp_epoch(state->stamp);
    if (!rollback_admits(node, delivery->from, partition, state) ||
        epoch < MAX(partition->replica.promised, partition->route.epoch) ||
        node->self.room == ROOM_NONE ||
        (partition->primary && partition->primary->epoch == epoch)) {
        replica_reject(delivery->from, partition, state->stamp);
        return;
    }
    replica_promise(partition, epoch);
    primary_step_down(partition);
    election_abandon(node, partition);
    replica_detach(node, partition);
    if (partition->route.epoch < epoch)
        route_lose(node, partition);
    replica_attach(node, partition, delivery->from, state);
}

bool follow_on_state(struct node *node, const struct delivery *delivery)
{
    struct message_state message;
    struct reader intents;
    if (!message_decode_state(delivery->in, &message, &intents))
        return false;
    if (message.attachment == ATTACHMENT_NEW)
        attach(node, delivery, &message.state);
    replica_take_state(node, delivery, &message, intents);
    return true;
}

/*
 * Applies a committed state's floors, or gives the partition up if the state leaves this node out.
 */
static void conform(struct node *node, struct partition *partition,
                    const struct state_record *state)
{
    if (state_slot(state, node->identity.self) != NO_SLOT) {
        replica_set_floors(node, partition, state);
        return;
    }
    if (state_supersedes(&partition->replica.accepted, state))
        return;
    const struct store_summary *summary = store_summary(node->store, partition->index);
    if (!replica_filled(partition) && !summary->items && !summary->tombstones &&
        state_slot(&partition->replica.accepted, node->identity.self) == NO_SLOT)
        return;
    election_abandon(node, partition);
    replica_detach(node, partition);
    replica_give_up(node, partition, state);
}

bool follow_on_route(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    uint64_t committed;
    struct state_record state;
    if (!message_decode_route(delivery->in, &committed, &state))
        return false;
    if (!rollback_admits(node, delivery->from, partition, &state)) {
        message_send_superseded(delivery->from->peer, partition->index,
                                partition_latest_state(partition));
        return true;
    }
    /*
     * A listed node that has promised a later epoch rejects this primary's stream, which forces a
     * new election. The promise of any other node forces nothing, so to heed it would leave that
     * node without a route for good.
     */
    uint32_t epoch = stamp_epoch(state.stamp);
    bool outbid =
        epoch < partition->replica.promised && state_slot(&state, node->identity.self) != NO_SLOT;
    if (epoch < partition->route.epoch || outbid ||
        (partition->primary && partition->primary->epoch >= epoch))
        return true;
    election_hand_over(node, partition);
    route_learn(node, partition, delivery->from, &state, committed);
    election_note_primary(node, partition);
    if (node->store)
        conform(node, partition, &state);
    return true;
}

bool follow_on_superseded(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    struct state_record state;
    if (!message_decode_superseded(delivery->in, &state))
        return false;
    if (state_obsolete(partition_latest_state(partition), &state) &&
        rollback_admits(node, delivery->from, partition, &state)) {
        election_hand_over(node, partition);
        route_know(node, partition, &state);
    }
    return true;
}

bool follow_on_resign(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    struct message_resign resign;
    if (!message_decode_resign(delivery->in, &resign))
        return false;
    if (partition->route.primary == delivery->from && partition->route.epoch <= resign.epoch)
        route_lose(node, partition);
    if (partition->replica.source == delivery->from) {
        replica_lose_primary(partition);
        partition_review(node, partition);
    }
    if (resign.successor && node->store && resign.epoch >= partition->replica.promised)
        election_expect(node, partition, contacts_find(node, resign.successor));
    return true;
}

bool follow_on_vote(struct node *node, const struct delivery *delivery)
{
    struct message_vote vote;
    struct reader intents;
    if (!message_decode_vote(delivery->in, &vote, &intents))
        return false;
    if (rollback_meet(node, delivery->partition, &vote.state))
        election_take_vote(node, delivery, &vote, intents);
    return true;
}

void follow_lose_contact(struct node *node, struct partition *partition,
                         const struct contact *contact)
{
    if (partition->replica.source == contact)
        replica_detach(node, partition);
    if (partition->route.primary == contact)
        route_lose(node, partition);
    unsigned slot = partition->primary ? primary_slot(partition->primary, contact) : NO_SLOT;
    if (slot != NO_SLOT)
        primary_detach(partition->primary, slot);
}

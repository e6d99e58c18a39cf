#include "core/primary/commit.h"

#include "core/primary/grants.h"
#include "core/primary/lifecycle.h"
#include "core/primary/primary.h"
#include "core/primary/proposal.h"
#include "core/primary/quorum.h"
#include "core/primary/replication.h"
#include "core/protocol/request_messages.h"
#include "core/protocol/state_record.h"
#include "core/protocol/stream_messages.h"
#include "core/replica/partition.h"
#include "core/replica/replica.h"
#include "core/replica/route.h"

static void answer_early(struct primary *primary)
{
    struct replication_entry *entry;
    STAILQ_FOREACH (entry, &primary->entries, next) {
        if (!entry->early)
            continue;
        if (!quorum_may_answer_early(primary, entry))
            return;
        proposal_reply(primary->node, &entry->reply_to, OUTCOME_ANSWERED, &entry->result);
        entry->reply_to.contact = NULL;
        entry->early = false;
        primary->early--;
    }
}

/* A state record has committed. The first establishes the epoch. */
static void take_effect(struct primary *primary, const struct state_record *state)
{
    struct partition *partition = primary->partition;
    const struct state_record *accepted = &partition->replica.accepted;
    primary_move(partition, primary_retiring(primary) ? PRIMARY_RETIRING : PRIMARY_SERVING);
    partition_review(primary->node, partition);
    if (primary_retiring(primary))
        return;
    FOR_EACH_BIT (slot, primary->remote & ~state_listed(state) & ~state_listed(accepted))
        primary_detach(primary, slot);
    if (primary_serving(partition) && voters_all(state_voters(accepted)) == 1u << primary->self &&
        voters_all(state_voters(state)) == 1u << primary->self)
        primary_move(partition, PRIMARY_SOLE_VOTER);
    /* A primary hands over before it would write itself out of the owners. */
    CHECK(state_slot(state, primary->node->identity.self) == primary->self);
    route_announce(primary->node, partition, state);
    replica_set_floors(primary->node, partition, state);
}

static void tell_committed(const struct primary *primary)
{
    const struct partition *partition = primary->partition;
    FOR_EACH_BIT (slot, primary->remote)
        message_send_committed(primary->followers[slot].contact->peer, partition->index,
                               partition->replica.committed);
}

static void advance(struct primary *primary)
{
    struct partition *partition = primary->partition;
    if (!primary_established(primary) && quorum_old_leases_may_last(primary))
        return;
    uint64_t before = partition->replica.committed;
    struct replication_entry *entry;
    while ((entry = STAILQ_FIRST(&primary->entries)) && quorum_may_commit(primary, entry)) {
        CHECK(entry->stamp <= primary->last_stamp &&
              (primary_established(primary) || entry->state));
        replica_commit(partition, entry->stamp);
        if (entry->state)
            take_effect(primary, entry->state);
        proposal_reply(primary->node, &entry->reply_to, OUTCOME_ANSWERED, &entry->result);
        replication_pop(primary);
    }
    if (partition->replica.committed != before)
        tell_committed(primary);
    if (primary->early)
        answer_early(primary);
    if (primary_retiring(primary) && !entry)
        partition_review(primary->node, partition);
}

void commit_advance(struct node *node)
{
    node->primaries->commit_due = false;
    for (struct primary *primary = LIST_FIRST(&node->primaries->committing), *next; primary;
         primary = next) {
        next = LIST_NEXT(primary, committing);
        advance(primary);
    }
    grants_reconsider(node);
}

void commit_note_ack(struct node *node, struct contact *from, uint64_t written, uint64_t synced)
{
    from->to.written = MAX(from->to.written, written);
    from->to.synced = MAX(from->to.synced, synced);
    node->primaries->commit_due = true;
}

bool commit_on_ack(struct node *node, const struct delivery *delivery)
{
    struct message_ack ack;
    if (!message_decode_ack(delivery->in, &ack) || ack.written > node->primaries->offset)
        return false;
    commit_note_ack(node, delivery->from, ack.written, ack.synced);
    return true;
}

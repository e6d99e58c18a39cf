#include "core/primary/lifecycle.h"

#include <stdlib.h>

#include "core/primary/operation.h"
#include "core/primary/proposal.h"
#include "core/primary/replication.h"
#include "core/protocol/stream_messages.h"
#include "core/replica/replica.h"
#include "core/replica/route.h"
#include "core/shared/contacts.h"

void primary_begin(struct node *node, struct partition *partition, const struct state_record *state,
                   const struct election_result *result)
{
    CHECK(!partition->primary && partition->replica.promised == result->epoch);
    CHECK(result->electors & (1u << state_slot(state, node->identity.self)));
    replica_drop_stale_rows(node, partition, state);
    struct primary *primary = partition->primary = must_calloc(1, sizeof *primary);
    primary->node = node;
    primary->partition = partition;
    primary->epoch = result->epoch;
    /* Otherwise no elector need have seen a command that was shown, and it could run twice. */
    primary->previous_epoch = result->filled ? stamp_epoch(state->stamp) : 0;
    primary->last_row_stamp = stamp_opening(primary->epoch, partition->index);
    primary->last_stamp = primary->last_row_stamp - 1;
    primary->commit_at_us = result->commit_at_us;
    primary->self = state_slot(state, node->identity.self);
    primary->elector_slots = result->electors & ~(1u << primary->self);
    primary->unreconciled = result->electors;
    STAILQ_INIT(&primary->entries);
    TAILQ_INIT(&primary->waiting);

    primary_move(partition, PRIMARY_ELECTED);
    node->primaries->callbacks->began(primary);
    node->counters.elections_won++;

    unsigned attach = result->electors;
    FOR_EACH_BIT (slot, state_listed(state)) {
        struct contact *contact = contacts_find(node, state->ids[slot]);
        if (primary->elector_slots & (1u << slot))
            primary->electors[primary->elector_count++] = contact;
        if (contact_up(contact) && contact->room != ROOM_NONE)
            attach |= 1u << slot;
    }
    replicate_state(primary, *state, true, attach, (struct primary_reply){0});
    primary_note_reconciled(primary, primary->self);
}

void primary_note_reconciled(struct primary *primary, unsigned slot)
{
    primary->unreconciled &= ~(1u << slot);
    if (!primary->unreconciled) {
        primary->up_to_date |= 1u << primary->self;
        replica_set_up_to_date(primary->node, primary->partition);
    }
    partition_review(primary->node, primary->partition);
}

/* With `tell`, the coordinators of the waiting proposals are redirected. */
static void stop_serving(struct primary *primary, bool tell)
{
    if (primary_retiring(primary))
        return;
    primary_move(primary->partition,
                 primary_established(primary) ? PRIMARY_RETIRING : PRIMARY_ABORTING);
    replica_set_lease(primary->partition, 0);
    operation_abandon(primary, tell);
    primary->node->primaries->callbacks->stopped_serving(primary);
}

void primary_retire(struct primary *primary, uint64_t successor)
{
    if (primary_retiring(primary))
        return;
    primary->successor = successor;
    stop_serving(primary, true);
    route_lose(primary->node, primary->partition);
}

void primary_detach(struct primary *primary, unsigned slot)
{
    struct follower *follower = &primary->followers[slot];
    primary->node->primaries->callbacks->follower_left(primary, slot);
    follower->contact = NULL;
    primary->remote &= ~(1u << slot);
    primary->up_to_date &= ~(1u << slot);
    primary->skipped &= ~(1u << slot);
    primary->node->primaries->commit_due = true;
    partition_review(primary->node, primary->partition);
    if (primary->unreconciled && (primary->elector_slots & (1u << slot)))
        primary_retire(primary, primary->node->identity.self);
}

void primary_close(struct primary *primary)
{
    struct partition *partition = primary->partition;
    stop_serving(primary, false);
    replication_abandon(primary, false);
    primary->node->primaries->callbacks->ended(primary);
    primary_move(partition, PRIMARY_NONE);
    partition->primary = NULL;
    replica_lose_primary(partition);
    free(primary);
}

static void resign(struct primary *primary, uint64_t successor)
{
    struct node *node = primary->node;
    struct partition *partition = primary->partition;
    uint32_t epoch = primary->epoch;
    if (successor && successor != node->identity.self)
        node->counters.handovers++;
    else
        node->counters.step_downs += primary_established(primary);
    replication_abandon(primary, true);
    stop_serving(primary, true);
    primary_close(primary);
    route_resign(node, partition, epoch, successor);
    partition_review(node, partition);
}

void primary_step_down(struct partition *partition)
{
    if (partition->primary)
        resign(partition->primary, 0);
}

uint64_t primary_hand_over(struct partition *partition)
{
    struct primary *primary = partition->primary;
    if (!primary)
        return 0;
    uint64_t successor = primary->epoch == partition->replica.promised ? primary->successor : 0;
    resign(primary, successor);
    return successor;
}

bool primary_on_reject(struct node *node, const struct delivery *delivery)
{
    struct message_reject reject;
    if (!message_decode_reject(delivery->in, &reject))
        return false;
    struct primary *primary = delivery->partition->primary;
    unsigned slot = primary ? primary_slot(primary, delivery->from) : NO_SLOT;
    if (slot == NO_SLOT || primary->followers[slot].attached != reject.attached)
        return true;
    /* A follower that has promised more can be won back only by a new election. */
    if (reject.promised > primary->epoch)
        primary_retire(primary, 0);
    primary_detach(primary, slot);
    partition_review(node, delivery->partition);
    return true;
}

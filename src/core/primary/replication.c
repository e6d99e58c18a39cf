#include "core/primary/replication.h"

#include "core/primary/migration.h"
#include <stdlib.h>

#include "core/primary/stream_flow.h"
#include "core/protocol/stream_messages.h"
#include "core/replica/acks.h"
#include "core/replica/dedup.h"
#include "core/replica/intents.h"
#include "core/replica/positions.h"
#include "core/replica/replica.h"
#include "core/shared/contacts.h"
#include "core/shared/flow.h"
#include "core/shared/retention.h"

/* Copies the answer's value, so it comes before any put that could move that. */
static struct replication_entry *push(struct primary *primary, struct primary_reply reply)
{
    struct node *node = primary->node;
    struct replication_entry *entry = STAILQ_FIRST(&node->primaries->spare_entries);
    if (entry)
        STAILQ_REMOVE_HEAD(&node->primaries->spare_entries, next);
    else
        entry = must_malloc(sizeof *entry);
    entry->offset = 0;
    entry->stamp = primary->last_stamp;
    entry->voters = state_voters(&primary->partition->replica.accepted);
    entry->write_quorum = QUORUM_MAJORITY;
    entry->durability = DURABILITY_BUFFERED;
    entry->skipped = 0;
    entry->early = entry->syncs = false;
    entry->awaits_holders = HOLDERS_NONE;
    entry->state = NULL;
    entry->reply_to.contact = NULL;
    entry->result.blob = NULL;
    if (reply.reply_to && reply.result) {
        struct result *result = &entry->result;
        entry->reply_to = *reply.reply_to;
        *result = *reply.result;
        if (result->blob)
            blob_retain(result->blob);
        else if (result->value_size)
            result->blob = blob_copy(result->value, result->value_size);
        if (result->blob)
            result->value = result->blob->bytes;
    }
    if (STAILQ_EMPTY(&primary->entries))
        LIST_INSERT_HEAD(&node->primaries->committing, primary, committing);
    STAILQ_INSERT_TAIL(&primary->entries, entry, next);
    return entry;
}

void replication_pop(struct primary *primary)
{
    struct replication_entry *entry = STAILQ_FIRST(&primary->entries);
    STAILQ_REMOVE_HEAD(&primary->entries, next);
    if (STAILQ_EMPTY(&primary->entries))
        LIST_REMOVE(primary, committing);
    primary->early -= entry->early;
    if (entry->result.blob)
        blob_release(entry->result.blob);
    if (entry->state) {
        state_release(entry->state);
        free(entry->state);
    }
    STAILQ_INSERT_HEAD(&primary->node->primaries->spare_entries, entry, next);
}

static void await_acks(struct primary *primary, struct replication_entry *entry, unsigned own_flags,
                       unsigned follower_flags)
{
    primary->last_offset = entry->offset = ++primary->node->primaries->offset;
    primary->node->self.to.barrier_flags |= BARRIER_ACK | own_flags;
    FOR_EACH_BIT (slot, primary->remote)
        primary->followers[slot].contact->to.barrier_flags |= BARRIER_ACK | follower_flags;
}

uint64_t replication_ask_followers(struct primary *primary, unsigned barrier_flags)
{
    FOR_EACH_BIT (slot, primary->remote)
        primary->followers[slot].contact->to.barrier_flags |= barrier_flags;
    return ++primary->node->primaries->offset;
}

void replication_ask_sync(struct primary *primary)
{
    FOR_EACH_BIT (slot, primary->remote | 1u << primary->self)
        primary->followers[slot].contact->to.barrier_flags |= BARRIER_ACK | BARRIER_SYNC;
}

static struct request_id id_of(struct primary_reply reply)
{
    if (!reply.reply_to || !reply.reply_to->contact || !reply.result)
        return (struct request_id){0};
    return (struct request_id){reply.reply_to->contact->incarnation, reply.reply_to->tag,
                               reply.result->status};
}

static void keep_row(struct primary *primary, const struct store_key *key, const struct row *row,
                     const struct delta *delta)
{
    CHECK(row->stamp > primary->last_row_stamp && stamp_epoch(row->stamp) == primary->epoch);
    CHECK(primary->partition->replica.promised == primary->epoch &&
          !primary->partition->replica.source);
    primary->last_row_stamp = row->stamp;
    primary->expiring_writes += row->expires_s != 0;
    primary_note_expiry(primary, row->expires_s);
    if (delta)
        store_put_delta(primary->node->store, key, row, delta);
    else
        store_put(primary->node->store, key, row);
}

/* The follower is out of date from here on, until it has room and is compared. */
static void skip(struct primary *primary, unsigned slot, const struct request_id *id)
{
    struct follower *follower = &primary->followers[slot];
    if (!primary->unreconciled)
        primary->node->primaries->callbacks->follower_left(primary, slot);
    follower->missed++;
    follower->streamed_after = primary->last_stamp;
    primary->up_to_date &= ~(1u << slot);
    primary->skipped |= 1u << slot;
    message_send_skipped(follower->contact->peer, primary->partition->index, id);
}

static void write_row(struct primary *primary, const struct store_key *key, const struct row *row,
                      const struct delta *delta, struct replication_entry *entry,
                      const struct request_id *id)
{
    /* While the owners change, the one that has synced might be on its way out. */
    const struct state_record *state = &primary->partition->replica.accepted;
    entry->syncs =
        state->syncs || (state->phase == PHASE_JOINT && entry->durability == DURABILITY_ONE);
    unsigned flags =
        entry->syncs || entry->durability == DURABILITY_QUORUM ? BARRIER_SYNC : BARRIER_UNSYNCED;
    /* In `one` and `one-async` the primary is the replica that syncs at once, if it has a disk. */
    unsigned own_flags = entry->durability == DURABILITY_BUFFERED ? flags : flags | BARRIER_SYNC;
    await_acks(primary, entry, own_flags, primary->node->self.memory_only ? own_flags : flags);
    if (primary->remote)
        entry->skipped = (uint16_t)primary_spared(primary, row, entry->write_quorum);
    FOR_EACH_BIT (slot, entry->skipped)
        skip(primary, slot, id);

    struct row shared = *row;
    if (primary->remote && !row->blob && flow_is_large(primary->node, row->value_size)) {
        shared.blob = blob_copy(row->value, row->value_size);
        shared.value = shared.blob->bytes;
    }
    unsigned slots = primary->remote & ~entry->skipped;
    unsigned based = slots & stream_slots_with_base(primary, delta);
    FOR_EACH_BIT (slot, based)
        stream_send_delta(primary->node, primary->followers[slot].contact, row, delta, id);
    FOR_EACH_BIT (slot, slots & ~based)
        stream_send_row(primary->node, primary->followers[slot].contact, &shared, id);
    FOR_EACH_BIT (slot, primary->partition->replica.accepted.owners & ~primary_up(primary))
        primary->followers[slot].missed++;
    dedup_record(primary->node, id, row->stamp);
    keep_row(primary, key, &shared, delta);
    if (shared.blob != row->blob)
        blob_release(shared.blob);
}

void replicate_row(struct primary *primary, const struct store_key *key, const struct row *row,
                   const struct delta *delta, struct policy policy, bool may_be_early,
                   struct primary_reply reply)
{
    CHECK(row->stamp == ++primary->last_stamp);
    struct request_id id = id_of(reply);
    intents_fulfil(primary->partition, &id);
    if (primary_sole_voter(primary->partition))
        positions_note_lone_write(primary->node);
    /* With no journal, follower or link that could lose the answer, a write is its commit. */
    if (primary->node->config->memory_only && primary_sole_voter(primary->partition) &&
        !primary->remote && STAILQ_EMPTY(&primary->entries) &&
        reply.reply_to->contact == &primary->node->self && !reply.result->value_size) {
        keep_row(primary, key, row, delta);
        replica_commit(primary->partition, row->stamp);
        proposal_reply(primary->node, reply.reply_to, OUTCOME_ANSWERED, reply.result);
        return;
    }
    struct replication_entry *entry = push(primary, reply);
    entry->write_quorum = policy.write_quorum;
    entry->durability = policy.durability;
    const struct node *node = primary->node;
    bool leased =
        policy.write_quorum == QUORUM_ALL || !node->config->rule_count ||
        policy_reads_by_lease(node->reads_differ ? context_policy(node, key->bytes, key->size)
                                                 : node->config->policy);
    entry->awaits_holders = leased ? HOLDERS_ALL : HOLDERS_UNLIKE;
    entry->early = may_be_early && row->stamp - primary->partition->replica.committed < EARLY_MAX &&
                   policy.write_quorum != QUORUM_MAJORITY &&
                   policy.write_quorum * 2u <= mask_count(entry->voters.first);
    primary->early += entry->early;
    write_row(primary, key, row, delta, entry, &id);
}

void replication_await_all_holders(struct primary *primary)
{
    struct replication_entry *entry;
    STAILQ_FOREACH (entry, &primary->entries, next)
        if (entry->awaits_holders == HOLDERS_UNLIKE)
            entry->awaits_holders = HOLDERS_ALL;
}

void replicate_rewrite(struct primary *primary, const struct store_key *key, const struct row *row,
                       uint64_t tombstone_born, struct primary_reply reply)
{
    struct row fresh = row ? *row : (struct row){.marks = ROW_TOMBSTONE, .born = tombstone_born};
    fresh.key = key->bytes;
    fresh.key_size = key->size;
    fresh.stamp = ++primary->last_stamp;
    if (fresh.marks & ROW_TOMBSTONE)
        fresh.cas = fresh.stamp;
    struct replication_entry *entry = push(primary, reply);
    entry->awaits_holders = HOLDERS_ALL;
    /* A horizon is about to take its old version from every disk. */
    bool only_version =
        primary->eviction && retention_never_evicts(primary->node, key->bytes, key->size);
    entry->durability = only_version
                            ? DURABILITY_QUORUM
                            : context_policy(primary->node, key->bytes, key->size).durability;
    write_row(primary, key, &fresh, NULL, entry, &(struct request_id){0});
}

static void attach(struct primary *primary, const struct state_record *state, unsigned slot)
{
    struct node *node = primary->node;
    struct follower *follower = &primary->followers[slot];
    follower->contact = contacts_find(node, state->ids[slot]);
    follower->first = node->primaries->offset + 1;
    follower->attached = follower->streamed_after = state->stamp;
    follower->attached_us = node->now.steady_us;
    node->primaries->callbacks->follower_joined(primary, slot);
    if (slot != primary->self)
        primary->remote |= 1u << slot;
}

void replicate_state(struct primary *primary, struct state_record state, bool changes_reads,
                     unsigned attach_slots, struct primary_reply reply)
{
    struct partition *partition = primary->partition;
    CHECK(partition->replica.promised == primary->epoch && !partition->replica.source);
    CHECK(!primary_established(primary) ||
          (state.horizon >= partition->replica.accepted.horizon &&
           state.tombstones >= partition->replica.accepted.tombstones &&
           state.configuration >= partition->replica.accepted.configuration));
    migration_seal(primary, &state);
    state.stamp = ++primary->last_stamp;
    if (changes_reads)
        state.changed = state.stamp;
    FOR_EACH_BIT (slot, attach_slots)
        attach(primary, &state, slot);
    unsigned resumed = primary_resumable(primary);
    primary->skipped &= ~resumed;
    FOR_EACH_BIT (slot, resumed)
        primary->node->primaries->callbacks->follower_joined(primary, slot);
    state.syncs = voters_all(state_voters(&state)) & ~primary_working(primary);

    /* The record that ends a joint phase is itself committed under it. */
    bool concludes =
        primary_established(primary) && partition->replica.accepted.phase == PHASE_JOINT;
    struct voters voters = state_voters(concludes ? &partition->replica.accepted : &state);
    struct replication_entry *entry = push(primary, reply);
    entry->voters = voters;
    entry->awaits_holders = changes_reads ? HOLDERS_ALL : HOLDERS_NONE;
    entry->durability = DURABILITY_QUORUM;
    entry->state = must_calloc(1, sizeof state);
    state_hold(entry->state, &state);
    await_acks(primary, entry, BARRIER_SYNC, BARRIER_SYNC);
    primary->state_offset = entry->offset;

    struct request_id id = id_of(reply);
    struct message_state message = {.state = state, .id = id};
    FOR_EACH_BIT (slot, primary->remote) {
        message.attachment = attach_slots & (1u << slot) ? ATTACHMENT_NEW
                             : resumed & (1u << slot)    ? ATTACHMENT_RESUMED
                                                         : ATTACHMENT_KEPT;
        message_send_state(primary->followers[slot].contact->peer, partition->index, &message,
                           partition->replica.intents.items, partition->replica.intents.count);
    }
    dedup_record(primary->node, &id, state.stamp);
    replica_accept(primary->node, partition, &state);
    if (primary_sole_voter(partition) && voters_all(voters) != 1u << primary->self)
        primary_move(partition, PRIMARY_SERVING);
}

void replicate_refusal(struct primary *primary, struct primary_reply reply)
{
    struct request_id id = id_of(reply);
    FOR_EACH_BIT (slot, primary->remote)
        message_send_refused(primary->followers[slot].contact->peer, primary->partition->index,
                             primary->last_stamp, &id);
    dedup_record(primary->node, &id, primary->last_stamp);
}

void replicate_wait(struct primary *primary, bool confirmed, struct primary_reply reply)
{
    struct replication_entry *entry = push(primary, reply);
    if (!confirmed)
        await_acks(primary, entry, 0, 0);
    primary->node->primaries->commit_due = true;
}

void replication_abandon(struct primary *primary, bool tell)
{
    while (!STAILQ_EMPTY(&primary->entries)) {
        if (tell)
            proposal_reply(primary->node, &STAILQ_FIRST(&primary->entries)->reply_to,
                           OUTCOME_UNDECIDED, NULL);
        replication_pop(primary);
    }
}

void replication_send_barrier(struct node *node, struct contact *contact)
{
    struct message_barrier barrier = {node->primaries->offset, contact->to.barrier_flags};
    if (!barrier.flags)
        return;
    contact->to.barrier_flags = 0;
    if (barrier.flags & BARRIER_ACK)
        contact->to.barrier = barrier.offset;
    if (contact == &node->self)
        acks_take_barrier(node, contact, barrier.offset, barrier.flags);
    else
        message_send_barrier(contact->peer, &barrier);
}

void replication_close(struct node *node)
{
    for (struct replication_entry *entry = STAILQ_FIRST(&node->primaries->spare_entries), *next;
         entry; entry = next) {
        next = STAILQ_NEXT(entry, next);
        free(entry);
    }
}

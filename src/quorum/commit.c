#include <stdlib.h>

#include "quorum/coordinator.h"
#include "quorum/intent.h"
#include "quorum/replica.h"
#include "quorum/rollback.h"
#include "quorum/route.h"
#include "repair/compare.h"

/* How far writes that were answered early may run ahead of their commit. */
#define EARLY_MAX 1024

/* Which lease holders must have an entry. */
enum holders {
    HOLDERS_NONE,
    HOLDERS_UNLIKE, /* those that lease other keys than this node does, and so perhaps this one */
    HOLDERS_ALL,
};

struct pending {
    STAILQ_ENTRY(pending) next;
    uint64_t ordinal;     /* 0 if it needs no acknowledgement */
    uint64_t stamp;       /* the last that was given out, up to and including this entry */
    struct voters voters; /* as they were when it was made */
    uint8_t write_quorum, durability;
    uint16_t skipped; /* slots that were not sent its row */
    bool early, syncs;
    uint8_t awaits_holders;
    struct state *state;
    struct asker asker; /* no contact: nobody waits */
    struct result result;
};

void asker_answer(struct node *node, const struct asker *asker, enum outcome outcome,
                  const struct result *result)
{
    struct contact *to = asker->contact;
    if (to == &node->self) {
        coordinator_answer(node, asker->tag, asker->attempt, outcome, result);
    } else if (to && to->session == asker->session) {
        size_t start = peer_begin(to->peer, MESSAGE_RESULT);
        buffer_put_u64(&to->peer->out, asker->tag);
        buffer_put_u8(&to->peer->out, asker->attempt);
        buffer_put_u8(&to->peer->out, outcome);
        if (result)
            result_encode(&to->peer->out, result);
        peer_end(to->peer, start);
    }
}

/* Copies the answer's value, so it comes before any put that could move that. */
static struct pending *push(struct lead *lead, struct answer answer)
{
    struct node *node = lead->node;
    struct pending *pending = STAILQ_FIRST(&node->spare_pendings);
    if (pending)
        STAILQ_REMOVE_HEAD(&node->spare_pendings, next);
    else
        pending = must_malloc(sizeof *pending);
    pending->ordinal = 0;
    pending->stamp = lead->last_stamp;
    pending->voters = state_voters(&lead->partition->accepted);
    pending->write_quorum = QUORUM_MAJORITY;
    pending->durability = DURABILITY_BUFFERED;
    pending->skipped = 0;
    pending->early = pending->syncs = false;
    pending->awaits_holders = HOLDERS_NONE;
    pending->state = NULL;
    pending->asker.contact = NULL;
    pending->result.blob = NULL;
    if (answer.asker && answer.result) {
        struct result *result = &pending->result;
        pending->asker = *answer.asker;
        *result = *answer.result;
        if (result->blob)
            blob_retain(result->blob);
        else if (result->value_size)
            result->blob = blob_copy(result->value, result->value_size);
        if (result->blob)
            result->value = result->blob->bytes;
    }
    if (STAILQ_EMPTY(&lead->pendings))
        LIST_INSERT_HEAD(&node->committing, lead, committing);
    STAILQ_INSERT_TAIL(&lead->pendings, pending, next);
    return pending;
}

static void pop(struct lead *lead)
{
    struct pending *pending = STAILQ_FIRST(&lead->pendings);
    STAILQ_REMOVE_HEAD(&lead->pendings, next);
    if (STAILQ_EMPTY(&lead->pendings))
        LIST_REMOVE(lead, committing);
    lead->early -= pending->early;
    if (pending->result.blob)
        blob_release(pending->result.blob);
    if (pending->state)
        free(pending->state);
    STAILQ_INSERT_HEAD(&lead->node->spare_pendings, pending, next);
}

static void await_acks(struct lead *lead, struct pending *pending, unsigned own_flags,
                       unsigned follower_flags)
{
    lead->last_ordinal = pending->ordinal = ++lead->node->ordinal;
    lead->node->self.mark_flags |= MARK_DUE | own_flags;
    FOR_EACH_BIT (slot, lead->remote)
        lead->followers[slot].contact->mark_flags |= MARK_DUE | follower_flags;
}

uint64_t commit_ask_followers(struct lead *lead, unsigned mark_flags)
{
    FOR_EACH_BIT (slot, lead->remote)
        lead->followers[slot].contact->mark_flags |= mark_flags;
    return ++lead->node->ordinal;
}

static struct ticket ticket_of(struct answer answer)
{
    if (!answer.asker || !answer.asker->contact || !answer.result)
        return (struct ticket){0};
    return (struct ticket){answer.asker->contact->incarnation, answer.asker->tag,
                           answer.result->status};
}

static void keep_row(struct lead *lead, const struct store_key *key, const struct row *row)
{
    CHECK(row->stamp > lead->last_row_stamp && stamp_epoch(row->stamp) == lead->epoch);
    CHECK(lead->partition->promised == lead->epoch && !lead->partition->source);
    lead->last_row_stamp = row->stamp;
    if (row->expires_s && row->expires_s < lead->next_expiry_s)
        lead->next_expiry_s = row->expires_s;
    store_put(lead->node->store, key, row);
}

/* The follower is out of step from here on, until it has room and is compared. */
static void skip(struct lead *lead, unsigned slot, const struct ticket *ticket)
{
    struct follower *follower = &lead->followers[slot];
    if (!lead->unsettled)
        compare_abandon(follower);
    follower->missed++;
    lead->in_step &= ~(1u << slot);
    lead->skipped |= 1u << slot;
    size_t start = message_begin(follower->contact, MESSAGE_SKIPPED, lead->partition);
    ticket_encode(&follower->contact->peer->out, ticket);
    peer_end(follower->contact->peer, start);
}

static void write_row(struct lead *lead, const struct store_key *key, const struct row *row,
                      struct pending *pending, const struct ticket *ticket)
{
    /* While the owners change, the one that has synced might be on its way out. */
    const struct state *state = &lead->partition->accepted;
    pending->syncs =
        state->syncs || (state->phase == PHASE_JOINT && pending->durability == DURABILITY_ONE);
    unsigned flags =
        pending->syncs || pending->durability == DURABILITY_QUORUM ? MARK_SYNC : MARK_LOOSE;
    /* In `one` and `one-async` the primary is the replica that syncs at once, if it has a disk. */
    unsigned own_flags = pending->durability == DURABILITY_BUFFERED ? flags : flags | MARK_SYNC;
    await_acks(lead, pending, own_flags, lead->node->self.memory_only ? own_flags : flags);
    if (lead->remote && !(row->marks & ROW_TOMBSTONE))
        pending->skipped = (uint16_t)lead_spared(lead, pending->write_quorum);
    FOR_EACH_BIT (slot, pending->skipped)
        skip(lead, slot, ticket);

    FOR_EACH_BIT (slot, lead->remote & ~pending->skipped) {
        struct peer *peer = lead->followers[slot].contact->peer;
        size_t start = peer_begin(peer, MESSAGE_WRITE);
        row_encode(&peer->out, row);
        ticket_encode(&peer->out, ticket);
        peer_end(peer, start);
    }
    FOR_EACH_BIT (slot, lead->partition->accepted.owners & ~lead_up(lead))
        lead->followers[slot].missed++;
    witness_record(lead->node, ticket, row->stamp);
    keep_row(lead, key, row);
}

void commit_row(struct lead *lead, const struct store_key *key, const struct row *row,
                struct policy policy, bool may_be_early, struct answer answer)
{
    CHECK(row->stamp == ++lead->last_stamp);
    struct ticket ticket = ticket_of(answer);
    intent_fulfil(lead->partition, &ticket);
    rollback_note_lone_write(lead->node, lead->partition);
    /* With no journal, follower or link that could lose the answer, a write is its commit. */
    if (lead->node->config->memory_only && lead->partition->sole && !lead->remote &&
        STAILQ_EMPTY(&lead->pendings) && answer.asker->contact == &lead->node->self &&
        !answer.result->value_size) {
        keep_row(lead, key, row);
        lead->partition->committed = row->stamp;
        asker_answer(lead->node, answer.asker, OUTCOME_ANSWERED, answer.result);
        return;
    }
    struct pending *pending = push(lead, answer);
    pending->write_quorum = policy.write_quorum;
    pending->durability = policy.durability;
    bool leased = policy.write_quorum == QUORUM_ALL || !lead->node->config->rule_count ||
                  policy_reads_by_lease(core_policy(lead->node, key->bytes, key->size));
    pending->awaits_holders = leased ? HOLDERS_ALL : HOLDERS_UNLIKE;
    pending->early = may_be_early && row->stamp - lead->partition->committed < EARLY_MAX &&
                     policy.write_quorum != QUORUM_MAJORITY &&
                     policy.write_quorum * 2u <= mask_count(pending->voters.first);
    lead->early += pending->early;
    write_row(lead, key, row, pending, &ticket);
}

void commit_rewrite(struct lead *lead, const struct store_key *key, const struct row *row,
                    uint64_t tombstone_born, struct answer answer)
{
    struct row fresh = row ? *row : (struct row){.marks = ROW_TOMBSTONE, .born = tombstone_born};
    fresh.key = key->bytes;
    fresh.key_size = key->size;
    fresh.stamp = ++lead->last_stamp;
    if (fresh.marks & ROW_TOMBSTONE)
        fresh.cas = fresh.stamp;
    struct pending *pending = push(lead, answer);
    pending->awaits_holders = HOLDERS_ALL;
    pending->durability = core_policy(lead->node, key->bytes, key->size).durability;
    write_row(lead, key, &fresh, pending, &(struct ticket){0});
}

static void attach(struct lead *lead, const struct state *state, unsigned slot)
{
    struct node *node = lead->node;
    struct follower *follower = &lead->followers[slot];
    follower->contact = core_contact(node, state->ids[slot]);
    follower->first = node->ordinal + 1;
    follower->attached = state->stamp;
    follower->attached_us = node->now.steady_us;
    follower->compare_at_us = 0;
    if (slot != lead->self)
        lead->remote |= 1u << slot;
}

void commit_state(struct lead *lead, struct state state, bool changes_reads, unsigned attach_slots,
                  struct answer answer)
{
    struct partition *partition = lead->partition;
    CHECK(partition->promised == lead->epoch && !partition->source);
    CHECK(!lead->established || (state.horizon >= partition->accepted.horizon &&
                                 state.tombstones >= partition->accepted.tombstones &&
                                 state.configuration >= partition->accepted.configuration));
    state.stamp = ++lead->last_stamp;
    if (changes_reads)
        state.changed = state.stamp;
    FOR_EACH_BIT (slot, attach_slots)
        attach(lead, &state, slot);
    unsigned resumed = lead_resumable(lead);
    lead->skipped &= ~resumed;
    FOR_EACH_BIT (slot, resumed)
        lead->followers[slot].compare_at_us = 0;
    state.syncs = voters_all(state_voters(&state)) & ~lead_working(lead);

    /* The record that ends a joint phase is itself committed under it. */
    bool concludes = lead->established && partition->accepted.phase == PHASE_JOINT;
    struct voters voters = state_voters(concludes ? &partition->accepted : &state);
    struct pending *pending = push(lead, answer);
    pending->voters = voters;
    pending->awaits_holders = changes_reads ? HOLDERS_ALL : HOLDERS_NONE;
    pending->durability = DURABILITY_QUORUM;
    pending->state = must_malloc(sizeof state);
    *pending->state = state;
    await_acks(lead, pending, MARK_SYNC, MARK_SYNC);
    lead->state_ordinal = pending->ordinal;

    struct ticket ticket = ticket_of(answer);
    FOR_EACH_BIT (slot, lead->remote) {
        struct contact *to = lead->followers[slot].contact;
        size_t start = message_begin(to, MESSAGE_STATE, partition);
        buffer_put_u8(&to->peer->out, attach_slots & (1u << slot) ? ATTACHMENT_NEW
                                      : resumed & (1u << slot)    ? ATTACHMENT_RESUMED
                                                                  : ATTACHMENT_KEPT);
        state_encode(&to->peer->out, &state);
        intents_encode(&to->peer->out, partition);
        ticket_encode(&to->peer->out, &ticket);
        peer_end(to->peer, start);
    }
    witness_record(lead->node, &ticket, state.stamp);
    replica_accept(lead->node, partition, &state);
    partition->sole &= voters_all(voters) == 1u << lead->self;
}

void commit_refusal(struct lead *lead, struct answer answer)
{
    struct ticket ticket = ticket_of(answer);
    FOR_EACH_BIT (slot, lead->remote) {
        struct contact *to = lead->followers[slot].contact;
        size_t start = message_begin(to, MESSAGE_REFUSED, lead->partition);
        buffer_put_u64(&to->peer->out, lead->last_stamp);
        ticket_encode(&to->peer->out, &ticket);
        peer_end_lazily(to->peer, start);
    }
    witness_record(lead->node, &ticket, lead->last_stamp);
}

void commit_wait(struct lead *lead, bool confirmed, struct answer answer)
{
    struct pending *pending = push(lead, answer);
    if (!confirmed)
        await_acks(lead, pending, 0, 0);
    lead->node->commit_due = true;
}

struct acks {
    unsigned written, synced;
    unsigned expected; /* written, or sent to a follower that still answers */
    unsigned memory_only;
    unsigned told; /* written, or told that the row was skipped, which ends its lease */
};

static struct acks acks_of(const struct lead *lead, uint64_t ordinal, unsigned skipped)
{
    struct acks acks = {0};
    FOR_EACH_BIT (slot, lead->remote | (1u << lead->self)) {
        const struct contact *contact = lead->followers[slot].contact;
        if (lead->followers[slot].first > ordinal)
            continue;
        acks.written |= (unsigned)(contact->written >= ordinal) << slot;
        acks.synced |= (unsigned)(contact->synced >= ordinal) << slot;
        acks.expected |= (unsigned)contact->peer->up << slot;
        acks.memory_only |= (unsigned)contact->memory_only << slot;
    }
    acks.told = acks.written;
    acks.written &= ~skipped;
    acks.synced &= ~skipped;
    acks.expected = (acks.expected & ~skipped) | acks.written;
    return acks;
}

/* Where some owners have no disk, those that have one make the syncs that the entry is due. */
static bool awaits_a_disk(const struct lead *lead, const struct pending *pending, struct acks acks)
{
    unsigned disks = acks.expected & voters_all(pending->voters) & ~acks.memory_only;
    if (!disks || pending->durability < DURABILITY_ONE)
        return false;
    disks &= lead_working(lead) | acks.synced;
    unsigned due = pending->durability == DURABILITY_ONE
                       ? 1
                       : quorum_size(pending->write_quorum, mask_count(pending->voters.first));
    return mask_count(acks.synced & disks) < MIN(due, mask_count(disks));
}

/* The slots that count towards W under the entry's durability. */
static unsigned counted(const struct lead *lead, const struct pending *pending, struct acks acks)
{
    unsigned voters = voters_all(pending->voters);
    if (acks.memory_only && awaits_a_disk(lead, pending, acks))
        return 0;
    if (pending->syncs || pending->durability == DURABILITY_QUORUM)
        return acks.synced & voters;
    if (pending->durability == DURABILITY_ONE && !(acks.synced & voters))
        return 0;
    return acks.written & voters;
}

static bool lease_holder_lacks(const struct lead *lead, unsigned written, enum holders holders)
{
    const struct node *node = lead->node;
    if (lead->leases_until_us <= node->now.steady_us)
        return false;
    FOR_EACH_BIT (slot, state_listed(&lead->partition->known) & ~written) {
        const struct follower *follower = &lead->followers[slot];
        if (follower->lease_until_us > node->now.steady_us &&
            (holders == HOLDERS_ALL || follower->leased_keys != node->self.leased_keys))
            return true;
    }
    return false;
}

static bool may_commit(const struct lead *lead, struct pending *pending)
{
    if (!pending->ordinal)
        return true;
    struct acks acks = acks_of(lead, pending->ordinal, pending->skipped);
    unsigned have = counted(lead, pending, acks);
    if (!voters_agree(pending->voters, have) ||
        (pending->awaits_holders && lease_holder_lacks(lead, acks.told, pending->awaits_holders)))
        return false;
    if (pending->write_quorum == QUORUM_MAJORITY || pending->write_quorum == QUORUM_ALL)
        return true;

    unsigned needed = MIN(pending->write_quorum, mask_count(pending->voters.first));
    if (mask_count(have) >= needed)
        return true;
    if (mask_count(acks.expected & voters_all(pending->voters)) >= needed)
        return false;
    /* A majority has it, so it stands; but it is not what the client asked for. */
    pending->result.status = STATUS_IN_DOUBT;
    return true;
}

unsigned commit_received(const struct lead *lead, uint64_t ordinal)
{
    unsigned slots = 0;
    FOR_EACH_BIT (slot, lead->remote) {
        const struct follower *follower = &lead->followers[slot];
        uint64_t received = MAX(follower->contact->received, follower->contact->written);
        slots |= (unsigned)(received >= MAX(ordinal, follower->first)) << slot;
    }
    return slots;
}

bool commit_covered(const struct lead *lead, unsigned slots)
{
    const struct partition *partition = lead->partition;
    slots |= 1u << lead->self;
    return voters_agree(state_voters(&partition->accepted), slots) &&
           partition->accepted.changed <= partition->committed &&
           !lease_holder_lacks(lead, slots, HOLDERS_ALL);
}

bool commit_possible(const struct lead *lead)
{
    const struct pending *pending = STAILQ_FIRST(&lead->pendings);
    return !pending || !pending->ordinal ||
           voters_agree(pending->voters,
                        acks_of(lead, pending->ordinal, pending->skipped).expected);
}

static void answer_early(struct lead *lead)
{
    struct pending *pending;
    STAILQ_FOREACH (pending, &lead->pendings, next) {
        if (!pending->early)
            continue;
        struct acks acks = acks_of(lead, pending->ordinal, pending->skipped);
        if (mask_count(counted(lead, pending, acks)) < pending->write_quorum ||
            lease_holder_lacks(lead, acks.told, pending->awaits_holders))
            return;
        asker_answer(lead->node, &pending->asker, OUTCOME_ANSWERED, &pending->result);
        pending->asker.contact = NULL;
        pending->early = false;
        lead->early--;
    }
}

static void take_effect(struct lead *lead, const struct state *state)
{
    struct partition *partition = lead->partition;
    lead->established = true;
    core_review(lead->node, partition);
    if (lead->retiring)
        return;
    FOR_EACH_BIT (slot, lead->remote & ~state_listed(state) & ~state_listed(&partition->accepted))
        lead_detach(lead, slot);
    partition->sole = voters_all(state_voters(&partition->accepted)) == 1u << lead->self &&
                      voters_all(state_voters(state)) == 1u << lead->self;
    route_announce(lead->node, partition, state);
}

static void tell_committed(const struct lead *lead)
{
    FOR_EACH_BIT (slot, lead->remote) {
        struct contact *to = lead->followers[slot].contact;
        size_t start = message_begin(to, MESSAGE_COMMITTED, lead->partition);
        buffer_put_u64(&to->peer->out, lead->partition->committed);
        peer_end_lazily(to->peer, start);
    }
}

/* An owner that has been attached in this epoch has given up its lease. */
static bool old_leases_may_last(const struct lead *lead)
{
    return lead->node->now.steady_us < lead->commit_at_us &&
           (lead->partition->accepted.owners & ~acks_of(lead, lead->state_ordinal, 0).written);
}

static void advance(struct lead *lead)
{
    struct partition *partition = lead->partition;
    if (!lead->established && old_leases_may_last(lead))
        return;
    uint64_t before = partition->committed;
    struct pending *pending;
    while ((pending = STAILQ_FIRST(&lead->pendings)) && may_commit(lead, pending)) {
        CHECK(pending->stamp <= lead->last_stamp && (lead->established || pending->state));
        partition->committed = MAX(partition->committed, pending->stamp);
        if (pending->state)
            take_effect(lead, pending->state);
        asker_answer(lead->node, &pending->asker, OUTCOME_ANSWERED, &pending->result);
        pop(lead);
    }
    if (partition->committed != before)
        tell_committed(lead);
    if (lead->early)
        answer_early(lead);
    if (lead->retiring && !pending)
        core_review(lead->node, partition);
}

void commit_advance(struct node *node)
{
    node->commit_due = false;
    for (struct lead *lead = LIST_FIRST(&node->committing), *next; lead; lead = next) {
        next = LIST_NEXT(lead, committing);
        advance(lead);
    }
    node->grants_due |= node->grants.size > 0;
}

void commit_abandon(struct lead *lead, bool tell)
{
    while (!STAILQ_EMPTY(&lead->pendings)) {
        if (tell)
            asker_answer(lead->node, &STAILQ_FIRST(&lead->pendings)->asker, OUTCOME_UNDECIDED,
                         NULL);
        pop(lead);
    }
}

void commit_mark(struct node *node, struct contact *contact)
{
    unsigned flags = contact->mark_flags;
    contact->mark_flags = 0;
    if (flags & MARK_DUE)
        contact->marked = node->ordinal;
    if (contact == &node->self) {
        replica_mark(node, contact, node->ordinal, flags);
        return;
    }
    size_t start = peer_begin(contact->peer, MESSAGE_MARK);
    buffer_put_u64(&contact->peer->out, node->ordinal);
    buffer_put_u8(&contact->peer->out, (uint8_t)flags);
    peer_end(contact->peer, start);
}

void commit_note_ack(struct node *node, struct contact *from, uint64_t written, uint64_t synced)
{
    from->written = MAX(from->written, written);
    from->synced = MAX(from->synced, synced);
    node->commit_due = true;
}

bool commit_on_received(struct node *node, const struct delivery *delivery)
{
    uint64_t ordinal = reader_u64(delivery->in);
    if (delivery->in->failed || ordinal > node->ordinal)
        return false;
    delivery->from->received = ordinal;
    node->grants_due = true;
    return true;
}

bool commit_on_ack(struct node *node, const struct delivery *delivery)
{
    uint64_t written = reader_u64(delivery->in), synced = reader_u64(delivery->in);
    if (delivery->in->failed || written > node->ordinal || synced > written)
        return false;
    commit_note_ack(node, delivery->from, written, synced);
    return true;
}

void commit_close(struct node *node)
{
    for (struct pending *pending = STAILQ_FIRST(&node->spare_pendings), *next; pending;
         pending = next) {
        next = STAILQ_NEXT(pending, next);
        free(pending);
    }
}

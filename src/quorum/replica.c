#include "quorum/replica.h"

#include "quorum/election.h"
#include "quorum/intent.h"
#include "quorum/lease.h"
#include "quorum/rollback.h"
#include "quorum/route.h"
#include "ring/ring_time.h"

/*
 * Stored for a partition:  version:1 promised:4 standing:1 state
 * Stored for the node:     version:1 boot_id:8 loose:1 vouches:1 running:1 time_mark runs
 * Version 1 has a shorter state, and ends the node's record after `vouches`.
 */
#define STORED_VERSION 2

enum standing {
    STANDING_BEHIND,
    STANDING_FILLED,
    STANDING_ROLLED_BACK,
};

void replica_save(struct node *node, const struct partition *partition)
{
    CHECK(!(partition->filled && partition->rolled_back));
    struct buffer out = {0};
    buffer_put_u8(&out, STORED_VERSION);
    buffer_put_u32(&out, partition->promised);
    buffer_put_u8(&out, partition->rolled_back ? STANDING_ROLLED_BACK : partition->filled);
    state_encode(&out, &partition->accepted);
    store_put_state(node->store, partition->index, out.bytes, out.size);
    buffer_free(&out);
}

void replica_put_node(struct node *node)
{
    struct buffer out = {0};
    buffer_put_u8(&out, STORED_VERSION);
    buffer_put_u64(&out, node->config->boot_id);
    buffer_put_u8(&out, node->loose);
    buffer_put_u8(&out, node->vouches);
    buffer_put_u8(&out, !node->withdrawn);
    ring_time_mark(node->ring, node->config->boot_id, &out);
    rollback_encode(node, &out);
    store_put_state(node->store, node->shape.partitions, out.bytes, out.size);
    buffer_free(&out);
}

void replica_save_node(struct node *node)
{
    replica_put_node(node);
    core_sync(node);
}

static bool is_voter(const struct node *node, const struct state *state)
{
    return voters_all(state_voters(state)) & (1u << state_slot(state, node->shape.self));
}

static unsigned read_version(struct reader *in)
{
    unsigned version = reader_u8(in);
    in->failed |= !version || version > STORED_VERSION;
    return version;
}

static bool load_partition(struct node *node, struct partition *partition)
{
    struct reader in = store_get_state(node->store, partition->index);
    partition->filled = node->shape.self == node->shape.founder;
    if (in.left) {
        unsigned version = read_version(&in);
        partition->promised = reader_u32(&in);
        unsigned standing = reader_u8(&in);
        partition->filled = standing == STANDING_FILLED;
        partition->rolled_back = standing == STANDING_ROLLED_BACK;
        bool lone = ring_member_count(node->ring) == 1;
        if (version == 1
                ? !state_decode_version_1(&in, node->shape.founder, lone, &partition->accepted)
                : !state_decode(&in, &partition->accepted))
            return false;
    }
    partition->voter = is_voter(node, &partition->accepted);
    partition->gap = stamp_first(partition->promised) | STAMP_SEQUENCE_MAX;
    if (node->vouches)
        partition->vouched_until_us = node->now.steady_us + LEASE_HONOURED_US;
    return true;
}

/* Gives up the claim to have every write, wherever it may have acknowledged one unsynced. */
static void fall_behind(struct node *node)
{
    unsigned count = 0;
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        struct partition *partition = &node->partitions[i];
        if (!partition->filled || !partition->accepted.stamp ||
            (partition->accepted.syncs && !node->config->memory_only))
            continue;
        partition->filled = false;
        replica_save(node, partition);
        count++;
    }
    if (count && !node->config->memory_only)
        ring_log(node->ring, LOG_LEVEL_WARNING,
                 "unsynced writes may be gone; %u partitions are checked with their other owners",
                 count);
}

bool replica_open(struct node *node)
{
    bool loose = false, rebooted = false;
    struct reader in = store_get_state(node->store, node->shape.partitions);
    if (in.left) {
        unsigned version = read_version(&in);
        rebooted = reader_u64(&in) != node->config->boot_id;
        loose = reader_u8(&in);
        node->vouches = reader_u8(&in);
        if (version >= 2) {
            if (reader_u8(&in))
                ring_log(node->ring, LOG_LEVEL_WARNING, "the last run did not stop cleanly");
            ring_time_resume(node->ring, node->config->boot_id, &in);
            rollback_open(node, &in);
        }
    }
    for (uint32_t i = 0; i < node->shape.partitions && !in.failed; i++)
        in.failed = !load_partition(node, &node->partitions[i]);
    if (in.failed)
        return false;
    if (node->config->memory_only || (loose && (rebooted || !rollback_kept_unsynced(node))))
        fall_behind(node);
    rollback_begin_run(node);
    return true;
}

void replica_promise(struct partition *partition, uint32_t epoch)
{
    CHECK(epoch >= partition->promised);
    partition->promised = epoch;
}

void replica_accept(struct node *node, struct partition *partition, const struct state *state)
{
    if (state->changed != partition->accepted.changed)
        partition->lease_until_us = 0;
    bool loosens = partition->accepted.syncs && !state->syncs;
    partition->accepted = *state;
    partition->voter = is_voter(node, state);
    partition->intents_version = 1;
    replica_save(node, partition);
    if (loosens)
        node->ack_barrier = store_progress(node->store)->appended;
}

void replica_conform(struct node *node, struct partition *partition, const struct state *state)
{
    if (state_slot(state, node->shape.self) != NO_SLOT) {
        store_set_floors(node->store, partition->index, state->horizon, state->tombstones);
        return;
    }
    if (state_supersedes(&partition->accepted, state))
        return;
    const struct store_summary *summary = store_summary(node->store, partition->index);
    if (!partition->filled && !summary->items && !summary->tombstones &&
        state_slot(&partition->accepted, node->shape.self) == NO_SLOT)
        return;
    /* The state stays, so that a node that missed the move can learn of it here. */
    lead_step_down(node, partition);
    election_abandon(partition);
    replica_detach(node, partition);
    partition->filled = partition->rolled_back = false;
    replica_promise(partition, MAX(partition->promised, stamp_epoch(state->stamp)));
    intents_replace(node, partition, (struct reader){0});
    replica_accept(node, partition, state);
    store_clear(node->store, partition->index);
}

static void reject(struct contact *to, const struct partition *partition, uint64_t attached)
{
    size_t start = message_begin(to, MESSAGE_REJECT, partition);
    buffer_put_u64(&to->peer->out, attached);
    buffer_put_u32(&to->peer->out, partition->promised);
    peer_end(to->peer, start);
}

void replica_detach(struct node *node, struct partition *partition)
{
    if (partition->source && partition->source->peer)
        reject(partition->source, partition, partition->attached);
    partition->source = NULL;
    partition->in_step = false;
    partition->lease_until_us = 0;
    core_review(node, partition);
}

void replica_set_filled(struct node *node, struct partition *partition)
{
    partition->in_step = true;
    if (!partition->filled) {
        partition->filled = true;
        partition->rolled_back = false;
        node->counters.refills++;
        replica_save(node, partition);
    }
}

static bool follows(const struct delivery *delivery, uint64_t stamp)
{
    return delivery->partition->source == delivery->from &&
           stamp_epoch(stamp) == delivery->partition->promised;
}

bool replica_on_write(struct node *node, const struct delivery *delivery)
{
    struct row row;
    struct ticket ticket;
    if (!row_decode(delivery->in, &row) || !ticket_decode(delivery->in, &ticket))
        return false;
    if (!follows(delivery, row.stamp))
        return true;
    if (!room_follows(node->self.room, delivery->partition->voter)) {
        replica_detach(node, delivery->partition);
        return true;
    }
    /* The stream's stamps are above all that this replica has, so it need not look. */
    store_put(node->store, &delivery->key, &row);
    witness_record(node, &ticket, row.stamp);
    intent_fulfil(delivery->partition, &ticket);
    node->requests += ticket.origin != 0;
    return true;
}

bool replica_on_refused(struct node *node, const struct delivery *delivery)
{
    uint64_t stamp = reader_u64(delivery->in);
    struct ticket ticket;
    if (!ticket_decode(delivery->in, &ticket))
        return false;
    if (follows(delivery, stamp))
        witness_record(node, &ticket, stamp);
    return true;
}

bool replica_on_skipped(struct node *node, const struct delivery *delivery)
{
    (void)node;
    struct partition *partition = delivery->partition;
    struct ticket ticket;
    if (!ticket_decode(delivery->in, &ticket))
        return false;
    if (partition->source == delivery->from) {
        partition->in_step = false;
        partition->lease_until_us = 0;
        partition->gap = stamp_first(partition->promised) | STAMP_SEQUENCE_MAX;
        intent_fulfil(partition, &ticket);
    }
    return true;
}

static void attach(struct node *node, const struct delivery *delivery, const struct state *state)
{
    struct partition *partition = delivery->partition;
    uint64_t stamp = state->stamp;
    if (!rollback_admits(node, delivery->from, partition, state) ||
        stamp_epoch(stamp) < MAX(partition->promised, partition->epoch) ||
        node->self.room == ROOM_NONE ||
        (partition->lead && partition->lead->epoch == stamp_epoch(stamp))) {
        reject(delivery->from, partition, stamp);
        return;
    }
    replica_promise(partition, stamp_epoch(stamp));
    lead_step_down(node, partition);
    election_abandon(partition);
    replica_detach(node, partition);
    if (partition->epoch < partition->promised)
        route_lose(node, partition);
    CHECK(!partition->lead);
    rollback_discard(node, partition, state);
    partition->source = delivery->from;
    partition->attached = stamp;
    bool opening = stamp == stamp_opening(partition->promised, partition->index);
    partition->gap = opening ? MIN(partition->gap, stamp_first(partition->promised) - 1) : stamp;
}

bool replica_on_state(struct node *node, const struct delivery *delivery)
{
    unsigned attachment = reader_u8(delivery->in);
    struct state state;
    struct ticket ticket;
    bool valid = state_decode(delivery->in, &state);
    struct reader intents = intents_read(delivery->in);
    if (!valid || !ticket_decode(delivery->in, &ticket))
        return false;
    if (attachment == ATTACHMENT_NEW)
        attach(node, delivery, &state);
    if (follows(delivery, state.stamp)) {
        if (attachment == ATTACHMENT_RESUMED)
            delivery->partition->gap = state.stamp;
        intents_replace(node, delivery->partition, intents);
        replica_accept(node, delivery->partition, &state);
        witness_record(node, &ticket, state.stamp);
    }
    return true;
}

bool replica_on_committed(struct node *node, const struct delivery *delivery)
{
    (void)node;
    uint64_t stamp = reader_u64(delivery->in);
    if (follows(delivery, stamp))
        delivery->partition->committed = MAX(delivery->partition->committed, stamp);
    return !delivery->in->failed;
}

void replica_mark(struct node *node, struct contact *from, uint64_t ordinal, unsigned flags)
{
    if ((flags & MARK_LOOSE) && !node->loose && !node->withdrawn) {
        node->loose = true;
        replica_save_node(node);
        node->ack_barrier = store_progress(node->store)->appended;
    }
    if (flags & MARK_SYNC)
        from->sync_awaited = ordinal;
    if ((flags & MARK_SYNC) || !node->loose)
        core_sync(node);
    node->relied = store_progress(node->store)->appended;
    fifo_push(&from->unwritten, node->relied, ordinal);
}

bool replica_on_mark(struct node *node, const struct delivery *delivery)
{
    uint64_t ordinal = reader_u64(delivery->in);
    unsigned flags = reader_u8(delivery->in);
    if (delivery->in->failed)
        return false;
    if (flags & MARK_DUE)
        replica_mark(node, delivery->from, ordinal, flags);
    if (flags & MARK_RECEIPT) {
        struct peer *peer = delivery->from->peer;
        size_t start = peer_begin(peer, MESSAGE_RECEIVED);
        buffer_put_u64(&peer->out, ordinal);
        peer_end(peer, start);
    }
    return true;
}

void replica_end_after_journal(struct node *node, struct contact *to, size_t start, bool synced)
{
    struct buffer *out = &to->peer->out;
    peer_end_lazily(to->peer, start);
    size_t frame = start - RING_FRAME_HEADER_BYTES;
    node->relied = store_progress(node->store)->appended;
    buffer_put_u64(&to->held, node->relied);
    buffer_put_u8(&to->held, synced);
    buffer_put_u32(&to->held, (uint32_t)(out->size - frame));
    buffer_put(&to->held, out->bytes + frame, out->size - frame);
    out->size = frame;
    if (synced)
        core_sync(node);
}

static void release_held(struct contact *to, const struct store_progress *progress)
{
    struct reader in = reader_of(to->held.bytes, to->held.size);
    size_t left = in.left;
    while (left) {
        uint64_t position = reader_u64(&in);
        if (position > (reader_u8(&in) ? progress->synced : progress->written))
            break;
        size_t size = reader_u32(&in);
        buffer_put(&to->peer->out, reader_bytes(&in, size), size);
        to->peer->urgent = true;
        left = in.left;
    }
    buffer_consume(&to->held, to->held.size - left);
}

void replica_acknowledge(struct node *node, struct contact *to)
{
    const struct store_progress *progress = store_progress(node->store);
    if (to->held.size)
        release_held(to, progress);

    /* Nothing unsynced is acknowledged until it is on disk that this may happen. */
    bool may_be_early = node->loose && progress->synced >= node->ack_barrier;
    uint64_t reached = may_be_early ? progress->written : progress->synced;
    uint64_t written = to->acked_written, synced = to->acked_synced;
    while (to->unwritten.count && fifo_head(&to->unwritten)->key <= reached) {
        struct fifo_entry mark = fifo_pop(&to->unwritten);
        written = mark.value;
        fifo_push(&to->unsynced, mark.key, mark.value);
    }
    while (to->unsynced.count && fifo_head(&to->unsynced)->key <= progress->synced)
        synced = fifo_pop(&to->unsynced).value;
    if (written == to->acked_written && synced == to->acked_synced)
        return;

    bool awaited = written != to->acked_written || to->acked_synced < to->sync_awaited;
    to->acked_written = written;
    to->acked_synced = synced;
    if (to == &node->self) {
        commit_note_ack(node, to, written, synced);
        return;
    }
    size_t start = peer_begin(to->peer, MESSAGE_ACK);
    buffer_put_u64(&to->peer->out, written);
    buffer_put_u64(&to->peer->out, synced);
    peer_end_lazily(to->peer, start);
    to->peer->urgent |= awaited;
}

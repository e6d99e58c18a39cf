#include "core/replica/replica.h"

#include "core/replica/dedup.h"
#include "core/replica/intents.h"
#include "core/replica/node_record.h"
#include "core/shared/pause.h"
#include "core/shared/reservation.h"
#include "ring/ring.h"

/* Stored:  version:1 promised:4 standing:1 state. Version 1 has a shorter state. */
enum replica_standing {
    STANDING_BEHIND,
    STANDING_FILLED,
    STANDING_ROLLED_BACK,
};

_Static_assert(2 * sizeof(struct state_record) + (size_t)PREFIX_FLUSHES_MAX * PREFIX_FLUSH_BYTES +
                       PREFIX_FLOORS_MAX_BYTES <=
                   STORE_STATE_MAX_BYTES,
               "the largest state must fit the store");

void replica_save(struct node *node, const struct partition *partition)
{
    struct buffer out = {0};
    buffer_put_u8(&out, STORED_VERSION);
    buffer_put_u32(&out, partition->replica.promised);
    buffer_put_u8(&out, replica_rolled_back(partition) ? STANDING_ROLLED_BACK
                                                       : replica_filled(partition));
    state_encode(&out, &partition->replica.accepted);
    store_put_state(node->store, partition->index, out.bytes, out.size);
    buffer_free(&out);
}

static bool is_voter(const struct node *node, const struct state_record *state)
{
    return voters_all(state_voters(state)) & (1u << state_slot(state, node->identity.self));
}

static bool load_partition(struct node *node, struct partition *partition)
{
    struct reader in = store_get_state(node->store, partition->index);
    partition->replica.state =
        node->identity.self == node->identity.founder ? REPLICA_FILLED : REPLICA_BEHIND;
    if (in.left) {
        unsigned version = stored_version_decode(&in);
        partition->replica.promised = reader_u32(&in);
        unsigned standing = reader_u8(&in);
        partition->replica.state = standing == STANDING_FILLED        ? REPLICA_FILLED
                                   : standing == STANDING_ROLLED_BACK ? REPLICA_ROLLED_BACK
                                                                      : REPLICA_BEHIND;
        bool lone = ring_member_count(node->ring) == 1;
        struct state_record state;
        if (version == 1 ? !state_decode_version_1(&in, node->identity.founder, lone, &state)
                         : !state_decode(&in, &state))
            return false;
        state_hold(&partition->replica.accepted, &state);
    }
    partition->replica.voter = is_voter(node, &partition->replica.accepted);
    partition->replica.missed_below = replica_epoch_end(partition);
    if (node->record->supports_leases)
        partition->replica.supported_until_us = node->now.steady_us + LEASE_HONOURED_US;
    return true;
}

/* Gives up the claim to have every write, wherever it may have acknowledged one unsynced. */
static void fall_behind(struct node *node)
{
    unsigned count = 0;
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        struct partition *partition = &node->partitions[i];
        if (!replica_filled(partition) || !partition->replica.accepted.stamp ||
            (partition->replica.accepted.syncs && !node->config->memory_only))
            continue;
        replica_move(&partition->replica, REPLICA_BEHIND);
        replica_save(node, partition);
        count++;
    }
    if (count && !node->config->memory_only)
        ring_log(node->ring, LOG_LEVEL_WARNING,
                 "unsynced writes may be gone; %u partitions are checked with their other owners",
                 count);
}

bool replicas_load(struct node *node)
{
    bool lost_unsynced;
    if (!node_record_load(node, &lost_unsynced))
        return false;
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        if (!load_partition(node, &node->partitions[i]))
            return false;
    if (node->config->memory_only || lost_unsynced)
        fall_behind(node);
    return true;
}

void replica_promise(struct partition *partition, uint32_t epoch)
{
    CHECK(epoch >= partition->replica.promised);
    partition->replica.promised = epoch;
}

void replica_accept(struct node *node, struct partition *partition,
                    const struct state_record *state)
{
    if (state->changed != partition->replica.accepted.changed)
        partition->replica.lease_until_us = 0;
    /* After a reboot, a stored `syncs` would claim that no unsynced write was acknowledged. */
    bool stops_syncing = partition->replica.accepted.syncs && !state->syncs;
    state_hold(&partition->replica.accepted, state);
    partition->replica.voter = is_voter(node, state);
    partition->replica.intents.version = 1;
    replica_save(node, partition);
    if (stops_syncing)
        node->record->unsynced_acks_from = store_progress(node->store)->appended;
}

void replica_set_floors(struct node *node, const struct partition *partition,
                        const struct state_record *state)
{
    store_set_floors(node->store, partition->index, state->horizon, state->tombstones);
}

void replica_give_up(struct node *node, struct partition *partition,
                     const struct state_record *state)
{
    replica_move(&partition->replica, REPLICA_BEHIND);
    replica_promise(partition, MAX(partition->replica.promised, stamp_epoch(state->stamp)));
    intents_replace(node, partition, (struct reader){0});
    replica_accept(node, partition, state);
    store_clear(node->store, partition->index);
}

void replica_roll_back(struct node *node, struct partition *partition)
{
    replica_move(&partition->replica, REPLICA_ROLLED_BACK);
    partition->replica.intents.version = 0;
    replica_save(node, partition);
}

void replica_drop_stale_rows(struct node *node, struct partition *partition,
                             const struct state_record *state)
{
    /* Tombstones go only when a majority has all rows up to them, so another has the rest. */
    const struct state_record *accepted = &partition->replica.accepted;
    bool was_stale = accepted->stale & (1u << state_slot(accepted, node->identity.self));
    if (replica_rolled_back(partition) &&
        (state->tombstones > accepted->tombstones || was_stale ||
         (state_sole_voter(accepted, node->identity.self) && state_obsolete(accepted, state))))
        store_clear(node->store, partition->index);
}

void replica_reject(struct contact *to, const struct partition *partition, uint64_t attached)
{
    message_send_reject(to->peer, partition->index,
                        &(struct message_reject){attached, partition->replica.promised});
}

void replica_attach(struct node *node, struct partition *partition, struct contact *source,
                    const struct state_record *state)
{
    struct replica *replica = &partition->replica;
    CHECK(!partition->primary && !replica->source &&
          stamp_epoch(state->stamp) == replica->promised);
    replica_drop_stale_rows(node, partition, state);
    replica->source = source;
    replica_move(replica, replica_state_following(replica));
    replica->attached = state->stamp;
    /* One that is there from the epoch's first record misses nothing of it. */
    bool opening = state->stamp == stamp_opening(replica->promised, partition->index);
    replica->missed_below =
        opening ? MIN(replica->missed_below, stamp_first(replica->promised) - 1) : state->stamp;
}

void replica_lose_primary(struct partition *partition)
{
    partition->replica.source = NULL;
    replica_move(&partition->replica, replica_state_alone(&partition->replica));
    replica_set_lease(partition, 0);
}

void replica_detach(struct node *node, struct partition *partition)
{
    struct contact *source = partition->replica.source;
    if (source && source->peer)
        replica_reject(source, partition, partition->replica.attached);
    replica_lose_primary(partition);
    partition_review(node, partition);
}

void replica_set_up_to_date(struct node *node, struct partition *partition)
{
    bool was_filled = replica_filled(partition);
    replica_move(&partition->replica, partition->primary ? REPLICA_LEADING : REPLICA_UP_TO_DATE);
    if (!was_filled) {
        node->counters.refills++;
        replica_save(node, partition);
    }
}

/* The fence: nothing is taken from another node than the source, nor from an earlier epoch. */
static bool follows(const struct delivery *delivery, uint64_t stamp)
{
    return delivery->partition->replica.source == delivery->from &&
           stamp_epoch(stamp) == delivery->partition->replica.promised;
}

/* Whether to take a row of the stream. One that has no room for it stops following. */
static bool takes_row(struct node *node, const struct delivery *delivery, uint64_t stamp)
{
    if (!follows(delivery, stamp))
        return false;
    if (room_follows(node->self.room, delivery->partition->replica.voter))
        return true;
    replica_detach(node, delivery->partition);
    return false;
}

static void note_write(struct node *node, struct partition *partition, const struct request_id *id,
                       uint64_t stamp)
{
    dedup_record(node, id, stamp);
    intents_fulfil(partition, id);
    node->foreground_requests += id->origin != 0;
}

bool replica_on_write(struct node *node, const struct delivery *delivery)
{
    struct row row;
    struct request_id id;
    if (!message_decode_write(delivery->in, &row, &id))
        return false;
    FLOW_ATTACH(&row, delivery->transfer);
    if (takes_row(node, delivery, row.stamp)) {
        /* The stream's stamps are above all that this replica has, so it need not look. */
        store_put(node->store, &delivery->key, &row);
        note_write(node, delivery->partition, &id, row.stamp);
    }
    return true;
}

bool replica_on_delta(struct node *node, const struct delivery *delivery)
{
    struct message_delta message;
    struct delta *delta = &message.delta;
    struct row *row = &message.row, base;
    if (!message_decode_delta(delivery->in, &message))
        return false;
    if (message.prepends)
        flow_attach(delivery->transfer, &delta->prefix, &delta->prefix_size, &delta->blob);
    else
        flow_attach(delivery->transfer, &delta->suffix, &delta->suffix_size, &delta->blob);
    if (!takes_row(node, delivery, row->stamp))
        return true;
    enum store_answer answer = replica_get(node, &delivery->key, &base, NULL);
    if (answer == STORE_ON_DISK && pause_until_loaded(node, delivery))
        return true;
    if (answer != STORE_FOUND || !delta_fits(delta, &base, row)) {
        node->counters.missing_bases++;
        replica_detach(node, delivery->partition);
        return true;
    }
    struct blob *made =
        delta_apply_shared(delta, &base, &node->scratch, reservation_spare(node), row);
    store_put_delta(node->store, &delivery->key, row, delta);
    blob_release(made);
    note_write(node, delivery->partition, &message.id, row->stamp);
    node->counters.deltas_taken++;
    return true;
}

bool replica_on_refused(struct node *node, const struct delivery *delivery)
{
    uint64_t stamp;
    struct request_id id;
    if (!message_decode_refused(delivery->in, &stamp, &id))
        return false;
    if (follows(delivery, stamp))
        dedup_record(node, &id, stamp);
    return true;
}

bool replica_on_skipped(struct node *node, const struct delivery *delivery)
{
    (void)node;
    struct partition *partition = delivery->partition;
    struct request_id id;
    if (!message_decode_skipped(delivery->in, &id))
        return false;
    if (partition->replica.source == delivery->from) {
        replica_move(&partition->replica, replica_state_following(&partition->replica));
        partition->replica.lease_until_us = 0;
        partition->replica.missed_below = replica_epoch_end(partition);
        intents_fulfil(partition, &id);
    }
    return true;
}

void replica_take_state(struct node *node, const struct delivery *delivery,
                        const struct message_state *message, struct reader intents)
{
    if (!follows(delivery, message->state.stamp))
        return;
    if (message->attachment == ATTACHMENT_RESUMED)
        delivery->partition->replica.missed_below = message->state.stamp;
    intents_replace(node, delivery->partition, intents);
    replica_accept(node, delivery->partition, &message->state);
    dedup_record(node, &message->id, message->state.stamp);
}

bool replica_on_committed(struct node *node, const struct delivery *delivery)
{
    (void)node;
    uint64_t stamp;
    if (!message_decode_committed(delivery->in, &stamp))
        return false;
    if (follows(delivery, stamp))
        replica_commit(delivery->partition, stamp);
    return true;
}

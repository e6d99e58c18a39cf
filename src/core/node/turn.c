#include "core/node/turn.h"

#include "core/background/anti_entropy.h"
#include "core/background/eviction_ask.h"
#include "core/background/expiry.h"
#include "core/background/handoff.h"
#include "core/background/quota_eviction.h"
#include "core/background/refill.h"
#include "core/coordinator/coordinator.h"
#include "core/coordinator/flush_all.h"
#include "core/coordinator/locate.h"
#include "core/coordinator/pipelining.h"
#include "core/coordinator/progress.h"
#include "core/election/election.h"
#include "core/node/dispatch.h"
#include "core/node/events.h"
#include "core/node/life.h"
#include "core/node/observe.h"
#include "core/primary/commit.h"
#include "core/primary/grants.h"
#include "core/primary/handover.h"
#include "core/primary/lease.h"
#include "core/primary/migration.h"
#include "core/primary/primary.h"
#include "core/primary/quota.h"
#include "core/primary/replication.h"
#include "core/protocol/message.h"
#include "core/replica/acks.h"
#include "core/replica/dedup.h"
#include "core/replica/disk_watch.h"
#include "core/replica/hint_watch.h"
#include "core/replica/hints.h"
#include "core/replica/node_record.h"
#include "core/replica/partition.h"
#include "core/replica/positions.h"
#include "core/replica/status.h"
#include "core/role/review.h"
#include "core/shared/contacts.h"
#include "core/shared/pause.h"
#include "core/shared/reservation.h"
#include "core/shared/retention.h"
#include "ring/ring.h"

#define TICK_US \
    (NODE_TICK_MS * MILLISECOND_US * 4 / 5) /* so that a punctual host never skips one */
#define REPORT_EVERY_US (500 * MILLISECOND_US)
#define ROUNDS_PER_TURN 4
/* A stopping node stays this long after its last handover, as its successors' elector. */
#define LINGER_US (300 * MILLISECOND_US)
#define HANDOVER_MAX_US (5 * SECOND_US)

static void report(struct node *node)
{
    struct node_metrics metrics;
    struct store_metrics stored;
    observe_metrics(node, &metrics);
    store_metrics(node->store, &stored);
    ring_report(
        node->ring,
        &(struct ring_report){
            .hint_floor = hints_floor(node),
            .hints = hints_count(node),
            .expects_hints = hints_expected(node),
            .importing = hints_held(node),
            .migrating = node->config->migrating,
            .carried = migration_recent(node),
            .partitions_owned = (uint32_t)metrics.partitions_owned,
            .partitions_led = (uint32_t)metrics.partitions_led,
            .partitions_unsettled = MAX(metrics.partitions_behind, metrics.partitions_moving),
            .leaderless = metrics.partitions_leaderless,
            .items = stored.curr_items,
            .bytes = stored.bytes,
            .faults =
                (node->self.stalled ? FAULT_DISK_STALLED : 0) |
                (node->self.room == ROOM_FULL ? FAULT_DISK_FULL : 0) |
                (metrics.partitions_rolled_back ? FAULT_ROLLED_BACK : 0) |
                (node->now.steady_us < node->record->runs.diverged_until_us ? FAULT_DIVERGED : 0),
        });
    node->life->maintenance.sweeping = stored.partitions_sweeping;
    events_log(node, &node->life->events, &metrics);
    positions_review(node);
    positions_save(node);
    dedup_tidy(node);
    if (!node->scratch.size || node->scratch.capacity > BLOB_MIN_BYTES)
        buffer_free(&node->scratch);
}

static bool hands_over(const struct node *node)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        const struct partition *partition = &node->partitions[i];
        if (partition->primary
                ? primary_retiring(partition->primary) || handover_successor(partition->primary) ||
                      partition->replica.intents.count
                : election_pending(node, partition))
            return true;
    }
    return false;
}

static void advance_stop(struct node *node)
{
    uint64_t now_us = node->now.steady_us;
    if (!node->draining) {
        if (hands_over(node))
            node->life->handed_over_us = now_us;
        bool done =
            !node->counters.requests_in_flight && LIST_EMPTY(&node->primaries->committing) &&
            !flow_sending(node) &&
            (!node->life->handed_over_us || now_us - node->life->handed_over_us >= LINGER_US);
        if (!done && now_us - node->life->stopping_since_us < HANDOVER_MAX_US)
            return;
        node->draining = true;
        events_flush(node, &node->life->events);
        if (node->store)
            node_record_save_last(node);
        status_update(node, true);
    }
    node->life->drained = !node->store || store_drain_all(node->store);
}

/* A router has no background work to hold back, but its operator wants the read p99 too. */
static void tick_admission(struct node *node)
{
    static const struct store_latencies none;
    const struct store_latencies *latencies = node->store ? store_latencies(node->store) : &none;
    struct admission_signals signals = {&node->life->reads,     &latencies->disk_read,
                                        &latencies->queue_wait, &latencies->sync,
                                        latencies->conflicts,   node->foreground_requests};
    admission_observe(node->admission, &signals, node->now.steady_us);
}

static void tick_store(struct node *node)
{
    disk_watch_tick(node);
    pause_tick(node);
    lease_tick(node);
    eviction_ask_tick(node);
    retention_review(node);
    quotas_tick(node);
    hints_tick(node);
    hint_watch_tick(node);
    migration_tick(node);
    if (node->now.steady_us >= node->life->report_at_us) {
        node->life->report_at_us = node->now.steady_us + REPORT_EVERY_US;
        report(node);
    }
}

static bool knows_every_primary(const struct node *node)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        if (!contact_up(node->partitions[i].route.primary))
            return false;
    return true;
}

static void tick(struct node *node)
{
    node->starting = node->starting && !node->self.stopping && !knows_every_primary(node) &&
                     node->now.steady_us - node->started_us < REQUEST_TIMEOUT_US;
    node->life->tick_at_us = node->now.steady_us + TICK_US;
    events_tick(node, &node->life->events);
    partitions_tick(node);
    primaries_reconsider(node);
    coordinator_reconsider(node);
    locate_tick(node);
    contacts_tick(node);
    flow_tick(node);
    tick_admission(node);
    if (node->store)
        tick_store(node);
}

static void read_loopback(struct node *node)
{
    struct buffer frames = message_take_all(&node->loopback);
    for (struct reader in = reader_of(frames.bytes, frames.size); in.left;) {
        struct message message = message_next(&in);
        if (message.type == MESSAGE_LOCAL_VALUE) {
            message = message_next(&in);
            message.transfer = flow_take_local(node);
        }
        CHECK(dispatch_messages(node, &node->self, &message, 1));
        transfer_release(message.transfer);
    }
    buffer_free(&frames);
}

/* The position goes first: an acknowledgement may rest on it. */
static void end_streams(struct node *node, struct contact *contact)
{
    positions_announce(node, contact);
    replication_send_barrier(node, contact);
    if (acks_send(node, contact) && contact == &node->self)
        commit_note_ack(node, contact, contact->from.acked_written, contact->from.acked_synced);
}

bool turn_busy(const struct node *node)
{
    return node->loopback.out.size || node->reviews->due || node->primaries->commit_due ||
           grants_busy(node) || node->self.to.barrier_flags || coordinator_busy(node) ||
           pipelining_busy(node) || flush_all_due(node) || flow_due(node) || reservations_due(node);
}

static void work(struct node *node)
{
    if (node->loopback.out.size)
        read_loopback(node);
    if (node->store)
        reservations_run(node);
    flow_run(node);
    if (node->reviews->due)
        partitions_run_reviews(node, review_partition);
    if (flush_all_due(node))
        flush_all_start(node);
    coordinator_run(node);
    pipelining_run(node);
    if (node->store) {
        handoff_run(node);
        anti_entropy_run(node);
        refill_run(node);
        eviction_ask_run(node);
        quota_eviction_run(node);
        expiry_run(node);
        struct contact *contact;
        LIST_FOREACH (contact, &node->contacts, link)
            end_streams(node, contact);
        end_streams(node, &node->self);
    }
    if (node->primaries->commit_due)
        commit_advance(node);
    if (grants_busy(node))
        grants_run(node);
}

bool turn_finish(struct node *node)
{
    if (node->now.steady_us >= node->life->tick_at_us)
        tick(node);
    if (node->store)
        maintenance_run(node, &node->life->maintenance);
    unsigned rounds = 0;
    do
        work(node);
    while (turn_busy(node) && ++rounds < ROUNDS_PER_TURN);
    if (node->self.stopping)
        advance_stop(node);
    if (!node->store)
        return false;
    node_record_keep_time(node);
    return store_flush(node->store);
}

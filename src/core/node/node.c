/* Opens and closes the parts and wires them together, and passes the host's calls on to them. */
#include "core/node/node.h"

#include <stdlib.h>

#include "base/random.h"
#include "core/background/anti_entropy.h"
#include "core/background/eviction.h"
#include "core/background/eviction_ask.h"
#include "core/background/expiry.h"
#include "core/background/handoff.h"
#include "core/background/quota_eviction.h"
#include "core/background/refill.h"
#include "core/background/tombstones.h"
#include "core/coordinator/coordinator.h"
#include "core/coordinator/degraded.h"
#include "core/coordinator/flush_all.h"
#include "core/coordinator/locate.h"
#include "core/coordinator/pipelining.h"
#include "core/coordinator/read.h"
#include "core/coordinator/requests.h"
#include "core/coordinator/submit.h"
#include "core/election/election.h"
#include "core/node/dispatch.h"
#include "core/node/life.h"
#include "core/node/observe.h"
#include "core/node/turn.h"
#include "core/primary/grants.h"
#include "core/primary/lease.h"
#include "core/primary/lifecycle.h"
#include "core/primary/operation.h"
#include "core/primary/primary.h"
#include "core/primary/quota.h"
#include "core/primary/replication.h"
#include "core/protocol/state_record.h"
#include "core/replica/dedup.h"
#include "core/replica/disk_watch.h"
#include "core/replica/hint_watch.h"
#include "core/replica/hints.h"
#include "core/replica/node_record.h"
#include "core/replica/partition.h"
#include "core/replica/positions.h"
#include "core/replica/replica.h"
#include "core/replica/route.h"
#include "core/replica/status.h"
#include "core/role/follow.h"
#include "core/role/rollback.h"
#include "core/shared/contacts.h"
#include "core/shared/continuation.h"
#include "core/shared/pause.h"
#include "core/shared/reservation.h"
#include "core/shared/retention.h"
#include "core/shared/timekeeping.h"
#include "ring/ring_time.h"

static void primary_began(struct primary *primary)
{
    anti_entropy_begin(primary);
    expiry_begin(primary);
    tombstones_begin(primary);
}

static void primary_stopped_serving(struct primary *primary)
{
    eviction_abandon(primary);
    FOR_EACH_BIT (slot, primary->remote)
        anti_entropy_abandon(primary, slot);
}

static void primary_ended(struct primary *primary)
{
    anti_entropy_end(primary);
    expiry_end(primary);
    tombstones_end(primary);
}

static const struct primary_callbacks primary_callbacks = {
    .result = coordinator_take_result,
    .verdict = pipelining_take_verdict,
    .began = primary_began,
    .follower_joined = anti_entropy_schedule,
    .follower_left = anti_entropy_abandon,
    .stopped_serving = primary_stopped_serving,
    .ended = primary_ended,
};

static void load_replicas(struct node *node)
{
    if (replicas_load(node)) {
        rollback_begin_run(node);
        return;
    }
    node->host.ring.fatal(node->host.ring.context,
                          "a stored partition state is damaged or of an unknown version");
    node->store = NULL;
}

static void on_joined(void *context)
{
    struct node *node = context;
    node->identity = *ring_identity(node->ring);
    node->started_us = node->now.steady_us;
    node->life->joined_turn = node->turn;
    node->starting = true;
    contacts_join(node);
    partitions_open(node);
    hints_open(node);
    hint_watch_open(node);
    elections_open(node);
    degraded_open(node);
    refill_open(node);
    eviction_ask_open(node);
    handoff_open(node);

    if (!node->config->ring.router)
        node->store = node->host.open_store(node->host.context, &node->identity);
    retention_review(node);
    bool restarted = node->store && store_get_state(node->store, node->identity.partitions).left;
    if (node->store)
        load_replicas(node);
    timekeeping_read(node);
    if (restarted)
        hint_watch_note_loss(node);
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        route_know(node, &node->partitions[i], &node->partitions[i].replica.accepted);
    status_update(node, true);
}

static void close_joined_parts(struct node *node)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        if (node->partitions[i].primary)
            primary_close(node->partitions[i].primary);
    handoff_close(node);
    eviction_ask_close(node);
    refill_close(node);
    degraded_close(node);
    elections_close(node);
    hint_watch_close(node);
    hints_close(node);
    partitions_close(node);
}

static void on_changed(void *context)
{
    struct node *node = context;
    status_review_replicas(node);
    retention_review(node);
    partitions_review_all(node);
    coordinator_reconsider(node);
    primaries_reconsider(node);
    events_review_members(node, &node->life->events);
}

static void on_connected(void *context, struct peer *peer)
{
    struct node *node = context;
    struct contact *contact = contacts_connect(node, peer);
    node->linked_us = node->now.steady_us;
    timekeeping_read(node); /* a node that has just started learns the time from its first link */
    positions_greet(contact);
    if (flow_connect(node, contact))
        status_update(node, true);
    else
        status_send(node, contact);
    route_greet(node, contact);
}

static void on_disconnected(void *context, struct peer *peer)
{
    struct node *node = context;
    struct contact *contact = peer->user;
    peer->user = NULL;
    contacts_disconnect(node, contact);
    reservation_disconnect(node, contact);
    if (flow_disconnect(node, contact))
        status_update(node, true);
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        follow_lose_contact(node, &node->partitions[i], contact);
    on_changed(node);
}

static bool on_needs(void *context, uint64_t id)
{
    return node_needs(context, id);
}

static bool on_receive(void *context, struct peer *peer, struct message *messages, size_t count)
{
    return pause_receive(context, peer->user, messages, count);
}

static void open_parts(struct node *node)
{
    retention_open(node);
    contacts_open(node);
    flow_open(node);
    reservations_open(node);
    status_open(node);
    node_record_open(node);
    dedup_open(node);
    disk_watch_open(node);
    primaries_open(node, &primary_callbacks);
    operations_open(node);
    grants_open(node);
    leases_open(node);
    quotas_open(node);
    requests_open(node);
    pipelining_open(node, coordinator_dispatch);
    flush_all_open(node);
    submit_open(node);
    locate_open(node);
    anti_entropy_open(node);
    expiry_open(node);
    quota_eviction_open(node);
}

static void close_parts(struct node *node)
{
    requests_close(node); /* first, as some of them lie in continuations */
    if (node->partitions)
        close_joined_parts(node);
    continuations_close(node);
    quota_eviction_close(node);
    expiry_close(node);
    anti_entropy_close(node);
    locate_close(node);
    submit_close(node);
    flush_all_close(node);
    pipelining_close(node);
    quotas_close(node);
    leases_close(node);
    grants_close(node);
    operations_close(node);
    replication_close(node);
    primaries_close(node);
    disk_watch_close(node);
    dedup_close(node);
    node_record_close(node);
    reservations_close(node);
    flow_close(node);
    contacts_close(node);
    retention_close(node);
}

static void configure_ring(struct node *node)
{
    node->ring_config = node->config->ring;
    node->ring_config.retention =
        reader_of(node->retention->announced.bytes, node->retention->announced.size);
    CHECK(node->ring_config.retention.left <= RING_RETENTION_MAX_BYTES);
}

struct node *node_open(const struct node_config *config, const struct node_host *host,
                       struct instant now)
{
    struct node *node = must_calloc(1, sizeof *node);
    node->config = config;
    node->host = *host;
    node->dispatch = dispatch_messages;
    node->now = now;
    node->random = random_mix(config->ring.random_seed + 1);
    node->admission = admission_new(config->admission_p99_ms * MILLISECOND_US, now.steady_us);
    node->life = must_calloc(1, sizeof *node->life);
    open_parts(node);

    struct ring_user user = {node,       on_joined,  on_connected, on_disconnected,
                             on_changed, on_receive, on_needs};
    configure_ring(node);
    node->ring = ring_open(&node->ring_config, &node->host.ring, &user, now);
    if (node->ring)
        return node;
    node_close(node);
    return NULL;
}

void node_close(struct node *node)
{
    close_parts(node);
    buffer_free(&node->scratch);
    admission_free(node->admission);
    if (node->ring)
        ring_close(node->ring);
    free(node->life);
    free(node);
}

struct ring *node_ring(const struct node *node)
{
    return node->ring;
}

bool node_joined(const struct node *node)
{
    return node->partitions != NULL;
}

void node_begin(struct node *node, struct instant now)
{
    node->now.steady_us = MAX(node->now.steady_us, now.steady_us);
    node->now.wall_us = now.wall_us;
    /* The turn in which it joined took as long as the store needed to open. */
    if (node->partitions && node->turn == node->life->joined_turn)
        node->started_us = node->now.steady_us;
    node->turn++;
    ring_advance(node->ring, node->now);
    if (!node->partitions)
        return;
    timekeeping_read(node);
    if (node->store) {
        store_poll(node->store, timekeeping_instant(node));
        positions_note_progress(node);
        disk_watch_note_room(node);
        status_update(node, false);
    }
}

bool node_end(struct node *node)
{
    /* A router whose ring was rebuilt joins the new one, once its old requests have ended. */
    if (ring_superseded(node->ring) && !node->counters.requests_in_flight && locate_idle(node)) {
        ring_start_over(node->ring);
        close_joined_parts(node);
    }
    submit_review(node);
    bool more = node->partitions && turn_finish(node);
    ring_flush(node->ring);
    return more || (node->partitions && turn_busy(node));
}

uint64_t node_hash(const struct node *node, const uint8_t *key, size_t size)
{
    if (!node->partitions)
        return 0;
    uint64_t hash = key_hash(node->identity.ring_id, key, size);
    partition_prefetch_key(node, hash_partition(hash, node->identity.partitions), hash);
    return hash;
}

void node_prefetch(const struct node *node, uint64_t hash)
{
    if (node->partitions)
        primaries_prefetch(node, hash);
}

void node_prefetch_write(const struct node *node, uint64_t hash)
{
    if (!node->store)
        return;
    uint32_t index = hash_partition(hash, node->identity.partitions);
    if (node->partitions[index].primary)
        store_prefetch_put(node->store, index, hash);
}

bool node_reads_locally(const struct node *node)
{
    return node->store && (node->wants_leases || ring_replicas(node->ring) == 1 ||
                           ring_member_count(node->ring) == 1);
}

bool node_read_now(const struct node *node, const struct command *command, uint64_t hash,
                   struct instant now, struct result *result)
{
    return read_alone(node, command, hash, now, result);
}

void node_submit(struct node *node, struct request *request)
{
    submit_request(node, request);
}

void node_observe_reads(struct node *node, const struct histogram *reads)
{
    histogram_add(&node->life->reads, reads);
}

void node_reconfigure(struct node *node)
{
    uint64_t leased_keys = node->self.leased_keys;
    retention_reconfigure(node);
    quotas_close(node);
    quotas_open(node);
    quota_eviction_reconfigure(node);
    admission_set_threshold(node->admission, node->config->admission_p99_ms * MILLISECOND_US);
    configure_ring(node);
    ring_reconfigure(node->ring);
    status_reconfigure(node);
    if (!node->partitions)
        return;
    if (node->self.leased_keys != leased_keys)
        leases_restart(node);
    quotas_tick(node);
}

void node_stop(struct node *node)
{
    if (node->self.stopping)
        return;
    node->life->stopping_since_us = node->now.steady_us;
    status_set_stopping(node);
}

bool node_drained(const struct node *node)
{
    return node->self.stopping && (!node->partitions || node->life->drained);
}

bool node_stopped(const struct node *node)
{
    return node_drained(node) && submit_idle(node) &&
           (!node->partitions || !node->counters.requests_in_flight);
}

void node_metrics(const struct node *node, struct node_metrics *metrics)
{
    observe_metrics(node, metrics);
}

size_t node_rule_of(const struct node *node, const uint8_t *key, size_t size)
{
    size_t index = prefix_table_find(node->prefixes, key, size);
    return index == NO_PREFIX ? node->config->rule_count : index;
}

void node_prefix(const struct node *node, size_t rule, struct node_prefix *prefix)
{
    *prefix = node->store ? observe_prefix(node, rule) : (struct node_prefix){0};
}

const struct admission *node_admission(const struct node *node)
{
    return node->admission;
}

void node_partition(const struct node *node, uint32_t index, struct node_partition *view)
{
    *view = (struct node_partition){0};
    if (node->partitions && index < node->identity.partitions)
        observe_partition(&node->partitions[index], view);
}

bool node_needs(const struct node *node, uint64_t id)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        if (observe_needs(node, &node->partitions[i], id))
            return true;
    return false;
}

void node_locate(struct node *node, const uint8_t *key, size_t size, node_located *done,
                 void *context)
{
    locate_start(node, key, size, done, context);
}

void node_repair(struct node *node)
{
    if (node->partitions)
        anti_entropy_compare_all(node);
}

uint64_t node_hold_tombstones(struct node *node)
{
    if (node->partitions)
        hints_hold(node);
    ring_birth_seen(node->ring, node->now_born);
    return node->now_born;
}

uint32_t node_hold_wait_us(const struct node *node)
{
    return node->partitions ? hints_lease_left_us(node) : 0;
}

void node_release_tombstones(struct node *node)
{
    if (node->partitions)
        hints_release(node);
}

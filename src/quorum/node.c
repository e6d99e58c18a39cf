/* A node's life and its turns. */
#include <stdlib.h>

#include "base/random.h"
#include "quorum/coordinator.h"
#include "quorum/disk_watch.h"
#include "quorum/election.h"
#include "quorum/events.h"
#include "quorum/lease.h"
#include "quorum/locate.h"
#include "quorum/pipelining.h"
#include "quorum/replica.h"
#include "quorum/rollback.h"
#include "quorum/route.h"
#include "quorum/timekeeping.h"
#include "repair/compare.h"
#include "repair/evict.h"
#include "repair/hints.h"

#define TICK_US \
    (NODE_TICK_MS * MILLISECOND_US * 4 / 5) /* so that a punctual host never skips one */
#define REVIEW_EVERY_US SECOND_US
#define REPORT_EVERY_US (500 * MILLISECOND_US)
#define ROUNDS_PER_TURN 4
#define MAINTENANCE_STEPS_PER_TURN 8
/* A stopping node stays this long after its last handover, as its successors' elector. */
#define LINGER_US (300 * MILLISECOND_US)
#define HANDOVER_MAX_US (5 * SECOND_US)

static void on_joined(void *context)
{
    struct node *node = context;
    node->shape = *ring_shape(node->ring);
    node->self.id = node->loopback.id = node->shape.self;
    node->started_us = node->now.steady_us;
    node->joined_turn = node->turn;
    node->starting = true;
    node->partitions =
        must_aligned_alloc(CACHE_LINE_BYTES, node->shape.partitions * sizeof *node->partitions);
    node->review_at_us = must_calloc(node->shape.partitions, sizeof *node->review_at_us);
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        node->partitions[i] =
            (struct partition){.index = i, .accepted = state_initial(node->shape.founder)};
    }
    if (!node->config->ring.router)
        node->store = node->host.open_store(node->host.context, &node->shape);
    if (node->store && !replica_open(node)) {
        node->host.ring.fatal(node->host.ring.context,
                              "a stored partition state is damaged or of an unknown version");
        node->store = NULL;
    }
    timekeeping_read(node);
    for (uint32_t i = 0; i < node->shape.partitions; i++)
        route_know(node, &node->partitions[i], &node->partitions[i].accepted);
    hints_open(node);
    route_update_status(node, true);
}

static void on_changed(void *context)
{
    struct node *node = context;
    core_review_all(node);
    coordinator_reconsider(node);
    node->commit_due = true;
}

static void on_connected(void *context, struct peer *peer)
{
    struct node *node = context;
    struct contact *contact = core_contact(node, peer->id);
    peer->user = contact;
    contact->peer = peer;
    LIST_REMOVE(contact, link);
    LIST_INSERT_HEAD(&node->contacts, contact, link);
    node->linked_us = node->now.steady_us;
    timekeeping_read(node); /* a node that has just started learns the time from its first link */
    route_greet(node, contact);
}

static void reset_contact(struct contact *contact)
{
    fifo_free(&contact->unwritten);
    fifo_free(&contact->unsynced);
    buffer_free(&contact->held);
    contact->acked_written = contact->acked_synced = contact->sync_awaited = 0;
    contact->marked = contact->marked_at_lease = 0;
    contact->mark_flags = 0;
    contact->room = ROOM_NONE;
    contact->stopping = contact->stalled = false;
    contact->peer = NULL;
    contact->session++;
}

static void part_with(struct node *node, struct contact *contact)
{
    reset_contact(contact);
    LIST_REMOVE(contact, link);
    LIST_INSERT_HEAD(&node->absent_contacts, contact, link);
}

static void on_disconnected(void *context, struct peer *peer)
{
    struct node *node = context;
    struct contact *contact = peer->user;
    peer->user = NULL;
    part_with(node, contact);
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        struct partition *partition = &node->partitions[i];
        if (partition->source == contact)
            replica_detach(node, partition);
        if (partition->primary == contact)
            route_lose(node, partition);
        if (partition->lead && lead_slot(partition->lead, contact) != NO_SLOT)
            lead_detach(partition->lead, lead_slot(partition->lead, contact));
    }
    on_changed(node);
}

static bool on_needs(void *context, uint64_t id)
{
    return node_needs(context, id);
}

static bool on_receive(void *context, struct peer *peer, struct message *messages, size_t count)
{
    return core_dispatch(context, peer->user, messages, count);
}

static void note_policy(struct node *node, const struct policy_rule *rule)
{
    bool leased = policy_reads_by_lease(rule->policy);
    node->wants_leases |= leased;
    node->self.leased_keys =
        key_hash(node->self.leased_keys + leased, rule->prefix, rule->prefix_size);
    node->shows_orphans |= rule->policy.degrade == DEGRADE_ALL ||
                           (rule->policy.read_quorum != QUORUM_MAJORITY && !leased);
}

struct node *node_open(const struct node_config *config, const struct node_host *host,
                       struct instant now)
{
    struct node *node = must_calloc(1, sizeof *node);
    node->config = config;
    node->host = *host;
    node->now = now;
    node->random = random_mix(config->ring.random_seed + 1);
    node->self.incarnation = node->incarnation = random_next(&node->random) | 1;
    node->loopback = (struct peer){.connected = true, .up = true, .near = true};
    node->self.peer = &node->loopback;
    STAILQ_INIT(&node->early);
    STAILQ_INIT(&node->flushes);
    STAILQ_INIT(&node->spare_pendings);
    TAILQ_INIT(&node->queued_comparisons);
    TAILQ_INIT(&node->active_comparisons);
    node->self.memory_only = config->memory_only;
    note_policy(node, &(struct policy_rule){.policy = config->policy});
    for (size_t i = 0; i < config->rule_count; i++)
        note_policy(node, &config->rules[i]);
    node->admission = admission_new(config->admission_p99_ms * MILLISECOND_US, now.steady_us);
    coordinator_open(node);
    pipelining_open(node);

    struct ring_user user = {node,       on_joined,  on_connected, on_disconnected,
                             on_changed, on_receive, on_needs};
    node->ring = ring_open(&config->ring, &node->host.ring, &user, now);
    if (node->ring)
        return node;
    node_close(node);
    return NULL;
}

void node_close(struct node *node)
{
    coordinator_close(node);
    pipelining_close(node);
    intents_close(node);
    for (uint32_t i = 0; node->partitions && i < node->shape.partitions; i++) {
        election_abandon(&node->partitions[i]);
        if (node->partitions[i].lead)
            lead_close(node->partitions[i].lead);
    }
    for (struct errand *errand = LIST_FIRST(&node->errands), *next; errand; errand = next) {
        next = LIST_NEXT(errand, link);
        errand_free(errand);
    }
    while (!LIST_EMPTY(&node->contacts))
        part_with(node, LIST_FIRST(&node->contacts));
    for (struct contact *contact = LIST_FIRST(&node->absent_contacts), *next; contact;
         contact = next) {
        next = LIST_NEXT(contact, link);
        free(contact);
    }
    reset_contact(&node->self);
    commit_close(node);
    witness_close(node);
    free(node->hints);
    fifo_free(&node->evict_asks);
    fifo_free(&node->copies_taken);
    buffer_free(&node->loopback.out);
    buffer_free(&node->scratch);
    admission_free(node->admission);
    if (node->ring)
        ring_close(node->ring);
    free(node->partitions);
    free(node->review_at_us);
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
    if (node->partitions && node->turn == node->joined_turn)
        node->started_us = node->now.steady_us;
    node->turn++;
    ring_advance(node->ring, node->now);
    if (!node->partitions)
        return;
    timekeeping_read(node);
    if (node->store) {
        store_poll(node->store, timekeeping_instant(node));
        rollback_note_progress(node);
        route_update_status(node, false);
    }
}

static void review(struct node *node, struct partition *partition)
{
    if (contact_up(partition->primary))
        partition->leaderless_since_us = 0;
    else if (!partition->leaderless_since_us)
        partition->leaderless_since_us = node->now.steady_us;
    if (partition->lead)
        steward_review(partition->lead);
    else if (node->store)
        election_review(node, partition);
}

static void review_partitions(struct node *node)
{
    uint64_t now_us = node->now.steady_us;
    node->review_due = false;
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        if (node->review_at_us[i] <= now_us) {
            node->review_at_us[i] = now_us + REVIEW_EVERY_US;
            review(node, &node->partitions[i]);
        }
    }
}

static void report(struct node *node)
{
    struct node_metrics metrics;
    struct store_metrics stored;
    node_metrics(node, &metrics);
    store_metrics(node->store, &stored);
    ring_report(
        node->ring,
        &(struct ring_report){
            .hint_floor = hints_floor(node),
            .hints = hints_count(node),
            .partitions_owned = (uint32_t)metrics.partitions_owned,
            .partitions_led = (uint32_t)metrics.partitions_led,
            .partitions_unsettled = MAX(metrics.partitions_behind, metrics.partitions_moving),
            .items = stored.curr_items,
            .bytes = stored.bytes,
            .faults = (node->self.stalled ? FAULT_DISK_STALLED : 0) |
                      (node->self.room == ROOM_FULL ? FAULT_DISK_FULL : 0) |
                      (metrics.partitions_rolled_back ? FAULT_ROLLED_BACK : 0) |
                      (node->now.steady_us < node->runs.warn_at_us ? FAULT_DIVERGED : 0),
        });
    events_log(node, &metrics);
    rollback_save(node);
    witness_tidy(node);
    if (!node->scratch.size || node->scratch.capacity > BLOB_MIN_BYTES)
        buffer_free(&node->scratch);
}

static bool hands_over(const struct node *node)
{
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        const struct partition *partition = &node->partitions[i];
        if (partition->lead ? partition->lead->retiring || steward_stand_in(partition->lead) ||
                                  partition->intent_count
                            : partition->voted_for != NULL)
            return true;
    }
    return false;
}

static void advance_stop(struct node *node)
{
    uint64_t now_us = node->now.steady_us;
    if (!node->withdrawn) {
        if (hands_over(node))
            node->handed_over_us = now_us;
        bool done = !node->counters.requests_in_flight && LIST_EMPTY(&node->committing) &&
                    (!node->handed_over_us || now_us - node->handed_over_us >= LINGER_US);
        if (!done && now_us - node->stopping_since_us < HANDOVER_MAX_US)
            return;
        /* From here on it takes no row, so once the journal is synced it has lost nothing. */
        node->withdrawn = true;
        node->loose = false;
        if (node->store)
            replica_save_node(node);
        route_update_status(node, true);
    }
    node->drained = !node->store || store_settle(node->store);
}

static void tick_store(struct node *node)
{
    const struct store_latencies *latencies = store_latencies(node->store);
    struct admission_signals signals = {&node->reads,           &latencies->disk_read,
                                        &latencies->queue_wait, &latencies->sync,
                                        latencies->conflicts,   node->requests};
    admission_observe(node->admission, &signals, node->now.steady_us);
    disk_watch_tick(node);
    lease_tick(node);
    evict_tick(node);
    if (node->now.steady_us >= node->report_at_us) {
        node->report_at_us = node->now.steady_us + REPORT_EVERY_US;
        report(node);
    }
}

static void maintain_store(struct node *node)
{
    for (unsigned i = 0; i < MAINTENANCE_STEPS_PER_TURN && store_needs_maintenance(node->store) &&
                         admission_reserve(node->admission, TASK_STORE, node->now.steady_us);
         i++)
        store_maintain(node->store, admission_step_bytes(node->admission));
}

static bool knows_every_primary(const struct node *node)
{
    for (uint32_t i = 0; i < node->shape.partitions; i++)
        if (!contact_up(node->partitions[i].primary))
            return false;
    return true;
}

static void tick(struct node *node)
{
    node->starting = node->starting && !node->self.stopping && !knows_every_primary(node) &&
                     node->now.steady_us - node->started_us < REQUEST_TIMEOUT_US;
    node->tick_at_us = node->now.steady_us + TICK_US;
    node->review_due = node->commit_due = true;
    coordinator_reconsider(node);
    locate_tick(node);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        if (contact_up(contact))
            contact->up_us = node->now.steady_us;
    if (node->store)
        tick_store(node);
}

static void read_loopback(struct node *node)
{
    struct buffer frames = node->loopback.out;
    node->loopback.out = (struct buffer){0};
    for (struct reader in = reader_of(frames.bytes, frames.size); in.left;) {
        size_t size = reader_u32(&in);
        struct message message = {.type = reader_u8(&in)};
        message.body = reader_of(reader_bytes(&in, size), size);
        CHECK(core_dispatch(node, &node->self, &message, 1));
    }
    buffer_free(&frames);
}

static void exchange_marks(struct node *node, struct contact *contact)
{
    rollback_announce(node, contact);
    if (contact->mark_flags)
        commit_mark(node, contact);
    if (contact->unwritten.count || contact->unsynced.count || contact->held.size)
        replica_acknowledge(node, contact);
}

static bool busy(const struct node *node)
{
    return node->loopback.out.size || node->review_due || node->commit_due || node->grants_due ||
           node->self.mark_flags || coordinator_busy(node) || pipelining_busy(node) ||
           flush_due(node);
}

static void work(struct node *node)
{
    if (node->loopback.out.size)
        read_loopback(node);
    if (node->review_due)
        review_partitions(node);
    if (flush_due(node))
        flush_start(node);
    coordinator_run(node);
    pipelining_run(node);
    if (node->store) {
        hints_run(node);
        compare_run(node);
        refill_run(node);
        evict_run(node);
        struct contact *contact;
        LIST_FOREACH (contact, &node->contacts, link)
            exchange_marks(node, contact);
        exchange_marks(node, &node->self);
    }
    if (node->commit_due)
        commit_advance(node);
    if (node->grants_due)
        intents_grant(node);
}

static void start_request(struct node *node, struct request *request, uint64_t arrived_us)
{
    if (request->command.verb == VERB_FLUSH)
        flush_submit(node, request, arrived_us);
    else
        coordinator_submit_since(node, request, NULL, arrived_us);
}

static bool takes_requests(const struct node *node)
{
    return node->partitions && !ring_superseded(node->ring);
}

/* A router whose ring was rebuilt joins the new one, once its old requests have ended. */
static void start_over(struct node *node)
{
    ring_start_over(node->ring);
    free(node->partitions);
    free(node->review_at_us);
    free(node->hints);
    node->partitions = NULL;
    node->review_at_us = NULL;
    node->hints = NULL;
}

/* Starts the requests that waited for the node to join, or ends those that can wait no more. */
static void review_early(struct node *node)
{
    for (struct request *request; (request = STAILQ_FIRST(&node->early));) {
        if (!takes_requests(node) && !node->self.stopping &&
            node->now.steady_us - request->progress.started_us < REQUEST_TIMEOUT_US)
            return;
        STAILQ_REMOVE_HEAD(&node->early, link);
        if (takes_requests(node))
            start_request(node, request, request->progress.started_us);
        else
            node->host.complete(node->host.context, request,
                                &(struct result){.status = STATUS_NOT_JOINED});
    }
}

bool node_end(struct node *node)
{
    if (ring_superseded(node->ring) && !node->counters.requests_in_flight &&
        LIST_EMPTY(&node->locates))
        start_over(node);
    review_early(node);
    if (!node->partitions) {
        ring_flush(node->ring);
        return false;
    }
    if (node->now.steady_us >= node->tick_at_us)
        tick(node);
    if (node->store)
        maintain_store(node);
    unsigned rounds = 0;
    do
        work(node);
    while (busy(node) && ++rounds < ROUNDS_PER_TURN);
    if (node->self.stopping)
        advance_stop(node);
    if (node->store)
        timekeeping_mark(node);
    bool store_busy = node->store && store_flush(node->store);
    ring_flush(node->ring);
    return store_busy || busy(node);
}

uint64_t node_hash(const struct node *node, const uint8_t *key, size_t size)
{
    if (!node->partitions)
        return 0;
    uint64_t hash = key_hash(node->shape.ring_id, key, size);
    core_prefetch(node, hash_partition(hash, node->shape.partitions), hash);
    return hash;
}

void node_prefetch(const struct node *node, uint64_t hash)
{
    if (!node->partitions)
        return;
    const struct partition *partition =
        &node->partitions[hash_partition(hash, node->shape.partitions)];
    if (!partition->sole) {
        cache_prefetch(&partition->known);
        cache_prefetch(partition->listed);
    }
    lead_prefetch(partition->lead);
    if (partition->intent_count)
        cache_prefetch(partition->intents);
    if (node->store)
        store_prefetch_item(node->store, partition->index, hash);
}

bool node_reads_locally(const struct node *node)
{
    return node->store &&
           (node->wants_leases || node->shape.replicas == 1 || ring_member_count(node->ring) == 1);
}

bool node_read_now(const struct node *node, const struct command *command, uint64_t hash,
                   struct instant now, struct result *result)
{
    if (!node->store || command->verb != VERB_GET)
        return false;
    struct store_key key = core_key(node, command->key, command->key_size, hash);
    const struct partition *partition = &node->partitions[key.partition];
    struct policy policy =
        node->config->rule_count ? core_policy(node, key.bytes, key.size) : node->config->policy;
    bool entitled = partition->sole ||
                    (policy_reads_by_lease(policy) && partition->lease_until_us > now.steady_us);
    if (!entitled || policy.siblings || partition->accepted.changed > partition->committed ||
        command_class(command) != CLASS_READ || intent_on(partition, hash))
        return false;

    uint32_t now_s = (uint32_t)(ring_time_us(node->ring, now) / SECOND_US);
    struct store_use use = {.now_s = now_s, .bump = !(command->options & OPTION_NO_BUMP)};
    struct row row;
    return !state_flush_due(&partition->accepted, now_s) &&
           core_get(node, &key, &row, &use) != STORE_ON_DISK && row.stamp <= partition->committed &&
           read_evaluate(command, &row, now_s, node->lead_s, &use, result);
}

void node_submit(struct node *node, struct request *request)
{
    if (takes_requests(node) && STAILQ_EMPTY(&node->early)) {
        start_request(node, request, node->now.steady_us);
        return;
    }
    request->progress = (struct request_progress){.started_us = node->now.steady_us};
    request->hash = 0; /* it may be of another ring */
    STAILQ_INSERT_TAIL(&node->early, request, link);
}

void node_observe_reads(struct node *node, const struct histogram *reads)
{
    histogram_add(&node->reads, reads);
}

void node_stop(struct node *node)
{
    if (node->self.stopping)
        return;
    node->self.stopping = true;
    node->stopping_since_us = node->now.steady_us;
    if (node->partitions)
        route_update_status(node, true);
}

bool node_stopped(const struct node *node)
{
    return node->self.stopping && STAILQ_EMPTY(&node->early) &&
           (!node->partitions || (node->drained && !node->counters.requests_in_flight));
}

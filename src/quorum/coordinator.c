#include "quorum/coordinator.h"

#include <stdlib.h>

#include "quorum/pipelining.h"
#include "quorum/route.h"

#define CHAIN_BUCKETS 4096
#define SCAN_TIMEOUT_US (60 * SECOND_US)
/* How long a request waits for a primary: while a majority answers, and while none does. */
#define ELECTION_PATIENCE_US (5 * SECOND_US)
#define MINORITY_PATIENCE_US (250 * MILLISECOND_US)

struct coordinator {
    struct request **slots;
    uint32_t *free_slots;
    uint32_t slot_count, free_count, capacity;
    uint64_t serial;
    struct fifo ready; /* tags of requests whose leader has moved on */
    bool reconsider;
    struct request *chains[CHAIN_BUCKETS]; /* the newest request of each chain */
};

void coordinator_open(struct node *node)
{
    node->coordinator = must_calloc(1, sizeof *node->coordinator);
}

void coordinator_close(struct node *node)
{
    struct coordinator *coordinator = node->coordinator;
    for (uint32_t slot = 0; slot < coordinator->slot_count; slot++) {
        if (coordinator->slots[slot]) {
            blob_release(coordinator->slots[slot]->progress.row);
            degraded_free(coordinator->slots[slot]->progress.degraded);
        }
    }
    free(coordinator->slots);
    free(coordinator->free_slots);
    fifo_free(&coordinator->ready);
    free(coordinator);
}

static bool take_slot(struct coordinator *coordinator, struct request *request)
{
    if (!coordinator->free_count && coordinator->slot_count == coordinator->capacity) {
        if (coordinator->capacity == NODE_REQUESTS_MAX)
            return false;
        coordinator->capacity = coordinator->capacity ? coordinator->capacity * 2 : 64;
        coordinator->slots =
            must_realloc(coordinator->slots, coordinator->capacity * sizeof(struct request *));
        coordinator->free_slots =
            must_realloc(coordinator->free_slots, coordinator->capacity * sizeof(uint32_t));
    }
    uint32_t slot = coordinator->free_count ? coordinator->free_slots[--coordinator->free_count]
                                            : coordinator->slot_count++;
    coordinator->slots[slot] = request;
    request->progress.tag = ++coordinator->serial << TAG_SLOT_BITS | slot;
    return true;
}

struct request *coordinator_find(const struct node *node, uint64_t tag)
{
    const struct coordinator *coordinator = node->coordinator;
    struct request *request =
        tag_slot(tag) < coordinator->slot_count ? coordinator->slots[tag_slot(tag)] : NULL;
    return request && request->progress.tag == tag ? request : NULL;
}

/* The link that points at the newest request of this one's chain, or where that would be. */
static struct request **chain_end(struct coordinator *coordinator, const struct request *request)
{
    uint64_t mixed = (request->hash ^ request->client) * UINT64_C(0x9e3779b97f4a7c15);
    struct request **link = &coordinator->chains[(mixed >> 40) % CHAIN_BUCKETS];
    while (*link && ((*link)->hash != request->hash || (*link)->client != request->client))
        link = &(*link)->progress.same_bucket;
    return link;
}

static bool chained(const struct request *request)
{
    return request->command.key_size && !request->progress.done;
}

static void chain_join(struct coordinator *coordinator, struct request *request)
{
    struct request **link = chain_end(coordinator, request), *leader = *link;
    if (leader) {
        request->progress.same_bucket = leader->progress.same_bucket;
        request->progress.leader = leader;
        leader->progress.follower = request;
    }
    *link = request;
}

static void wake_follower(struct coordinator *coordinator, const struct request *request)
{
    const struct request *follower = request->progress.follower;
    if (follower && follower->progress.stage == STAGE_WAITING)
        fifo_push(&coordinator->ready, follower->progress.tag, 0);
}

static void chain_leave(struct coordinator *coordinator, struct request *request)
{
    struct request *leader = request->progress.leader, *follower = request->progress.follower;
    if (leader)
        leader->progress.follower = follower;
    if (follower) {
        follower->progress.leader = leader;
        wake_follower(coordinator, request);
        return;
    }
    if (leader)
        leader->progress.same_bucket = request->progress.same_bucket;
    *chain_end(coordinator, request) = leader ? leader : request->progress.same_bucket;
}

static void deliver(struct node *node, struct request *request, const struct result *result)
{
    struct node_metrics *counters = &node->counters;
    if (result->status >= STATUS_NO_QUORUM) {
        counters->quorum_errors += result->status == STATUS_NO_QUORUM;
        counters->doubt_errors += result->status == STATUS_IN_DOUBT;
        counters->overload_errors += result->status == STATUS_OVERLOADED;
    } else if (result->versions) {
        counters->reads_of_1_version += result->versions == 1;
        counters->reads_of_2_versions += result->versions == 2;
        counters->reads_of_3_versions += result->versions == 3;
        counters->reads_of_more_versions += result->versions > 3;
    }
    if (request->progress.done)
        request->progress.done(node, request, result);
    else
        node->host.complete(node->host.context, request, result);
}

static bool plain_get(const struct command *command)
{
    return command->verb == VERB_GET && !command->options;
}

/*
 * The same read right behind this one, if both arrived before either began. Whatever moment the
 * answer is true of then lies within both, so one answer does for the two.
 */
static struct request *twin_of(const struct request *request, const struct result *result)
{
    struct request *twin = request->progress.follower;
    if (!twin || request->progress.leader || request->progress.degraded ||
        result->status > STATUS_NOT_FOUND || twin->progress.turn != request->progress.turn ||
        twin->progress.attempt)
        return NULL;
    const struct command *first = &request->command, *second = &twin->command;
    return plain_get(first) && plain_get(second) && first->key_size == second->key_size &&
                   !memcmp(first->key, second->key, first->key_size)
               ? twin
               : NULL;
}

static void conclude(struct node *node, struct request *request, const struct result *result)
{
    struct coordinator *coordinator = node->coordinator;
    uint32_t slot = tag_slot(request->progress.tag);
    coordinator->slots[slot] = NULL;
    coordinator->free_slots[coordinator->free_count++] = slot;
    node->counters.requests_in_flight--;
    if (request->progress.follower && result->status < STATUS_NO_SPACE)
        request->progress.follower->progress.progressed_us = node->now.steady_us;
    if (chained(request))
        chain_leave(coordinator, request);
    if (request->progress.queue)
        pipelining_end(node, request, result);
    deliver(node, request, result);
}

void coordinator_finish(struct node *node, struct request *request, const struct result *result)
{
    /* The result may point into these, and the request is the host's again once delivered. */
    struct blob *row = request->progress.row;
    struct degraded *degraded = request->progress.degraded;
    for (struct request *twin; request; request = twin) {
        twin = twin_of(request, result);
        conclude(node, request, result);
    }
    if (row)
        blob_release(row);
    if (degraded)
        degraded_free(degraded);
}

void coordinator_fail(struct node *node, struct request *request, enum status status)
{
    struct result result = {.status = request->progress.first_epoch ? STATUS_IN_DOUBT : status};
    coordinator_finish(node, request, &result);
}

static void send_order(struct contact *to, const struct order *order)
{
    struct buffer *out = &to->peer->out;
    size_t start = peer_begin(to->peer, MESSAGE_FORWARD);
    command_encode(out, &order->command);
    buffer_put_u64(out, order->asker.tag);
    buffer_put_u32(out, order->epoch);
    buffer_put_u8(out, order->asker.attempt);
    buffer_put_u32(out, order->client);
    buffer_put_u8(out, order->intent);
    buffer_put_u8(out, order->policy.write_quorum);
    buffer_put_u8(out, order->policy.durability);
    if (order->first_epoch) {
        buffer_put_u32(out, order->first_epoch);
        buffer_put_u64(out, order->since);
    }
    peer_end(to->peer, start);
}

static void forward(struct node *node, struct request *request, const struct partition *partition)
{
    struct request_progress *progress = &request->progress;
    node->counters.retried_requests += progress->attempt > 0;
    progress->stage = STAGE_FORWARDED;
    progress->primary = partition->primary;
    progress->session = partition->primary->session;
    progress->epoch = partition->epoch;
    progress->attempt++;
    if (!progress->first_epoch)
        progress->since = partition->committed;
    /* `get` and `delete` must survive a failover, and could not be retried once overtaken. */
    progress->overtakable =
        partition->sole || (progress->class != CLASS_READ && progress->class != CLASS_DELETE);
    for (struct request *leader = progress->leader; leader && !leader->progress.followed;
         leader = leader->progress.leader)
        leader->progress.followed = true;
    wake_follower(node->coordinator, request);

    struct order order = {.command = request->command,
                          .key = request_key(request),
                          .asker = {&node->self, progress->tag, 0, progress->attempt},
                          .policy = progress->policy,
                          .epoch = progress->epoch,
                          .first_epoch = progress->first_epoch,
                          .since = progress->since,
                          .client = (uint32_t)request->client,
                          .intent =
                              progress->intent == INTENT_GRANTED ? progress->intent_attempt : 0};
    if (partition->primary != &node->self)
        send_order(partition->primary, &order);
    else if (operation_submit(node, &order) && partition->sole &&
             coordinator_find(node, order.asker.tag))
        pipelining_pass(node, request);
}

static bool primary_despaired_of(struct node *node, const struct partition *partition)
{
    if (!partition->leaderless_since_us || contact_up(partition->primary) ||
        (node->starting && node->now.steady_us - node->started_us < ELECTION_PATIENCE_US))
        return false;
    /* Links come up one by one, and the primary's may be the next. */
    if (node->now.steady_us - node->linked_us < MINORITY_PATIENCE_US)
        return false;
    bool majority = route_majority_up(node, partition);
    return node->now.steady_us - partition->leaderless_since_us >
           (majority ? ELECTION_PATIENCE_US : MINORITY_PATIENCE_US);
}

static bool may_follow(const struct request *leader, const struct partition *partition)
{
    const struct request_progress *progress = &leader->progress;
    return progress->stage == STAGE_FORWARDED && progress->overtakable &&
           progress->primary == partition->primary && progress->epoch == partition->epoch &&
           progress->session == partition->primary->session;
}

void coordinator_dispatch(struct node *node, struct request *request)
{
    struct request_progress *progress = &request->progress;
    const struct partition *partition = &node->partitions[progress->partition];
    if (progress->class == CLASS_READ && !progress->leader && !progress->read_tried &&
        !progress->first_epoch && !progress->intent) {
        progress->read_tried = true;
        if (read_start(node, request))
            return;
    }
    if (progress->held) {
        pipelining_review(node, request);
        return;
    }
    if (progress->leader && !may_follow(progress->leader, partition))
        return;
    if (contact_up(partition->primary))
        forward(node, request, partition);
    else if (!progress->leader && primary_despaired_of(node, partition))
        degraded_start(node, request);
}

void coordinator_escalate(struct node *node, struct request *request)
{
    node->counters.primary_reads++;
    request->progress.stage = STAGE_WAITING;
    coordinator_dispatch(node, request);
}

void coordinator_submit_since(struct node *node, struct request *request, request_done *done,
                              uint64_t arrived_us)
{
    struct command *command = &request->command;
    struct request_progress *progress = &request->progress;
    *progress =
        (struct request_progress){.done = done, .turn = node->turn, .started_us = arrived_us};
    if (command->verb >= VERB_FLUSH)
        command->key_size = 0;
    else if (!request->hash)
        request->hash = key_hash(node->shape.ring_id, command->key, command->key_size);
    progress->partition =
        command->key_size ? hash_partition(request->hash, node->shape.partitions) : command->flags;
    progress->policy = core_policy(node, command->key, command->key_size);
    command->siblings = progress->policy.siblings;
    progress->class = request_class(command);

    if (progress->partition >= node->shape.partitions) {
        deliver(node, request, &(struct result){.status = STATUS_NOT_FOUND});
    } else if (!take_slot(node->coordinator, request)) {
        deliver(node, request, &(struct result){.status = STATUS_OVERLOADED});
    } else {
        node->counters.requests_in_flight++;
        if (chained(request))
            chain_join(node->coordinator, request);
        if (chained(request) && command->verb < VERB_OFFER &&
            (progress->class != CLASS_READ || (command->options & OPTION_CREATE)))
            pipelining_submit(node, request);
        else
            coordinator_dispatch(node, request);
    }
}

/* Whether running the command twice could be told from running it once. */
static bool must_not_repeat(const struct request *request)
{
    const struct command *command = &request->command;
    if (request->progress.class == CLASS_READ)
        return command->options & ~(OPTION_NO_VALUE | OPTION_NO_BUMP);
    return command->verb != VERB_OFFER && command->verb != VERB_SCAN;
}

/* The attempt in flight may have happened, and its answer will not come. False if that ends it. */
static bool doubt(struct node *node, struct request *request)
{
    struct request_progress *progress = &request->progress;
    progress->stage = STAGE_WAITING;
    if (must_not_repeat(request) && !progress->first_epoch)
        progress->first_epoch = progress->epoch;
    /* An attempt that wrote nothing leaves no trace, and a retry would come after its followers. */
    if (progress->followed && progress->class != CLASS_BLIND) {
        coordinator_fail(node, request, STATUS_NO_QUORUM);
        return false;
    }
    return true;
}

void coordinator_answer(struct node *node, uint64_t tag, uint8_t attempt, enum outcome outcome,
                        const struct result *result)
{
    struct request *request = coordinator_find(node, tag);
    if (!request || request->progress.stage != STAGE_FORWARDED ||
        request->progress.attempt != attempt)
        return;
    struct request_progress *progress = &request->progress;
    if (outcome == OUTCOME_ANSWERED) {
        if (result->status >= STATUS_NO_SPACE)
            coordinator_fail(node, request, result->status);
        else
            coordinator_finish(node, request, result);
        return;
    }
    struct partition *partition = &node->partitions[progress->partition];
    if (partition->primary == progress->primary && partition->epoch == progress->epoch)
        route_lose(node, partition);
    progress->stage = STAGE_WAITING;
    if (outcome == OUTCOME_BOUNCED)
        progress->followed &= progress->first_epoch != 0;
    if (outcome == OUTCOME_BOUNCED || doubt(node, request))
        fifo_push(&node->coordinator->ready, tag, 0);
}

bool coordinator_on_result(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    uint64_t tag = reader_u64(in);
    uint8_t attempt = reader_u8(in), outcome = reader_u8(in);
    struct result result;
    if (in->failed || outcome > OUTCOME_UNDECIDED ||
        (outcome == OUTCOME_ANSWERED && !result_decode(in, &result)))
        return false;
    coordinator_answer(node, tag, attempt, outcome, &result);
    return true;
}

/* A primary that still answers will say what became of the attempt, even if it is deposed. */
static bool attempt_lost(struct node *node, const struct request_progress *progress)
{
    const struct partition *partition = &node->partitions[progress->partition];
    if (progress->primary->session != progress->session)
        return true;
    return !contact_up(progress->primary) &&
           (contact_up(partition->primary) || primary_despaired_of(node, partition));
}

/* The time that it spends behind its client's other commands counts only while they are stuck. */
static bool timed_out(struct node *node, struct request *request)
{
    struct request_progress *progress = &request->progress;
    uint64_t timeout_us = request->command.verb == VERB_SCAN ? SCAN_TIMEOUT_US : REQUEST_TIMEOUT_US;
    uint64_t now_us = node->now.steady_us;
    if (now_us - MAX(progress->started_us, progress->progressed_us) <= timeout_us)
        return false;
    if (chained(request))
        progress->progressed_us = pipelining_progressed_us(node, request->client);
    return now_us - progress->progressed_us > timeout_us || !progress->progressed_us;
}

static void review(struct node *node, struct request *request)
{
    struct request_progress *progress = &request->progress;
    if (progress->stage == STAGE_DEGRADED) {
        degraded_review(node, request);
    } else if (timed_out(node, request)) {
        bool may_happen = progress->stage == STAGE_FORWARDED &&
                          (must_not_repeat(request) || request->command.verb == VERB_OFFER);
        coordinator_fail(node, request, may_happen ? STATUS_IN_DOUBT : STATUS_NO_QUORUM);
    } else if (progress->stage == STAGE_READING) {
        read_review(node, request);
    } else if (progress->stage == STAGE_WAITING ||
               (attempt_lost(node, progress) && doubt(node, request))) {
        coordinator_dispatch(node, request);
    }
}

void coordinator_reconsider(struct node *node)
{
    node->coordinator->reconsider = true;
}

void coordinator_run(struct node *node)
{
    struct coordinator *coordinator = node->coordinator;
    if (coordinator->reconsider) {
        coordinator->reconsider = false;
        for (uint32_t slot = 0; slot < coordinator->slot_count && node->counters.requests_in_flight;
             slot++)
            if (coordinator->slots[slot])
                review(node, coordinator->slots[slot]);
    }
    while (coordinator->ready.count) {
        struct request *request = coordinator_find(node, fifo_pop(&coordinator->ready).key);
        if (request && request->progress.stage == STAGE_WAITING)
            coordinator_dispatch(node, request);
    }
}

bool coordinator_busy(const struct node *node)
{
    return node->coordinator->reconsider || node->coordinator->ready.count;
}

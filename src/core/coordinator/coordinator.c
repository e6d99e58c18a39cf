#include "core/coordinator/coordinator.h"

#include "core/coordinator/degraded.h"
#include "core/coordinator/finish.h"
#include "core/coordinator/pipelining.h"
#include "core/coordinator/read.h"
#include "core/coordinator/requests.h"
#include "core/coordinator/ttl_cap.h"
#include "core/coordinator/waits.h"
#include "core/primary/operation.h"
#include "core/primary/primary.h"
#include "core/protocol/stream_messages.h"
#include "core/replica/partition.h"
#include "core/replica/route.h"
#include "core/shared/reservation.h"

#define SCAN_TIMEOUT_US (60 * SECOND_US)
/* How long a request waits for a primary: while a majority answers, and while none does. */
#define ELECTION_PATIENCE_US (5 * SECOND_US)
#define MINORITY_PATIENCE_US (250 * MILLISECOND_US)
/* After a long failover, this leaves the new primary a second to recover the key. */
#define RETRY_WAITED_MAX_US (7 * SECOND_US)

/*
 * What it has used up of its timeout. The primary gives up that much sooner, and so can still say
 * that the command did not run.
 */
static uint8_t waited(struct node *node, const struct request *request)
{
    const struct request_progress *progress = progress_of(request);
    uint64_t now_us = node->now.steady_us,
             since_us = MAX(progress->started_us, progress->progressed_us);
    if (now_us - since_us < SECOND_US)
        return 0;
    since_us = MAX(since_us, pipelining_progressed_us(node, request->client));
    uint64_t waited_us =
        MIN(now_us - since_us, progress->attempt > 1 ? RETRY_WAITED_MAX_US : UINT64_MAX);
    return (uint8_t)MIN(waited_us / FORWARD_WAITED_US, UINT8_MAX);
}

static void send_forward(struct node *node, struct contact *to, struct message_forward *message)
{
    struct command *command = &message->command;
    if (flow_is_large(node, command->value_size)) {
        flow_offer(node, to, command->value, command->value_size, command->blob,
                   TRANSFER_UNCHARGED);
        command->value_size = 0;
    }
    message_send_forward(to->peer, message);
}

static void forward(struct node *node, struct request *request, const struct partition *partition)
{
    struct request_progress *progress = progress_of(request);
    node->counters.retried_requests += progress->attempt > 0;
    progress->stage = STAGE_FORWARDED;
    progress->primary = partition->route.primary;
    progress->session = partition->route.primary->session;
    progress->epoch = partition->route.epoch;
    progress->attempt++;
    if (!progress->first_epoch)
        progress->since = partition->replica.committed;
    /* `get` and `delete` must survive a failover, and could not be retried once overtaken. */
    progress->overtakable = primary_sole_voter(partition) ||
                            (progress->class != CLASS_READ && progress->class != CLASS_DELETE);
    for (struct request *previous = progress->previous;
         previous && !progress_of(previous)->followed; previous = progress_of(previous)->previous)
        progress_of(previous)->followed = true;
    requests_wake_next(node->requests, request);

    struct message_forward message = {
        .command = request->command,
        .tag = progress->tag,
        .since = progress->since,
        .epoch = progress->epoch,
        .first_epoch = progress->first_epoch,
        .client = (uint32_t)request->client,
        .attempt = progress->attempt,
        .intent = progress->intent == INTENT_GRANTED ? progress->intent_attempt : 0,
        .write_quorum = progress->policy.write_quorum,
        .durability = progress->policy.durability,
        .waited = waited(node, request),
    };
    if (partition->route.primary != &node->self) {
        send_forward(node, partition->route.primary, &message);
        return;
    }
    /* The request may end inside this call. */
    struct store_key key = request_key(request);
    if (operation_submit(node, &node->self, &key, &message, NULL) &&
        primary_sole_voter(partition) && requests_find(node, message.tag))
        pipelining_pass(node, request);
}

static bool primary_despaired_of(struct node *node, const struct partition *partition)
{
    if (!partition->route.leaderless_since_us || contact_up(partition->route.primary) ||
        (node->starting && node->now.steady_us - node->started_us < ELECTION_PATIENCE_US))
        return false;
    /* Links come up one by one, and the primary's may be the next. */
    if (node->now.steady_us - node->linked_us < MINORITY_PATIENCE_US)
        return false;
    bool majority = route_majority_up(node, partition);
    return node->now.steady_us - partition->route.leaderless_since_us >
           (majority ? ELECTION_PATIENCE_US : MINORITY_PATIENCE_US);
}

static bool may_follow(const struct request *previous, const struct partition *partition)
{
    const struct request_progress *progress = progress_of(previous);
    return progress->stage == STAGE_FORWARDED && progress->overtakable &&
           progress->primary == partition->route.primary &&
           progress->epoch == partition->route.epoch &&
           progress->session == partition->route.primary->session;
}

void coordinator_dispatch(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    const struct partition *partition = &node->partitions[progress->partition];
    if (progress->class == CLASS_READ && !progress->previous && !progress->read_tried &&
        !progress->first_epoch && !progress->intent) {
        progress->read_tried = true;
        if (read_start(node, request))
            return;
    }
    if (progress->held) {
        pipelining_review(node, request);
        return;
    }
    if (progress->previous && !may_follow(progress->previous, partition))
        return;
    if (contact_up(partition->route.primary))
        forward(node, request, partition);
    else if (!progress->previous && primary_despaired_of(node, partition))
        degraded_start(node, request);
}

void coordinator_submit(struct node *node, struct request *request, request_done *done,
                        uint64_t arrived_us)
{
    struct command *command = &request->command;
    struct request_progress *progress = progress_of(request);
    *progress =
        (struct request_progress){.done = done, .turn = node->turn, .started_us = arrived_us};
    if (command->verb >= VERB_FLUSH)
        command->key_size = 0;
    else if (!request->hash)
        request->hash = key_hash(node->identity.ring_id, command->key, command->key_size);
    progress->partition = command->key_size
                              ? hash_partition(request->hash, node->identity.partitions)
                              : command->flags;
    const struct policy_rule *rule = context_rule(node, command->key, command->key_size);
    progress->policy = rule ? rule->policy : node->config->policy;
    if (rule && rule->max_ttl_s)
        ttl_cap_apply(node, command, rule->max_ttl_s);
    command->siblings = progress->policy.siblings;
    progress->class = request_class(command);

    if (progress->partition >= node->identity.partitions) {
        request_answer(node, request, &(struct result){.status = STATUS_NOT_FOUND});
    } else if (!requests_add(node, request)) {
        request_answer(node, request, &(struct result){.status = STATUS_OVERLOADED});
    } else {
        if (request_chained(request) && command->verb < VERB_OFFER &&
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
    if (progress_of(request)->class == CLASS_READ)
        return command->options & ~(OPTION_NO_VALUE | OPTION_NO_BUMP);
    return command->verb != VERB_OFFER && command->verb != VERB_SCAN;
}

/* The attempt in flight may have happened, and its answer will not come. False if that ends it. */
static bool doubt(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    progress->stage = STAGE_WAITING;
    if (must_not_repeat(request) && !progress->first_epoch)
        progress->first_epoch = progress->epoch;
    /*
     * An attempt that wrote nothing leaves no trace, and a retry would come after the requests
     * behind it.
     */
    if (progress->followed && progress->class != CLASS_BLIND) {
        request_fail(node, request, STATUS_NO_QUORUM);
        return false;
    }
    return true;
}

/* NULL unless the request awaits this result. */
static struct request *answered_by(const struct node *node, const struct message_result *message)
{
    struct request *request = requests_find(node, message->tag);
    return request && progress_of(request)->stage == STAGE_FORWARDED &&
                   progress_of(request)->attempt == message->attempt
               ? request
               : NULL;
}

void coordinator_take_result(struct node *node, const struct message_result *message)
{
    const struct result *result = message->result;
    struct request *request = answered_by(node, message);
    if (!request)
        return;
    struct request_progress *progress = progress_of(request);
    if (message->outcome == OUTCOME_ANSWERED) {
        if (result->status >= STATUS_NO_SPACE)
            request_fail(node, request, result->status);
        else
            request_finish(node, request, result);
        return;
    }
    struct partition *partition = &node->partitions[progress->partition];
    if (partition->route.primary == progress->primary && partition->route.epoch == progress->epoch)
        route_lose(node, partition);
    progress->stage = STAGE_WAITING;
    if (message->outcome == OUTCOME_REDIRECTED)
        progress->followed &= progress->first_epoch != 0;
    if (message->outcome == OUTCOME_REDIRECTED || doubt(node, request))
        fifo_push(&node->requests->ready, message->tag, 0);
}

bool coordinator_on_result(struct node *node, const struct delivery *delivery)
{
    struct message_result message;
    struct result result;
    if (!message_decode_result(delivery->in, &message, &result))
        return false;
    if (delivery->transfer && message.outcome == OUTCOME_ANSWERED) {
        struct request *request = answered_by(node, &message);
        FLOW_ATTACH(&result, delivery->transfer);
        if (!transfer_complete(delivery->transfer) &&
            (!request || !request_takes_value(node, request, &result) ||
             delivery_awaits_value(node, delivery, TRANSFER_UNCHARGED, NULL)))
            return true;
    }
    coordinator_take_result(node, &message);
    return true;
}

bool coordinator_on_value_ahead(struct node *node, const struct delivery *delivery)
{
    struct transfer *transfer = delivery->transfer;
    uint64_t tag;
    if (!message_decode_value_ahead(delivery->in, &tag) || !transfer)
        return false;
    const struct request *own = requests_find(node, tag);
    struct blob *value = own ? own->command.blob : NULL;
    if (value && value->size == transfer->size && !transfer->accepted)
        transfer_supply(transfer, value);
    if (!delivery_awaits_value(node, delivery, BUDGET_REPLICATED, NULL) && transfer->peer)
        reservation_take_value(node, delivery->from, transfer->blob);
    return true;
}

bool coordinator_on_read_reply(struct node *node, const struct delivery *delivery)
{
    struct message_read_reply reply;
    if (!message_decode_read_reply(delivery->in, &reply))
        return false;
    struct request *request = requests_find(node, reply.tag);
    if (request && progress_of(request)->stage == STAGE_READING &&
        !read_take_reply(node, request, delivery, &reply))
        coordinator_dispatch(node, request);
    return true;
}

bool coordinator_rereads(const struct node *node, uint64_t tag, struct store_key *key)
{
    const struct request *request = requests_find(node, tag);
    if (!request || !progress_of(request)->local)
        return false;
    *key = request_key(request);
    return true;
}

/* A primary that still answers will say what became of the attempt, even if it is deposed. */
static bool attempt_lost(struct node *node, const struct request_progress *progress)
{
    const struct partition *partition = &node->partitions[progress->partition];
    if (progress->primary->session != progress->session)
        return true;
    return !contact_up(progress->primary) &&
           (contact_up(partition->route.primary) || primary_despaired_of(node, partition));
}

/* The time that it spends behind its client's other commands counts only while they are stuck. */
static bool timed_out(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    uint64_t timeout_us = request->command.verb == VERB_SCAN ? SCAN_TIMEOUT_US : REQUEST_TIMEOUT_US;
    uint64_t now_us = node->now.steady_us;
    if (now_us - MAX(progress->started_us, progress->progressed_us) <= timeout_us)
        return false;
    /* A stopping node renews nothing, so that it is done one timeout after the signal. */
    if (request_chained(request) && !node->self.stopping)
        progress->progressed_us = pipelining_progressed_us(node, request->client);
    return now_us - progress->progressed_us > timeout_us || !progress->progressed_us;
}

static void review(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    waits_account(node, request, node->requests->reviewed_us);
    if (progress->stage == STAGE_DEGRADED) {
        degraded_review(node, request);
    } else if (timed_out(node, request)) {
        bool may_happen = progress->stage == STAGE_FORWARDED &&
                          (must_not_repeat(request) || request->command.verb == VERB_OFFER);
        bool has_primary = contact_up(node->partitions[progress->partition].route.primary);
        request_fail(node, request,
                     may_happen    ? STATUS_IN_DOUBT
                     : has_primary ? STATUS_OVERLOADED
                                   : STATUS_NO_QUORUM);
    } else if (progress->stage == STAGE_READING) {
        if (!read_review(node, request))
            coordinator_dispatch(node, request);
    } else if (progress->stage == STAGE_WAITING ||
               (attempt_lost(node, progress) && doubt(node, request))) {
        coordinator_dispatch(node, request);
    }
}

void coordinator_reconsider(struct node *node)
{
    node->requests->review_due = true;
}

static bool review_due(const struct node *node)
{
    return node->requests->review_due || node->requests->route_changes != node->route_changes;
}

void coordinator_run(struct node *node)
{
    struct requests *requests = node->requests;
    if (review_due(node)) {
        requests->review_due = false;
        requests->route_changes = node->route_changes;
        for (uint32_t slot = 0; slot < requests->slot_count && node->counters.requests_in_flight;
             slot++)
            if (requests->slots[slot])
                review(node, requests->slots[slot]);
        requests->reviewed_us = node->now.steady_us;
    }
    while (requests->ready.count) {
        struct request *request = requests_find(node, fifo_pop(&requests->ready).key);
        if (request && progress_of(request)->stage == STAGE_WAITING)
            coordinator_dispatch(node, request);
    }
}

bool coordinator_busy(const struct node *node)
{
    return review_due(node) || node->requests->ready.count;
}

#include "core/primary/operation.h"

#include <stdlib.h>

#include "core/primary/execute.h"
#include "core/primary/grants.h"
#include "core/primary/proposal.h"
#include "core/primary/recovery.h"
#include "core/primary/stream_flow.h"
#include "core/replica/intents.h"
#include "core/shared/continuation.h"

#define OPERATION_WAIT_MAX_US (8 * SECOND_US)
#define DUMP_WAIT_MAX_US (50 * SECOND_US)

/* How long a coordinator may be down before its command makes way for those of others. */
#define GIVE_WAY_AFTER_US (250 * MILLISECOND_US)

/*
 * A rewrite keeps the row that it has fetched until it has run, and nobody knows that row's size
 * beforehand. So the number that may fetch at once rises with small rows and halves with large
 * ones.
 */
#define FETCHING_MIN 2u
#define FETCHING_MAX 1024u

#define OPERATION_BUCKETS 1024

struct primary_operation {
    struct continuation continuation;
    TAILQ_ENTRY(primary_operation) link;
    LIST_ENTRY(primary_operation) in_bucket;
    struct primary *primary; /* NULL once abandoned */
    struct primary_operation *next_on_key;
    struct proposal proposal;
    struct blob *value; /* that the proposal's command points into */
    struct recovery recovery;
    struct flow_waiter waiter;
    uint64_t tag, started_us;
    unsigned awaited;
    bool first_on_key, loading;
    bool fetching, queued_to_fetch; /* of a rewrite */
    TAILQ_ENTRY(primary_operation) in_fetch_queue;
    bool awaits_quota;
    TAILQ_ENTRY(primary_operation) in_quota_queue;
    uint8_t key[];
};

/* Of all the node's primaries: by hash, and newest first. */
struct operations {
    LIST_HEAD(, primary_operation) buckets[OPERATION_BUCKETS];
    TAILQ_HEAD(, primary_operation) fetch_queue;
    unsigned fetching, fetching_max;
    TAILQ_HEAD(, primary_operation) quota_queue; /* oldest first */
    size_t quota_waiters;
};

void operations_open(struct node *node)
{
    node->operations = must_calloc(1, sizeof *node->operations);
    TAILQ_INIT(&node->operations->fetch_queue);
    TAILQ_INIT(&node->operations->quota_queue);
    node->operations->fetching_max = FETCHING_MIN;
}

void operations_close(struct node *node)
{
    free(node->operations);
}

static void release(void *self)
{
    struct primary_operation *operation = self;
    blob_release(operation->value);
    transfer_release(operation->proposal.transfer);
    recovery_release(&operation->recovery);
}

static void ask_electors(struct primary_operation *operation)
{
    struct primary *primary = operation->primary;
    /* The tag names the bucket, in which the answers find the operation. */
    operation->tag =
        ++primary->node->serial << TAG_SLOT_BITS | operation->proposal.key.hash % OPERATION_BUCKETS;
    operation->awaited = primary->elector_count;
    recovery_ask(primary, &operation->proposal, &operation->recovery, operation->tag);
}

static void leave_fetch_queue(struct operations *operations, struct primary_operation *rewrite)
{
    if (rewrite->queued_to_fetch)
        TAILQ_REMOVE(&operations->fetch_queue, rewrite, in_fetch_queue);
    rewrite->queued_to_fetch = false;
}

/* One whose electors are down queues again at its next review. */
static void start_fetches(struct operations *operations)
{
    struct primary_operation *rewrite;
    while (operations->fetching < operations->fetching_max &&
           (rewrite = TAILQ_FIRST(&operations->fetch_queue))) {
        leave_fetch_queue(operations, rewrite);
        if (!recovery_electors_answer(rewrite->primary))
            continue;
        rewrite->fetching = true;
        operations->fetching++;
        ask_electors(rewrite);
    }
}

static void fetch(struct operations *operations, struct primary_operation *operation)
{
    if (operation->proposal.reply_to.contact || operation->fetching) {
        ask_electors(operation);
    } else if (!operation->queued_to_fetch) {
        operation->queued_to_fetch = true;
        TAILQ_INSERT_TAIL(&operations->fetch_queue, operation, in_fetch_queue);
        start_fetches(operations);
    }
}

static void end_fetch(struct operations *operations, struct primary_operation *operation)
{
    leave_fetch_queue(operations, operation);
    if (!operation->fetching)
        return;
    operation->fetching = false;
    operations->fetching--;
    start_fetches(operations);
}

static void set_awaits_quota(struct primary_operation *operation, bool awaits)
{
    struct operations *operations = operation->continuation.node->operations;
    if (awaits && !operation->awaits_quota) {
        TAILQ_INSERT_TAIL(&operations->quota_queue, operation, in_quota_queue);
        operations->quota_waiters++;
    } else if (!awaits && operation->awaits_quota) {
        TAILQ_REMOVE(&operations->quota_queue, operation, in_quota_queue);
        operations->quota_waiters--;
    }
    operation->awaits_quota = awaits;
}

static void unlist(struct primary_operation *operation)
{
    struct primary *primary = operation->primary;
    TAILQ_REMOVE(&primary->waiting, operation, link);
    LIST_REMOVE(operation, in_bucket);
    primary->rewrites -= !operation->proposal.reply_to.contact;
    operation->primary = NULL;
    flow_cancel(primary->node, &operation->waiter);
    end_fetch(primary->node->operations, operation);
    set_awaits_quota(operation, false);
    stream_end_command(primary->node, &operation->proposal);
    if (operation->next_on_key)
        operation->next_on_key->first_on_key = true;
    if (!operation->loading)
        continuation_free(&operation->continuation);
}

static void resume(struct primary_operation *operation);

static void loaded(void *context)
{
    struct primary_operation *operation = context;
    operation->loading = false;
    if (operation->primary)
        resume(operation);
    else
        continuation_free(&operation->continuation);
}

static void flow_allows(struct flow_waiter *waiter)
{
    resume(CONTAINER_OF(waiter, struct primary_operation, waiter));
}

static enum execute_step execute_again(struct primary_operation *operation)
{
    FLOW_ATTACH(&operation->proposal.command, operation->proposal.transfer);
    return execute(operation->primary, &operation->proposal, &operation->recovery);
}

static void wait_for(struct primary_operation *operation, enum execute_step step)
{
    struct primary *primary = operation->primary;
    if (step == STEP_FLOW)
        flow_wait(primary->node, &operation->waiter, flow_allows);
    else
        flow_cancel(primary->node, &operation->waiter);
    set_awaits_quota(operation, step == STEP_QUOTA);
    if (step != STEP_FETCH)
        leave_fetch_queue(primary->node->operations, operation);
    if (step == STEP_LOAD) {
        operation->loading = true;
        store_load_up_to(primary->node->store, &operation->proposal.key,
                         stream_load_max_bytes(primary->node, &operation->proposal), loaded,
                         operation);
    } else if (step == STEP_LOAD_HEADER) {
        operation->loading = true;
        store_load_header(primary->node->store, &operation->proposal.key,
                          flow_huge_bytes(primary->node), loaded, operation);
    } else if (step == STEP_FETCH && recovery_electors_answer(primary)) {
        fetch(primary->node->operations, operation);
    }
    partition_review_at(primary->node, primary->partition, primary->node->now.steady_us + 1);
}

static void resume(struct primary_operation *operation)
{
    while (operation) {
        enum execute_step step = execute_again(operation);
        if (step != STEP_DONE) {
            wait_for(operation, step);
            return;
        }
        struct primary_operation *next = operation->next_on_key;
        unlist(operation);
        operation = next;
    }
}

static struct primary_operation *enlist(struct primary *primary, const struct proposal *proposal,
                                        const struct recovery *recovery)
{
    struct primary_operation *operation =
        continuation_new(primary->node, sizeof *operation + proposal->key.size, release);
    struct command *command = &operation->proposal.command;
    operation->primary = primary;
    operation->proposal = *proposal;
    operation->recovery = *recovery;
    operation->started_us = primary->node->now.steady_us;
    if (proposal->key.size)
        memcpy(operation->key, proposal->key.bytes, proposal->key.size);
    command->key = operation->proposal.key.bytes = operation->key;
    if (proposal->transfer) {
        transfer_hold(proposal->transfer);
    } else if (command->value_size) {
        command->blob = command->blob ? blob_retain(command->blob)
                                      : blob_copy(command->value, command->value_size);
        command->value = command->blob->bytes;
        operation->value = command->blob;
        if (command->value_size < BLOB_MIN_BYTES)
            command->blob = NULL;
    }
    primary->rewrites += !proposal->reply_to.contact;
    TAILQ_INSERT_TAIL(&primary->waiting, operation, link);
    LIST_INSERT_HEAD(&primary->node->operations->buckets[proposal->key.hash % OPERATION_BUCKETS],
                     operation, in_bucket);
    return operation;
}

/* A rewrite does not queue behind commands: they may be waiting for the eviction that it is for. */
static bool keeps_order(const struct proposal *proposal)
{
    return proposal->reply_to.contact && proposal->key.size;
}

static struct primary_operation *first_on_key(const struct primary *primary, uint64_t hash)
{
    if (TAILQ_EMPTY(&primary->waiting))
        return NULL;
    struct primary_operation *operation;
    LIST_FOREACH (operation, &primary->node->operations->buckets[hash % OPERATION_BUCKETS],
                  in_bucket)
        if (operation->proposal.key.hash == hash && operation->first_on_key &&
            keeps_order(&operation->proposal))
            break;
    return operation;
}

/* The last of the commands waiting on its key that it has no right to pass. */
static struct primary_operation *predecessor(const struct primary *primary,
                                             const struct proposal *proposal)
{
    struct primary_operation *found;
    LIST_FOREACH (found,
                  &primary->node->operations->buckets[proposal->key.hash % OPERATION_BUCKETS],
                  in_bucket)
        if (found->proposal.key.hash == proposal->key.hash && keeps_order(&found->proposal) &&
            found->proposal.place <= proposal->place)
            break;
    while (found && found->next_on_key && found->next_on_key->proposal.place <= proposal->place)
        found = found->next_on_key;
    return found;
}

/* Executes it, unless it must queue behind others on its key. True if it has run. */
static bool start(struct primary *primary, const struct proposal *proposal, uint64_t rewrite_below)
{
    struct recovery recovery = {.rewrite_below = rewrite_below};
    bool queues = !TAILQ_EMPTY(&primary->waiting) && keeps_order(proposal);
    struct primary_operation *earlier = queues ? predecessor(primary, proposal) : NULL;
    if (earlier) {
        struct primary_operation *operation = enlist(primary, proposal, &recovery);
        operation->next_on_key = earlier->next_on_key;
        earlier->next_on_key = operation;
        return false;
    }
    /* Those with a later place have done nothing yet but wait for this one's intent. */
    struct primary_operation *later = queues ? first_on_key(primary, proposal->key.hash) : NULL;
    enum execute_step step = execute(primary, proposal, &recovery);
    if (step == STEP_DONE) {
        if (flow_is_large(primary->node, proposal->command.value_size + recovery.kept_bytes +
                                             recovery.rewritten_bytes))
            stream_end_command(primary->node, proposal);
        resume(later);
        return true;
    }
    struct primary_operation *operation = enlist(primary, proposal, &recovery);
    operation->first_on_key = true;
    operation->next_on_key = later;
    if (later) {
        later->first_on_key = false;
        flow_cancel(primary->node, &later->waiter);
        set_awaits_quota(later, false);
    }
    wait_for(operation, step);
    return false;
}

bool operation_submit(struct node *node, struct contact *from, const struct store_key *key,
                      const struct message_forward *forward, struct transfer *transfer)
{
    struct proposal proposal = {
        .command = forward->command,
        .key = *key,
        .reply_to = {from, forward->tag, from->session, forward->attempt},
        .policy = {.write_quorum = forward->write_quorum, .durability = forward->durability},
        .first_epoch = forward->first_epoch,
        .since = forward->since,
        .client = forward->client,
        .intent = forward->intent,
        .waited = forward->waited,
        .transfer = transfer,
    };
    FLOW_ATTACH(&proposal.command, transfer);
    struct primary *primary = primary_of(&node->partitions[key->partition], forward->epoch);
    node->foreground_requests += forward->command.verb < VERB_OFFER;
    if (!primary) {
        proposal_reply(node, &proposal.reply_to, OUTCOME_REDIRECTED, NULL);
        return false;
    }
    proposal.place = grants_place(primary, &proposal);
    return start(primary, &proposal, 0);
}

bool operation_on_forward(struct node *node, const struct delivery *delivery)
{
    struct message_forward forward;
    if (!message_decode_forward(delivery->in, &forward))
        return false;
    struct store_key key = delivery->key;
    if (!key.size)
        key.partition = forward.command.flags;
    if (key.partition >= node->identity.partitions)
        return false;
    operation_submit(node, delivery->from, &key, &forward, delivery->transfer);
    return true;
}

bool operation_on_release(struct node *node, const struct delivery *delivery)
{
    (void)node;
    struct partition *partition = delivery->partition;
    struct message_release message;
    if (!message_decode_release(delivery->in, &message))
        return false;
    struct intent *intent =
        intents_find_attempt(partition, message.origin, message.tag, message.attempt);
    if (intent && partition->primary) {
        struct primary_operation *waiting = first_on_key(partition->primary, intent->hash);
        grants_release(partition->primary, intent);
        if (waiting && !waiting->loading && !waiting->awaited)
            resume(waiting);
    } else if (intent && partition->replica.source == delivery->from) {
        intents_erase(partition, intent);
    }
    return true;
}

void operation_rewrite(struct primary *primary, const struct store_key *key, uint64_t rewrite_below)
{
    start(primary, &(struct proposal){.key = *key, .reply_to.tag = ++primary->node->serial},
          rewrite_below);
}

void operations_retry_quotas(struct node *node)
{
    struct primary_operation *first;
    for (size_t left = node->operations->quota_waiters;
         left && (first = TAILQ_FIRST(&node->operations->quota_queue)); left--) {
        set_awaits_quota(first, false);
        resume(first);
    }
}

static bool overdue(const struct primary_operation *operation)
{
    const struct proposal *proposal = &operation->proposal;
    uint64_t waited_us = operation->primary->node->now.steady_us - operation->started_us +
                         (uint64_t)proposal->waited * FORWARD_WAITED_US;
    return proposal->reply_to.contact &&
           waited_us >
               (proposal->command.verb == VERB_SCAN ? DUMP_WAIT_MAX_US : OPERATION_WAIT_MAX_US);
}

/* It waits on the link of a coordinator that is down, and another's command waits for it. */
static bool in_the_way(const struct primary_operation *operation)
{
    const struct contact *from = operation->proposal.reply_to.contact;
    if (!operation->waiter.queue || !from || contact_up(from) ||
        from->session != operation->proposal.reply_to.session ||
        operation->primary->node->now.steady_us < from->up_us + GIVE_WAY_AFTER_US)
        return false;
    const struct primary_operation *later = operation->next_on_key;
    while (later && later->proposal.reply_to.contact == from)
        later = later->next_on_key;
    return later;
}

void operation_review(struct primary *primary)
{
    bool electors_lost = !recovery_electors_answer(primary);
    struct primary_operation *operation = TAILQ_FIRST(&primary->waiting);
    while (operation) {
        struct primary_operation *next = TAILQ_NEXT(operation, link);
        bool busy = operation->loading || operation->awaited;
        enum execute_step step = STEP_LATER;
        if (operation->first_on_key && overdue(operation))
            step = execute_refuse(primary, &operation->proposal, STATUS_OVERLOADED);
        else if (in_the_way(operation))
            step = execute_refuse(primary, &operation->proposal, STATUS_NO_QUORUM);
        else if (operation->first_on_key && !busy)
            step = execute_again(operation);
        if ((step == STEP_FETCH || (step != STEP_DONE && operation->awaited)) && electors_lost &&
            !primary->unreconciled)
            step = execute_refuse(primary, &operation->proposal, STATUS_IN_DOUBT);
        if (step == STEP_DONE)
            unlist(operation);
        else
            wait_for(operation, step);
        operation = next;
    }
}

bool operation_any_retried(const struct primary *primary)
{
    const struct primary_operation *operation;
    TAILQ_FOREACH (operation, &primary->waiting, link)
        if (operation->proposal.first_epoch && operation->proposal.first_epoch != primary->epoch)
            return true;
    return false;
}

bool operation_awaited(const struct primary *primary, enum request_wait *wait)
{
    const struct primary_operation *oldest = TAILQ_FIRST(&primary->waiting);
    if (!oldest || !oldest->proposal.reply_to.contact)
        return false;
    const struct contact *self = &primary->node->self;
    bool for_room = !oldest->awaited && (self->room != ROOM_AMPLE || self->large_backlogged);
    *wait = oldest->loading || for_room ? WAIT_DISK : WAIT_PEERS;
    return true;
}

void operation_abandon(struct primary *primary, bool tell)
{
    for (struct primary_operation *operation = TAILQ_FIRST(&primary->waiting), *next; operation;
         operation = next) {
        next = TAILQ_NEXT(operation, link);
        if (tell)
            proposal_reply(primary->node, &operation->proposal.reply_to, OUTCOME_REDIRECTED, NULL);
        operation->next_on_key = NULL; /* it may have gone already */
        unlist(operation);
    }
}

struct partition *operation_take_fetched(struct node *node, const struct contact *from,
                                         const struct message_fetch_reply *reply)
{
    struct primary_operation *operation;
    LIST_FOREACH (operation, &node->operations->buckets[reply->tag % OPERATION_BUCKETS], in_bucket)
        if (operation->awaited && operation->tag == reply->tag)
            break;
    if (!operation)
        return NULL;
    if (stamp_epoch(MAX(reply->row.stamp, reply->seen.stamp)) > operation->primary->epoch)
        return operation->primary->partition;
    recovery_note(operation->primary, &operation->recovery, from, reply);
    unsigned *fetching_max = &node->operations->fetching_max;
    *fetching_max = reply->row.stamp && reply->row.value_size >= BLOB_MIN_BYTES
                        ? MAX(*fetching_max / 2, FETCHING_MIN)
                        : MIN(*fetching_max + 1, FETCHING_MAX);
    if (--operation->awaited == 0) {
        operation->recovery.fetched = true;
        resume(operation);
    }
    return NULL;
}

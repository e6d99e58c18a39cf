#include "core/coordinator/read.h"

#include "core/coordinator/finish.h"
#include "core/coordinator/progress.h"
#include "core/primary/primary.h"
#include "core/protocol/state_record.h"
#include "core/replica/intents.h"
#include "core/replica/lookup.h"
#include "core/replica/partition.h"
#include "core/replica/route.h"
#include "ring/ring_time.h"

#define HEDGE_AFTER_US (20 * MILLISECOND_US)
#define ESCALATE_AFTER_US (400 * MILLISECOND_US)
#define AVOID_US (500 * MILLISECOND_US)

bool read_evaluate(const struct command *command, const struct row *row, uint32_t now_s,
                   int64_t lead_s, const struct store_use *use, struct result *result)
{
    struct evaluation evaluation;
    evaluation.current = row_alive(row) ? row : NULL;
    if (evaluation.current && row_expired(row, now_s))
        return false;
    evaluation.stamp = evaluation.born = evaluation.actor = 0;
    evaluation.now_s = now_s;
    evaluation.lead_s = lead_s;
    evaluation.value_max_bytes = VALUE_MAX_BYTES;
    evaluation.scratch = NULL;
    evaluation.made = NULL;
    evaluation.result = result;
    evaluate(command, &evaluation);
    if (evaluation.current) {
        result->idle_s = use->idle_s;
        result->fetched = use->fetched;
    }
    return !evaluation.writes;
}

bool read_alone(const struct node *node, const struct command *command, uint64_t hash,
                struct instant now, struct result *result)
{
    if (!node->store || command->verb != VERB_GET)
        return false;
    struct store_key key = context_key(node, command->key, command->key_size, hash);
    const struct partition *partition = &node->partitions[key.partition];
    struct policy policy =
        node->reads_differ ? context_policy(node, key.bytes, key.size) : node->config->policy;
    bool entitled =
        primary_sole_voter(partition) ||
        (policy_reads_by_lease(policy) && partition->replica.lease_until_us > now.steady_us);
    if (!entitled || policy.siblings ||
        partition->replica.accepted.changed > partition->replica.committed ||
        command_class(command) != CLASS_READ || intents_on(partition, hash))
        return false;

    uint32_t now_s = (uint32_t)(ring_time_us(node->ring, now) / SECOND_US);
    struct store_use use = {.now_s = now_s, .bump = !(command->options & OPTION_NO_BUMP)};
    struct row row;
    return !state_flush_due(&partition->replica.accepted, now_s) &&
           replica_read(node, &key, &row, &use) != STORE_ON_DISK &&
           row.stamp <= partition->replica.committed &&
           read_evaluate(command, &row, now_s, node->lead_s, &use, result);
}

/* R is below a majority, so the read may be stale and asks for no proof. */
static bool weak(const struct request *request, const struct partition *partition)
{
    return progress_of(request)->policy.read_quorum != QUORUM_MAJORITY &&
           progress_of(request)->policy.read_quorum * 2u <=
               mask_count(partition->route.known.owners);
}

static bool bumps(const struct request *request)
{
    return !(request->command.options & OPTION_NO_BUMP);
}

static void ask(struct request *request, const struct partition *partition, unsigned slot,
                bool for_row)
{
    struct request_progress *progress = progress_of(request);
    struct message_read read = {
        .key = {request->command.key, request->command.key_size},
        .tag = progress->tag,
        .changed = weak(request, partition) ? READ_ANY_STATE : progress->since,
        .stamp = progress->stamp,
        .flags = for_row ? READ_ROW | (bumps(request) ? READ_BUMP : 0) : 0,
    };
    message_send_read(partition->route.listed[slot]->peer, &read);
    progress->asked |= 1u << slot;
}

/* Keeps to one partner where it can, so that a batch of reads is one message. */
static unsigned best_partner(const struct node *node, const struct partition *partition,
                             unsigned slots)
{
    unsigned best = NO_SLOT;
    uint64_t best_cost = UINT64_MAX;
    FOR_EACH_BIT (slot, slots) {
        const struct contact *contact = partition->route.listed[slot];
        bool avoided = contact->avoid_until_us > node->now.steady_us || contact->stopping;
        uint64_t cost = (uint64_t)avoided << 63 | (uint64_t)!contact->peer->near << 62 |
                        (contact->id - node->identity.self) >> 2;
        if (cost <= best_cost) {
            best = slot;
            best_cost = cost;
        }
    }
    return best;
}

static void forget_row(struct request_progress *progress)
{
    blob_release(progress->row_reply);
    transfer_release(progress->value);
    progress->row_reply = NULL;
    progress->value = NULL;
}

/* Leaves the read to the primary. Returns false, for "not done". */
static bool escalate(struct node *node, struct request *request)
{
    node->counters.primary_reads++;
    forget_row(progress_of(request));
    progress_of(request)->stage = STAGE_WAITING;
    return false;
}

/* False if it has escalated instead. */
static bool conclude(struct node *node, struct request *request, const struct row *row,
                     const struct store_use *use)
{
    const struct request_progress *progress = progress_of(request);
    struct result result;
    if (row->stamp != progress->stamp || !progress->committed ||
        !read_evaluate(&request->command, row, node->now_s, node->lead_s, use, &result))
        return escalate(node, request);
    request_finish(node, request, &result);
    return true;
}

static bool conclude_locally(struct node *node, struct request *request)
{
    struct store_key key = request_key(request);
    struct store_use use = {.now_s = node->now_s, .bump = bumps(request)};
    struct row row;
    if (replica_read(node, &key, &row, &use) == STORE_ON_DISK)
        row.stamp = READ_NO_STAMP;
    return conclude(node, request, &row, &use);
}

/* Takes this node's own row as the one that the others must match. False if it cannot be. */
static bool count_own_row(struct node *node, struct request *request, unsigned *candidates)
{
    struct request_progress *progress = progress_of(request);
    const struct partition *partition = &node->partitions[progress->partition];
    unsigned own = (1u << partition->route.own_slot) & *candidates;
    if (!own)
        return false;
    struct store_key key = request_key(request);
    struct row row;
    bool may_answer =
        lookup_may_answer(node, &key, progress->committed ? READ_ANY_STATE : progress->since);
    if (may_answer && replica_load_cached(node, replica_read, &key, &row, NULL) == STORE_ON_DISK)
        return false; /* it is asked like any other, and answers when the disk has */
    *candidates &= ~own;
    if (!may_answer)
        return false;
    progress->asked = progress->answered = (uint16_t)own;
    progress->stamp = row.stamp;
    progress->committed |= row.stamp <= partition->replica.committed;
    return true;
}

bool read_start(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    const struct partition *partition = &node->partitions[progress->partition];
    if (primary_sole_voter(partition) || partition->route.known.phase == PHASE_JOINT)
        return false;
    if (policy_reads_by_lease(progress->policy)) {
        struct result result;
        if (!read_alone(node, &request->command, request->hash, node->now, &result))
            return false;
        request_finish(node, request, &result);
        return true;
    }

    unsigned owners = mask_count(partition->route.known.owners);
    unsigned candidates = route_up(partition) & partition->route.known.owners;
    progress->needed = (uint8_t)quorum_size(progress->policy.read_quorum, owners);
    if (mask_count(candidates) < progress->needed) {
        if (progress->needed <= owners / 2 + 1 || !contact_up(partition->route.primary))
            return false;
        request_fail(node, request, STATUS_NO_QUORUM);
        return true;
    }
    progress->since = partition->route.known.changed;
    progress->stamp = READ_NO_STAMP;
    progress->committed = weak(request, partition);
    progress->local = count_own_row(node, request, &candidates);
    /* A row that is still on its way to a commit is for the primary to answer. */
    bool changing = progress->local ? !progress->committed : intents_on(partition, request->hash);
    if ((changing && contact_up(partition->route.primary)) ||
        mask_count(candidates) + progress->local < progress->needed)
        return false;

    progress->stage = STAGE_READING;
    for (unsigned count = progress->local; count < progress->needed; count++)
        ask(request, partition, best_partner(node, partition, candidates & ~progress->asked),
            count == 0);
    return progress->asked != progress->answered || conclude_locally(node, request);
}

bool read_review(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    const struct partition *partition = &node->partitions[progress->partition];
    if (progress->value && !transfer_complete(progress->value)) {
        /* A partner that sends a large value is not slow, for as long as it answers. */
        if (progress->value->peer && progress->value->peer->up)
            return true;
        forget_row(progress);
    }
    uint64_t waited_us = node->now.steady_us - progress->started_us;
    unsigned up = route_up(partition) & partition->route.known.owners;
    unsigned awaited = progress->asked & ~progress->answered;
    if (waited_us < HEDGE_AFTER_US && !(awaited & ~up))
        return true;
    if (partition->route.known.changed != progress->since ||
        (progress->hedged && (waited_us > ESCALATE_AFTER_US || !(awaited & up))))
        return escalate(node, request);
    if (progress->hedged)
        return true;
    progress->hedged = true;
    node->counters.hedged_reads += (up & ~progress->asked) != 0;
    FOR_EACH_BIT (slot, awaited)
        if (partition->route.listed[slot] != &node->self)
            partition->route.listed[slot]->avoid_until_us = node->now.steady_us + AVOID_US;
    FOR_EACH_BIT (slot, up & ~progress->asked)
        ask(request, partition, slot, !progress->local && !progress->row_reply);
    return true;
}

/* With the row that was kept, or else with that of this reply. */
static bool conclude_remotely(struct node *node, struct request *request,
                              const struct message_read_reply *reply)
{
    struct message_read_reply kept;
    const struct blob *blob = progress_of(request)->row_reply;
    if (blob) {
        struct reader in = reader_of(blob->bytes, blob->size);
        CHECK(message_decode_read_reply(&in, &kept));
        FLOW_ATTACH(&kept.row, progress_of(request)->value);
        reply = &kept;
    }
    struct store_use use = {.fetched = reply->flags & READ_REPLY_FETCHED, .idle_s = reply->idle_s};
    return conclude(node, request, &reply->row, &use);
}

/* False if the request has ended, as its host has no room for the value. */
static bool keep_row(struct node *node, struct request *request, const struct delivery *delivery,
                     struct row row)
{
    struct request_progress *progress = progress_of(request);
    if (row.stamp)
        FLOW_ATTACH(&row, delivery->transfer);
    if (row.stamp && row.value_size >= BLOB_MIN_BYTES &&
        !request_takes_value(node, request, &(struct result){.value_size = row.value_size}))
        return false;
    progress->row_reply = blob_copy(delivery->whole.next, delivery->whole.left);
    progress->value = transfer_hold(delivery->transfer);
    delivery_awaits_value(node, delivery, TRANSFER_UNCHARGED, NULL);
    return true;
}

bool read_take_reply(struct node *node, struct request *request, const struct delivery *delivery,
                     const struct message_read_reply *reply)
{
    struct request_progress *progress = progress_of(request);
    const struct partition *partition = &node->partitions[progress->partition];
    uint64_t stamp = reply->row.stamp;
    if (!(reply->flags & READ_REPLY_UP_TO_DATE))
        delivery->from->avoid_until_us = node->now.steady_us + AVOID_US;
    if (!(reply->flags & READ_REPLY_VALID) || partition->route.known.changed != progress->since ||
        (progress->stamp != READ_NO_STAMP && progress->stamp != stamp)) {
        struct store_key key = request_key(request);
        if (progress->local && stamp > progress->stamp)
            lookup_repair(node, partition, &key);
        return escalate(node, request);
    }
    progress->stamp = stamp;
    progress->committed |= (reply->flags & READ_REPLY_COMMITTED) != 0;
    FOR_EACH_BIT (slot, progress->asked)
        progress->answered |= (unsigned)(partition->route.listed[slot] == delivery->from) << slot;

    bool has_row = reply->flags & READ_REPLY_ROW;
    bool enough = mask_count(progress->answered) >= progress->needed;
    /* Of the large values that a hedge brings, the first is accepted and the rest are declined. */
    if (has_row && !progress->row_reply && (!enough || delivery->transfer) &&
        !keep_row(node, request, delivery, reply->row))
        return true;
    if (!enough || (progress->value && !transfer_complete(progress->value)))
        return true;
    if (progress->local)
        return conclude_locally(node, request);
    return !(has_row || progress->row_reply) || conclude_remotely(node, request, reply);
}

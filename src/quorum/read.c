/*
 * The quorum read. One replica gives the row and the others only their stamps. The answer stands if
 * R of them agree, under the same state record, and one knows that the stamp is committed.
 * Anything else goes to the primary.
 */
#include "quorum/coordinator.h"
#include "quorum/intent.h"
#include "quorum/route.h"

#define HEDGE_AFTER_US (20 * MILLISECOND_US)
#define ESCALATE_AFTER_US (400 * MILLISECOND_US)
#define AVOID_US (500 * MILLISECOND_US)
#define ANY_STATE UINT64_MAX /* in place of `changed`, when R is below a majority */
#define NO_STAMP UINT64_MAX

enum {
    ASK_ROW = 1 << 0,
    ASK_BUMP = 1 << 1,
};

enum {
    REPLY_ABLE = 1 << 0,
    REPLY_FIRM = 1 << 1,
    REPLY_ROW = 1 << 2, /* the row was asked for; none follows if the stamp is 0 */
    REPLY_FETCHED = 1 << 3,
    REPLY_IN_STEP = 1 << 4, /* without it, others are likelier to agree */
};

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
    evaluation.result = result;
    evaluate(command, &evaluation);
    if (evaluation.current) {
        result->idle_s = use->idle_s;
        result->fetched = use->fetched;
    }
    return !evaluation.writes;
}

static bool able(const struct node *node, const struct store_key *key, uint64_t changed)
{
    const struct partition *partition = &node->partitions[key->partition];
    const struct state *state = &partition->accepted;
    if (!partition->voter || !partition->filled || state_flush_due(state, node->now_s))
        return false;
    if (changed == ANY_STATE)
        return partition->in_step;
    /* Until all in its gap has committed, an intent's write may be neither here nor certain. */
    return state->changed == changed && MAX(changed, partition->gap) <= partition->committed &&
           !intent_on(partition, key->hash);
}

/* Read repair: a replica that is catching up, and finds itself behind, asks for that key first. */
static void mend(struct node *node, const struct partition *partition, const struct store_key *key)
{
    struct contact *source = partition->source;
    if (partition->in_step || !contact_up(source))
        return;
    size_t start = peer_begin(source->peer, MESSAGE_MEND);
    message_put_key(&source->peer->out, key->bytes, key->size);
    peer_end(source->peer, start);
    node->counters.read_repairs++;
}

bool read_on_read(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    const struct partition *partition = delivery->partition;
    message_skip_key(delivery);
    uint64_t tag = reader_u64(in), changed = reader_u64(in), theirs = reader_u64(in);
    unsigned asked = reader_u8(in);
    unsigned flags =
        partition->in_step && intent_on(partition, delivery->key.hash) ? REPLY_IN_STEP : 0;
    if (in->failed)
        return false;
    node->requests++;

    struct row row;
    struct store_use use = {.now_s = node->now_s, .bump = asked & ASK_BUMP};
    row.stamp = 0;
    if (able(node, &delivery->key, changed)) {
        if (core_get(node, &delivery->key, &row, asked ? &use : NULL) == STORE_ON_DISK) {
            core_park(node, delivery, &delivery->key);
            return true;
        }
        flags = REPLY_ABLE | (row.stamp <= partition->committed ? REPLY_FIRM : 0) |
                (asked & ASK_ROW ? REPLY_ROW : 0) | (use.fetched ? REPLY_FETCHED : 0) |
                (partition->in_step ? REPLY_IN_STEP : 0);
        if (theirs != NO_STAMP && theirs > row.stamp)
            mend(node, partition, &delivery->key);
    }
    struct peer *peer = delivery->from->peer;
    size_t start = peer_begin(peer, MESSAGE_READ_REPLY);
    buffer_put_u64(&peer->out, tag);
    buffer_put_u8(&peer->out, (uint8_t)flags);
    buffer_put_u64(&peer->out, row.stamp);
    if ((flags & REPLY_ROW) && row.stamp) {
        buffer_put_u32(&peer->out, use.idle_s);
        row_encode(&peer->out, &row);
    }
    peer_end(peer, start);
    return true;
}

static bool weak(const struct request *request, const struct partition *partition)
{
    return request->progress.policy.read_quorum != QUORUM_MAJORITY &&
           request->progress.policy.read_quorum * 2u <= mask_count(partition->known.owners);
}

static bool bumps(const struct request *request)
{
    return !(request->command.options & OPTION_NO_BUMP);
}

static void ask(struct request *request, const struct partition *partition, unsigned slot,
                bool for_row)
{
    struct request_progress *progress = &request->progress;
    struct peer *peer = partition->listed[slot]->peer;
    size_t start = peer_begin(peer, MESSAGE_READ);
    message_put_key(&peer->out, request->command.key, request->command.key_size);
    buffer_put_u64(&peer->out, progress->tag);
    buffer_put_u64(&peer->out, weak(request, partition) ? ANY_STATE : progress->since);
    buffer_put_u64(&peer->out, progress->stamp);
    buffer_put_u8(&peer->out, for_row ? ASK_ROW | (bumps(request) ? ASK_BUMP : 0) : 0);
    peer_end(peer, start);
    progress->asked |= 1u << slot;
}

/* Keeps to one partner where it can, so that a batch of reads is one message. */
static unsigned best_partner(const struct node *node, const struct partition *partition,
                             unsigned slots)
{
    unsigned best = NO_SLOT;
    uint64_t best_cost = UINT64_MAX;
    FOR_EACH_BIT (slot, slots) {
        const struct contact *contact = partition->listed[slot];
        bool avoided = contact->avoid_until_us > node->now.steady_us || contact->stopping;
        uint64_t cost = (uint64_t)avoided << 63 | (uint64_t)!contact->peer->near << 62 |
                        (contact->id - node->shape.self) >> 2;
        if (cost <= best_cost) {
            best = slot;
            best_cost = cost;
        }
    }
    return best;
}

static void conclude(struct node *node, struct request *request, const struct row *row,
                     const struct store_use *use)
{
    struct result result;
    if (row->stamp == request->progress.stamp && request->progress.firm &&
        read_evaluate(&request->command, row, node->now_s, node->lead_s, use, &result))
        coordinator_finish(node, request, &result);
    else
        coordinator_escalate(node, request);
}

static void conclude_locally(struct node *node, struct request *request)
{
    struct store_key key = request_key(request);
    struct store_use use = {.now_s = node->now_s, .bump = bumps(request)};
    struct row row;
    if (core_get(node, &key, &row, &use) == STORE_ON_DISK)
        row.stamp = NO_STAMP;
    conclude(node, request, &row, &use);
}

/* Takes this node's own row as the one that the others must match. False if it cannot be. */
static bool count_own_row(struct node *node, struct request *request, unsigned *candidates)
{
    struct request_progress *progress = &request->progress;
    const struct partition *partition = &node->partitions[progress->partition];
    unsigned own = (1u << partition->own_slot) & *candidates;
    if (!own)
        return false;
    struct store_key key = request_key(request);
    struct row row;
    bool is_able = able(node, &key, progress->firm ? ANY_STATE : progress->since);
    if (is_able && core_get(node, &key, &row, NULL) == STORE_ON_DISK)
        return false; /* it is asked like any other, and answers when the disk has */
    *candidates &= ~own;
    if (!is_able)
        return false;
    progress->asked = progress->answered = (uint16_t)own;
    progress->stamp = row.stamp;
    progress->firm |= row.stamp <= partition->committed;
    return true;
}

bool read_start(struct node *node, struct request *request)
{
    struct request_progress *progress = &request->progress;
    const struct partition *partition = &node->partitions[progress->partition];
    if (partition->sole || partition->known.phase == PHASE_JOINT)
        return false;
    if (policy_reads_by_lease(progress->policy)) {
        struct result result;
        if (!node_read_now(node, &request->command, request->hash, node->now, &result))
            return false;
        coordinator_finish(node, request, &result);
        return true;
    }

    unsigned owners = mask_count(partition->known.owners);
    unsigned candidates = route_up(partition) & partition->known.owners;
    progress->needed = (uint8_t)quorum_size(progress->policy.read_quorum, owners);
    if (mask_count(candidates) < progress->needed) {
        if (progress->needed <= owners / 2 + 1 || !contact_up(partition->primary))
            return false;
        coordinator_fail(node, request, STATUS_NO_QUORUM);
        return true;
    }
    progress->since = partition->known.changed;
    progress->stamp = NO_STAMP;
    progress->firm = weak(request, partition);
    progress->local = count_own_row(node, request, &candidates);
    /* A row that is still on its way to a commit is for the primary to answer. */
    bool changing = progress->local ? !progress->firm : intent_on(partition, request->hash);
    if ((changing && contact_up(partition->primary)) ||
        mask_count(candidates) + progress->local < progress->needed)
        return false;

    progress->stage = STAGE_READING;
    for (unsigned count = progress->local; count < progress->needed; count++)
        ask(request, partition, best_partner(node, partition, candidates & ~progress->asked),
            count == 0);
    if (progress->asked == progress->answered)
        conclude_locally(node, request);
    return true;
}

void read_review(struct node *node, struct request *request)
{
    struct request_progress *progress = &request->progress;
    const struct partition *partition = &node->partitions[progress->partition];
    uint64_t waited_us = node->now.steady_us - progress->started_us;
    unsigned up = route_up(partition) & partition->known.owners;
    unsigned awaited = progress->asked & ~progress->answered;
    if (waited_us < HEDGE_AFTER_US && !(awaited & ~up))
        return;
    if (partition->known.changed != progress->since ||
        (progress->hedged && (waited_us > ESCALATE_AFTER_US || !(awaited & up)))) {
        coordinator_escalate(node, request);
        return;
    }
    if (progress->hedged)
        return;
    progress->hedged = true;
    node->counters.hedged_reads += (up & ~progress->asked) != 0;
    FOR_EACH_BIT (slot, awaited)
        if (partition->listed[slot] != &node->self)
            partition->listed[slot]->avoid_until_us = node->now.steady_us + AVOID_US;
    FOR_EACH_BIT (slot, up & ~progress->asked)
        ask(request, partition, slot, !progress->local && !progress->row);
}

/* What follows the stamp in a reply that has the row. */
static bool decode_row(struct reader in, uint64_t stamp, struct row *row, struct store_use *use)
{
    use->fetched = reader_u8(&in) & REPLY_FETCHED;
    reader_u64(&in);
    row->stamp = 0;
    if (stamp) {
        use->idle_s = reader_u32(&in);
        row_decode(&in, row);
    }
    return !in.failed;
}

static void disagree(struct node *node, struct request *request, uint64_t stamp)
{
    struct store_key key = request_key(request);
    if (request->progress.local && stamp > request->progress.stamp)
        mend(node, &node->partitions[key.partition], &key);
    coordinator_escalate(node, request);
}

bool read_on_reply(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    struct request *request = coordinator_find(node, reader_u64(in));
    struct reader body = *in;
    unsigned flags = reader_u8(in);
    uint64_t stamp = reader_u64(in);
    if (in->failed || !request || request->progress.stage != STAGE_READING)
        return !in->failed;

    struct request_progress *progress = &request->progress;
    const struct partition *partition = &node->partitions[progress->partition];
    if (!(flags & REPLY_IN_STEP))
        delivery->from->avoid_until_us = node->now.steady_us + AVOID_US;
    if (!(flags & REPLY_ABLE) || partition->known.changed != progress->since ||
        (progress->stamp != NO_STAMP && progress->stamp != stamp)) {
        disagree(node, request, stamp);
        return true;
    }
    progress->stamp = stamp;
    progress->firm |= (flags & REPLY_FIRM) != 0;
    FOR_EACH_BIT (slot, progress->asked)
        progress->answered |= (unsigned)(partition->listed[slot] == delivery->from) << slot;

    bool enough = mask_count(progress->answered) >= progress->needed;
    if (!enough && (flags & REPLY_ROW) && !progress->row)
        progress->row = blob_copy(body.next, body.left);
    if (enough && progress->local) {
        conclude_locally(node, request);
    } else if (enough && ((flags & REPLY_ROW) || progress->row)) {
        struct row row;
        struct store_use use = {0};
        if (!(flags & REPLY_ROW))
            body = reader_of(progress->row->bytes, progress->row->size);
        if (!decode_row(body, stamp, &row, &use))
            return false;
        conclude(node, request, &row, &use);
    }
    return true;
}

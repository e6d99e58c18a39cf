/*
 * The sloppy quorum, for a partition that has no primary within reach. A write becomes a hint on
 * the first N nodes of the preference list that answer, and a read takes the latest that they have.
 */
#include <stdlib.h>

#include "quorum/coordinator.h"
#include "quorum/pipelining.h"
#include "quorum/route.h"
#include "repair/hints.h"

#define DEGRADED_TIMEOUT_US (3 * SECOND_US)
/* A read that has its R waits this long for the rest. */
#define STRAGGLER_US (100 * MILLISECOND_US)
#define NEAR_PREFERENCES 32

struct degraded {
    uint64_t started_us;
    unsigned needed, asked, answered, stored;
    bool owner_answered;
    struct buffer best; /* an encoded row, or empty */
    struct result result;
};

void degraded_free(struct degraded *degraded)
{
    if (degraded)
        buffer_free(&degraded->best);
    free(degraded);
}

static unsigned find_among(struct node *node, uint32_t partition, unsigned depth,
                           struct contact **targets)
{
    uint64_t *ids = must_calloc(depth, sizeof *ids);
    unsigned listed = ring_preference(node->ring, partition, ids, depth), count = 0;
    for (unsigned i = 0; i < listed && count < node->shape.replicas; i++) {
        targets[count] = core_contact(node, ids[i]);
        count += contact_up(targets[count]);
    }
    free(ids);
    return count;
}

static unsigned find_targets(struct node *node, uint32_t partition, struct contact **targets)
{
    unsigned count = find_among(node, partition, NEAR_PREFERENCES, targets);
    if (count < node->shape.replicas && ring_member_count(node->ring) > NEAR_PREFERENCES)
        count = find_among(node, partition, ring_member_count(node->ring), targets);
    return count;
}

/* The row that the write leaves as its hint. False if the command fails by itself. */
static bool make_hint(struct node *node, struct request *request, struct row *row)
{
    struct partition *partition = &node->partitions[request->progress.partition];
    struct result *result = &request->progress.degraded->result;
    struct store_key key = request_key(request);
    partition->born_clock = MAX(partition->born_clock + 1, node->now_born);
    /* Stamps of hints only tell them apart: handoff gives the real one. */
    uint64_t stamp = partition->born_clock << 14 | (request->progress.tag >> TAG_SLOT_BITS) % 16384;
    if (request->progress.class == CLASS_DELETE) {
        *row = tombstone_of(&key, stamp, partition->born_clock);
        *result = (struct result){.status = STATUS_OK};
        return true;
    }
    struct evaluation evaluation = {.stamp = stamp,
                                    .actor = node->incarnation,
                                    .born = partition->born_clock,
                                    .now_s = node->now_s,
                                    .lead_s = node->lead_s,
                                    .value_max_bytes = node->config->value_max_bytes,
                                    .scratch = &node->scratch,
                                    .result = result};
    node->scratch.size = 0;
    evaluate(&request->command, &evaluation);
    *row = evaluation.row;
    return evaluation.writes;
}

static void send_hint(struct contact *to, const struct request *request, const struct row *row)
{
    size_t start = peer_begin(to->peer, MESSAGE_HINT);
    row_encode(&to->peer->out, row);
    buffer_put_u64(&to->peer->out, request->progress.tag);
    buffer_put_u8(&to->peer->out, request->progress.policy.durability);
    peer_end(to->peer, start);
}

static bool may_degrade(const struct request_progress *progress)
{
    struct policy policy = progress->policy;
    enum degrade degrade = policy.siblings ? DEGRADE_ALL : policy.degrade;
    if (progress->class == CLASS_CONDITIONAL || progress->first_epoch)
        return false;
    return progress->class == CLASS_READ
               ? degrade == DEGRADE_ALL && !policy_reads_by_lease(policy)
               : degrade != DEGRADE_NONE && policy.write_quorum != QUORUM_ALL;
}

static bool majority_stays_strict(struct node *node, const struct partition *partition)
{
    if (ring_member_count(node->ring) <= node->shape.replicas)
        return true; /* there are no stand-ins */
    /* Owners that answer in a majority may have a primary that only this node cannot reach. */
    return route_majority_up(node, partition) && (!partition->voter || partition->filled);
}

void degraded_start(struct node *node, struct request *request)
{
    struct request_progress *progress = &request->progress;
    bool reads = progress->class == CLASS_READ;
    struct contact *targets[REPLICAS_MAX];
    unsigned count = may_degrade(progress) ? find_targets(node, progress->partition, targets) : 0;
    unsigned copies = MIN(node->shape.replicas, ring_member_count(node->ring));
    unsigned needed =
        quorum_size(reads ? progress->policy.read_quorum : progress->policy.write_quorum, copies);
    if (!count || count < needed ||
        (needed * 2 > copies &&
         majority_stays_strict(node, &node->partitions[progress->partition]))) {
        if (!node->starting)
            coordinator_fail(node, request, STATUS_NO_QUORUM);
        return;
    }
    progress->stage = STAGE_DEGRADED;
    pipelining_pass(node, request);
    progress->degraded = must_calloc(1, sizeof *progress->degraded);
    *progress->degraded = (struct degraded){node->now.steady_us, needed, .asked = count};

    struct store_key key = request_key(request);
    struct row row;
    if (!reads && !make_hint(node, request, &row)) {
        coordinator_finish(node, request, &progress->degraded->result);
        return;
    }
    for (unsigned i = 0; i < count; i++) {
        if (reads)
            peek_send(targets[i], &key, progress->tag, PEEK_DEGRADED, NULL);
        else
            send_hint(targets[i], request, &row);
    }
}

static struct row best_row(const struct degraded *degraded)
{
    struct row row = {0};
    struct reader in = reader_of(degraded->best.bytes, degraded->best.size);
    CHECK(!in.left || row_decode(&in, &row));
    return row;
}

static bool read_decided(const struct degraded *degraded)
{
    return degraded->answered >= degraded->needed &&
           (degraded->best.size || degraded->owner_answered);
}

static void conclude_read(struct node *node, struct request *request)
{
    const struct degraded *degraded = request->progress.degraded;
    struct row row = best_row(degraded);
    if (row.stamp && row_expired(&row, node->now_s))
        row.stamp = 0;
    struct result result;
    if (read_decided(degraded) && read_evaluate(&request->command, &row, node->now_s, node->lead_s,
                                                &(struct store_use){0}, &result)) {
        node->counters.degraded_reads++;
        coordinator_finish(node, request, &result);
    } else {
        coordinator_fail(node, request, STATUS_NO_QUORUM);
    }
}

static struct request *find_degraded(struct node *node, uint64_t tag, bool reads)
{
    struct request *request = coordinator_find(node, tag);
    return request && request->progress.stage == STAGE_DEGRADED &&
                   (request->progress.class == CLASS_READ) == reads
               ? request
               : NULL;
}

void degraded_on_peeked(struct node *node, const struct peeked *peeked)
{
    struct request *request = find_degraded(node, peeked->tag, true);
    if (!request)
        return;
    struct degraded *degraded = request->progress.degraded;
    struct row best = best_row(degraded), later;
    if (peeked->row.stamp && hints_supersede(node, &best, &peeked->row, &later)) {
        struct buffer encoded = {0};
        row_encode(&encoded, &later);
        buffer_free(&degraded->best);
        degraded->best = encoded;
    }
    degraded->owner_answered |= peeked->owner;
    if (++degraded->answered == degraded->asked)
        conclude_read(node, request);
}

bool degraded_on_hint_reply(struct node *node, const struct delivery *delivery)
{
    struct request *request = find_degraded(node, reader_u64(delivery->in), false);
    enum status status = reader_u8(delivery->in);
    delivery->in->failed |= status >= STATUS_COUNT;
    if (delivery->in->failed || !request)
        return !delivery->in->failed;
    struct degraded *degraded = request->progress.degraded;
    degraded->answered++;
    degraded->stored += status == STATUS_OK;
    if (degraded->stored == degraded->needed) {
        node->counters.degraded_writes++;
        coordinator_finish(node, request, &degraded->result);
    } else if (degraded->answered == degraded->asked) {
        coordinator_fail(node, request, degraded->stored ? STATUS_IN_DOUBT : status);
    }
    return true;
}

void degraded_review(struct node *node, struct request *request)
{
    const struct degraded *degraded = request->progress.degraded;
    uint64_t waited_us = node->now.steady_us - degraded->started_us;
    bool late = waited_us > DEGRADED_TIMEOUT_US;
    if (request->progress.class != CLASS_READ) {
        if (late)
            coordinator_fail(node, request, STATUS_IN_DOUBT);
    } else if (late || (waited_us > STRAGGLER_US && read_decided(degraded))) {
        conclude_read(node, request);
    }
}

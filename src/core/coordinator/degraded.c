#include "core/coordinator/degraded.h"

#include <stdlib.h>

#include "core/coordinator/finish.h"
#include "core/coordinator/pipelining.h"
#include "core/coordinator/progress.h"
#include "core/coordinator/read.h"
#include "core/coordinator/requests.h"
#include "core/replica/hints.h"
#include "core/replica/partition.h"
#include "core/replica/route.h"
#include "core/shared/contacts.h"
#include "ring/ring.h"

#define DEGRADED_TIMEOUT_US (3 * SECOND_US)
/* A read that has its R waits this long for the rest. */
#define STRAGGLER_US (100 * MILLISECOND_US)
#define NEAR_PREFERENCES 32

void degraded_open(struct node *node)
{
    node->born_clocks = must_calloc(node->identity.partitions, sizeof *node->born_clocks);
}

void degraded_close(struct node *node)
{
    free(node->born_clocks);
    node->born_clocks = NULL;
}

/* A lower number of replicas counts only once the partition has moved to it. */
static unsigned replicas_of(const struct node *node, const struct partition *partition)
{
    return MAX(ring_replicas(node->ring), mask_count(partition->route.known.owners));
}

static unsigned find_among(struct node *node, uint32_t partition, unsigned depth,
                           struct contact **targets)
{
    unsigned wanted = replicas_of(node, &node->partitions[partition]);
    uint64_t *ids = must_calloc(depth, sizeof *ids);
    unsigned listed = ring_preference(node->ring, partition, ids, depth), count = 0;
    for (unsigned i = 0; i < listed && count < wanted; i++) {
        targets[count] = contacts_find(node, ids[i]);
        count += contact_up(targets[count]);
    }
    free(ids);
    return count;
}

static unsigned find_targets(struct node *node, uint32_t partition, struct contact **targets)
{
    unsigned count = find_among(node, partition, NEAR_PREFERENCES, targets);
    if (count < replicas_of(node, &node->partitions[partition]) &&
        ring_member_count(node->ring) > NEAR_PREFERENCES)
        count = find_among(node, partition, ring_member_count(node->ring), targets);
    return count;
}

/* The row that the write leaves as its hint. False if the command fails by itself. */
static bool make_hint(struct node *node, struct request *request, struct row *row)
{
    uint64_t *born_clock = &node->born_clocks[progress_of(request)->partition];
    struct result *result = &progress_of(request)->degraded->result;
    struct store_key key = request_key(request);
    *born_clock = MAX(*born_clock + 1, node->now_born);
    /* Stamps of hints only tell them apart: handoff gives the real one. */
    uint64_t stamp = *born_clock << 14 | (progress_of(request)->tag >> TAG_SLOT_BITS) % 16384;
    if (progress_of(request)->class == CLASS_DELETE) {
        *row = tombstone_of(&key, stamp, *born_clock);
        *result = (struct result){.status = STATUS_OK};
        return true;
    }
    struct evaluation evaluation = {.stamp = stamp,
                                    .actor = node->self.incarnation,
                                    .born = *born_clock,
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

/* Whether a request that wants a majority must fail rather than count stand-ins towards it. */
static bool majority_stays_strict(struct node *node, const struct partition *partition)
{
    if (ring_member_count(node->ring) <= replicas_of(node, partition))
        return true; /* there are no stand-ins */
    /* Owners that answer in a majority may have a primary that only this node cannot reach. */
    return route_majority_up(node, partition) &&
           (!partition->replica.voter || replica_filled(partition));
}

static void send_hint(struct node *node, struct contact *to, struct message_hint hint)
{
    flow_offer_row(node, to, &hint.row, TRANSFER_UNCHARGED);
    message_send_hint(to->peer, &hint);
}

void degraded_start(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    bool reads = progress->class == CLASS_READ;
    struct contact *targets[REPLICAS_MAX];
    unsigned count = may_degrade(progress) ? find_targets(node, progress->partition, targets) : 0;
    const struct partition *partition = &node->partitions[progress->partition];
    unsigned copies = MIN(replicas_of(node, partition), ring_member_count(node->ring));
    unsigned needed =
        quorum_size(reads ? progress->policy.read_quorum : progress->policy.write_quorum, copies);
    if (!count || count < needed ||
        (needed * 2 > copies && majority_stays_strict(node, partition))) {
        if (!node->starting)
            request_fail(node, request, STATUS_NO_QUORUM);
        return;
    }
    progress->stage = STAGE_DEGRADED;
    request->degraded = true;
    pipelining_pass(node, request);
    progress->degraded = must_calloc(1, sizeof *progress->degraded);
    *progress->degraded =
        (struct degraded){.started_us = node->now.steady_us, .needed = needed, .asked = count};

    struct store_key key = request_key(request);
    struct message_fetch fetch = {
        .key = message_key_of(&key), .tag = progress->tag, .purpose = FETCH_DEGRADED};
    struct message_hint hint = {.tag = progress->tag, .durability = progress->policy.durability};
    if (!reads && !make_hint(node, request, &hint.row)) {
        request_finish(node, request, &progress->degraded->result);
        return;
    }
    for (unsigned i = 0; i < count; i++) {
        if (reads)
            message_send_fetch(targets[i]->peer, &fetch);
        else
            send_hint(node, targets[i], hint);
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
    const struct degraded *degraded = progress_of(request)->degraded;
    struct row row = best_row(degraded);
    if (row.stamp && row_expired(&row, node->now_s))
        row.stamp = 0;
    struct result result;
    if (read_decided(degraded) && read_evaluate(&request->command, &row, node->now_s, node->lead_s,
                                                &(struct store_use){0}, &result)) {
        node->counters.degraded_reads++;
        request_finish(node, request, &result);
    } else {
        request_fail(node, request, STATUS_NO_QUORUM);
    }
}

static struct request *find_degraded(struct node *node, uint64_t tag, bool reads)
{
    struct request *request = requests_find(node, tag);
    return request && progress_of(request)->stage == STAGE_DEGRADED &&
                   (progress_of(request)->class == CLASS_READ) == reads
               ? request
               : NULL;
}

void degraded_take_fetched(struct node *node, const struct message_fetch_reply *reply)
{
    struct request *request = find_degraded(node, reply->tag, true);
    if (!request)
        return;
    struct degraded *degraded = progress_of(request)->degraded;
    struct row best = best_row(degraded), later;
    if (reply->row.stamp && hints_supersede(node, &best, &reply->row, &later)) {
        struct buffer encoded = {0};
        row_encode(&encoded, &later);
        buffer_free(&degraded->best);
        degraded->best = encoded;
    }
    degraded->owner_answered |= reply->owner;
    if (++degraded->answered == degraded->asked)
        conclude_read(node, request);
}

static void conclude_write(struct node *node, struct request *request)
{
    struct degraded *degraded = progress_of(request)->degraded;
    if (node->now.steady_us < degraded->acknowledge_at_us)
        return;
    node->counters.degraded_writes++;
    request_finish(node, request, &degraded->result);
}

bool degraded_on_hint_reply(struct node *node, const struct delivery *delivery)
{
    struct message_hint_reply reply;
    if (!message_decode_hint_reply(delivery->in, &reply))
        return false;
    struct request *request = find_degraded(node, reply.tag, false);
    if (!request)
        return true;
    struct degraded *degraded = progress_of(request)->degraded;
    if (degraded->stored == degraded->needed)
        return true;
    degraded->answered++;
    degraded->stored += reply.status == STATUS_OK;
    uint64_t wait_us = MIN(reply.wait_us, HINT_LEASE_HONOURED_US);
    degraded->acknowledge_at_us = MAX(degraded->acknowledge_at_us, node->now.steady_us + wait_us);
    if (degraded->stored == degraded->needed)
        conclude_write(node, request);
    else if (degraded->answered == degraded->asked)
        request_fail(node, request, degraded->stored ? STATUS_IN_DOUBT : reply.status);
    return true;
}

void degraded_review(struct node *node, struct request *request)
{
    const struct degraded *degraded = progress_of(request)->degraded;
    uint64_t waited_us = node->now.steady_us - degraded->started_us;
    bool late = waited_us > DEGRADED_TIMEOUT_US;
    if (progress_of(request)->class != CLASS_READ) {
        if (degraded->stored == degraded->needed)
            conclude_write(node, request);
        else if (late)
            request_fail(node, request, STATUS_IN_DOUBT);
    } else if (late || (waited_us > STRAGGLER_US && read_decided(degraded))) {
        conclude_read(node, request);
    }
}

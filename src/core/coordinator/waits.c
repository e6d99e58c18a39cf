#include "core/coordinator/waits.h"

#include "core/primary/operation.h"
#include "core/primary/quorum.h"

static enum request_wait read_wait(const struct node *node, const struct request_progress *progress,
                                   const struct contact **peer)
{
    const struct partition *partition = &node->partitions[progress->partition];
    FOR_EACH_BIT (slot, progress->asked & ~progress->answered) {
        if (partition->route.listed[slot] == &node->self)
            return WAIT_DISK;
        *peer = partition->route.listed[slot];
    }
    return WAIT_PEERS;
}

static enum request_wait wait_of(const struct node *node, const struct request_progress *progress,
                                 const struct contact **peer)
{
    const struct partition *partition = &node->partitions[progress->partition];
    if (progress->stage == STAGE_READING)
        return read_wait(node, progress, peer);
    if (progress->stage == STAGE_DEGRADED)
        return WAIT_PEERS;
    if (!contact_up(partition->route.primary))
        return WAIT_PRIMARY;
    if (progress->stage == STAGE_WAITING && progress->intent != INTENT_ASKED &&
        (progress->credited || !progress->awaits_credit))
        return progress->held || progress->previous ? WAIT_ORDER : WAIT_PRIMARY;
    if (partition->route.primary != &node->self) {
        *peer = partition->route.primary;
        return WAIT_PEERS;
    }
    if (!partition->primary)
        return WAIT_PRIMARY;
    enum request_wait wait;
    return operation_awaited(partition->primary, &wait) ? wait
                                                        : quorum_awaited(partition->primary, peer);
}

/* Boyer and Moore's majority vote, by time. */
static void vote_for_peer(struct request_waits *waits, uint64_t peer, uint32_t us)
{
    if (waits->peer == peer) {
        waits->peer_lead_us += us;
    } else if (waits->peer_lead_us > us) {
        waits->peer_lead_us -= us;
    } else {
        waits->peer = peer;
        waits->peer_lead_us = us - waits->peer_lead_us;
    }
}

void waits_account(const struct node *node, struct request *request, uint64_t reviewed_us)
{
    const struct request_progress *progress = progress_of(request);
    uint64_t passed_us = node->now.steady_us - MAX(reviewed_us, progress->started_us);
    if (progress->done || !passed_us)
        return;
    const struct contact *peer = NULL;
    uint32_t step_us = (uint32_t)MIN(passed_us, REQUEST_WAIT_STEP_MAX_US);
    request->waits.us[wait_of(node, progress, &peer)] += step_us;
    if (peer)
        vote_for_peer(&request->waits, peer->id, step_us);
}

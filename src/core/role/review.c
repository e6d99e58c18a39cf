#include "core/role/review.h"

#include "core/background/anti_entropy.h"
#include "core/background/eviction.h"
#include "core/background/expiry.h"
#include "core/background/tombstones.h"
#include "core/election/election.h"
#include "core/primary/flush.h"
#include "core/primary/grants.h"
#include "core/primary/handover.h"
#include "core/primary/lifecycle.h"
#include "core/primary/operation.h"
#include "core/primary/owners.h"
#include "core/primary/primary.h"
#include "core/primary/quorum.h"
#include "core/replica/route.h"

/* Makes at most one state record, and only while none is in flight. */
static void amend_state(struct primary *primary)
{
    const struct partition *partition = primary->partition;
    if (owners_move(primary))
        return;
    if (!owners_refresh(primary))
        handover_to_rightful(primary);
    if (!primary_retiring(primary) &&
        partition->replica.accepted.stamp <= partition->replica.committed)
        tombstones_review(primary);
}

static void review_primary(struct primary *primary)
{
    struct node *node = primary->node;
    struct partition *partition = primary->partition;
    handover_if_needed(primary);
    if (!voters_agree(state_voters(&partition->replica.accepted), primary_up(primary)) ||
        !quorum_possible(primary) || node->draining) {
        primary_step_down(partition);
        return;
    }
    if (primary_of(partition, primary->epoch)) {
        flush_if_due(primary);
        grants_review(primary);
        operation_review(primary);
        if (partition->replica.accepted.stamp <= partition->replica.committed)
            amend_state(primary);
    }
    if (primary_of(partition, primary->epoch)) {
        primary_clear_missed(primary);
        anti_entropy_review(primary);
        expiry_review(primary);
        eviction_review(primary);
    }
    if (primary_retiring(primary) && STAILQ_EMPTY(&primary->entries))
        election_hand_over(node, partition);
    else if (!primary_serving(partition) || partition->replica.accepted.phase == PHASE_JOINT)
        partition_review_at(node, partition, node->now.steady_us + 1);
}

void review_partition(struct node *node, struct partition *partition)
{
    route_review(node, partition);
    if (partition->primary)
        review_primary(partition->primary);
    else if (node->store)
        election_review(node, partition);
}

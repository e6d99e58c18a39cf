#include "ring/membership/membership.h"

#include <stdlib.h>

#include "base/check.h"
#include "ring/link/dial.h"
#include "ring/link/heartbeat.h"
#include "ring/membership/observations.h"

#define RECONCILE_INTERVAL_US SECOND_US
/* Others may still hand a leaving node a hint or a partition until they have heard of its leave. */
#define LEAVE_GRACE_US SECOND_US
#define LEAVER_WAIT_US (30 * SECOND_US)

static void update_member(struct membership *membership, struct member *member)
{
    const struct ring_local *local = membership->local;
    if (!member->link) {
        member->link = must_calloc(1, sizeof *member->link);
        member->clock = must_calloc(1, sizeof *member->clock);
        member->observed = must_calloc(1, sizeof *member->observed);
    }
    struct member_observations *observed = member->observed;
    member->link->co_owner = false;
    if (!member->known || (observed->listed && observed->logged_state == member->state))
        return;
    if (local->joined) {
        local_log(local, LOG_LEVEL_INFO, "node " RING_ID_FORMAT " at %s is now %s", member->id,
                  member->info.address, member_state_name(member->state));
        dial_soon(membership->links, member);
    }
    observed->listed = true;
    observed->logged_state = member->state;
}

static void update_members(struct membership *membership)
{
    struct links *links = membership->links;
    struct ring_local *local = membership->local;
    const struct ring_view *view = &local->view;
    membership->others_evict = true;
    for (size_t i = 0; i < view->member_count; i++) {
        struct member *member = view->members[i];
        update_member(membership, member);
        if (member_present(member) && member->id != local->identity.self)
            membership->others_evict &= member->info.evicts;
    }
    uint64_t *ids = must_calloc(view->member_count, sizeof *ids);
    unsigned count = placement_co_owners(view->placement, local->identity.self, ids);
    for (unsigned i = 0; i < count; i++)
        view_find(view, ids[i])->link->co_owner = true;
    free(ids);
    uint64_t zone = local_zone(local);
    for (size_t i = 0; i < links->active_count; i++) {
        const struct member *member = view_find(view, links->active[i]->peer.id);
        links->active[i]->peer.near = member && member->zone == zone;
    }
}

static void announce_join(struct membership *membership)
{
    struct ring_local *local = membership->local;
    const struct ring_identity *identity = &local->identity;
    const char *role = local->config->router ? "router" : "node";
    const char *verb = local->restored                       ? "is back in"
                       : identity->founder == identity->self ? "founded"
                                                             : "joined";
    local_log(local, LOG_LEVEL_INFO,
              "%s " RING_ID_FORMAT " %s ring " RING_ID_FORMAT
              " (members %u, replicas %u, partitions %u)",
              role, identity->self, verb, identity->ring_id, local_member_count(local),
              local->view.replicas, identity->partitions);
    local->joined = true;
    local->joined_us = local->awake_us;
    local->user.joined(local->user.context);
    if (!local->restored)
        handshake_greet_all(membership->handshake);
}

void membership_apply(struct membership *membership)
{
    struct links *links = membership->links;
    struct ring_local *local = membership->local;
    unsigned replicas = local->view.replicas;
    view_replay(&local->view, &local->identity);
    update_members(membership);
    if (local->joined && local->view.replicas != replicas)
        local_log(local, LOG_LEVEL_INFO, "the number of replicas goes from %u to %u", replicas,
                  local->view.replicas);
    const struct member *self = local_self(local);
    if (self && self->state == MEMBER_REMOVED) {
        local_fatal(local,
                    "node " RING_ID_FORMAT
                    " was removed from the ring; to join again, " SET_ASIDE_ADVICE,
                    self->id);
        return;
    }
    if (!local->joined)
        announce_join(membership);
    local->changed = links->clock->stale = true;
    membership->applied = true;
    handshake_review_all(membership->handshake);
    /* A ping makes peers pull. In a large ring the author's own pings are enough. */
    struct link *link;
    TAILQ_FOREACH (link, &links->all, in_links)
        if (membership->queue->own_change || local_ring_is_small(local) || !link->peer.connected)
            heartbeat_ping(link);
    dial_tick(links);
}

/*
 * A partition without a primary may still need the leaver's vote: the state that dropped it may be
 * one that it alone has stored.
 */
static void finish_leave(struct membership *membership)
{
    const struct ring_local *local = membership->local;
    if (!local->reported || local->report.partitions_owned || local->report.hints ||
        local->report.leaderless)
        return;
    if (!membership->empty_since_us)
        membership->empty_since_us = local->awake_us;
    if (local->awake_us - membership->empty_since_us >= LEAVE_GRACE_US)
        updates_propose(membership->queue, CHANGE_LEFT, local->identity.self, 0);
}

/*
 * Were one member enough, the loss of its disk would keep this node listed for ever. But a node
 * that has left hears no more gossip, so those that it waits for may have left since.
 */
static bool leave_acknowledged(const struct membership *membership)
{
    const struct ring_local *local = membership->local;
    unsigned count = refusal_count(membership->handshake->refusals);
    return count * 2 > local->view.active ||
           (count && local->awake_us - membership->empty_since_us > LEAVER_WAIT_US);
}

void membership_tick(struct membership *membership)
{
    struct ring_local *local = membership->local;
    const struct member *self = local_self(local);
    if (!local->joined || !self || membership->queue->own_change)
        return;
    if (self->state == MEMBER_LEAVING)
        finish_leave(membership);
    if (self->state == MEMBER_LEFT && !local->has_left)
        local->has_left = leave_acknowledged(membership);
    if (membership->left_at_start && local->has_left)
        local_fatal(local,
                    "node " RING_ID_FORMAT " has left the ring; to join again, start it with an "
                    "empty data directory",
                    self->id);
    if (local->awake_us < membership->reconcile_due_us)
        return;
    membership->reconcile_due_us = local->awake_us + RECONCILE_INTERVAL_US;
    updates_propose_info(membership->queue);
    updates_propose_adjustment(membership->queue);
}

void membership_forget(struct membership *membership)
{
    struct ring_view *view = &membership->local->view;
    for (size_t i = 0; i < view->member_count; i++) {
        struct member *member = view->members[i];
        if (member->link)
            free(member->link->settings);
        free(member->link);
        free(member->clock);
        free(member->observed);
    }
    view_free(view);
}

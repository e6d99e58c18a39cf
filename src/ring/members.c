#include "ring/members.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/check.h"
#include "ring/link/details.h"
#include "ring/link/relay.h"
#include "ring/link/vitals.h"
#include "ring/parts.h"

#define ID_PREFIX_MIN 4

static struct ring_member describe(const struct ring *ring, const struct member *member)
{
    const struct ring_local *local = &ring->local;
    const struct peer *peer = ring_peer(ring, member->id);
    bool self = member->id == local->identity.self;
    struct ring_member described = {
        .id = member->id,
        .address = member->info.address,
        .client_address = member->info.client_address,
        .zone = member->info.zone,
        .settings = text_or_empty(self ? local->config->settings : member->link->settings),
        .weight_milli = member->weight,
        .state = member->state,
        .self = self,
        .up = links_see_up(&ring->links, member->id),
        .written_off = member->written_off,
        .evicts = self ? local->config->evicts : member->info.evicts,
        .reported = self ? local->reported : member->link->reported,
        .relayed_by = relay_via(links_find(&ring->links, member->id)),
        .round_trip_us = peer ? peer->round_trip_us : 0,
        .share = placement_load(local->view.placement, member->id).owned,
        .report = self ? local->report : member->link->report,
        .vitals = member->link->vitals,
        .has_vitals = member->link->has_vitals,
    };
    described.clock_known = clock_offset(&ring->clock, member, &described.clock_offset_us);
    return described;
}

struct ring_member *ring_members(const struct ring *ring, bool former, size_t *count)
{
    const struct ring_local *local = &ring->local;
    struct ring_member *members = must_calloc(local->view.member_count + 1, sizeof *members);
    *count = 0;
    for (size_t i = 0; local->joined && i < local->view.member_count; i++) {
        const struct member *member = local->view.members[i];
        if (member_present(member) || (former && member_gone(member)))
            members[(*count)++] = describe(ring, member);
    }
    return members;
}

struct ring_member *ring_routers(const struct ring *ring, size_t *count)
{
    const struct ring_local *local = &ring->local;
    struct ring_member *routers = must_calloc(ring->links.active_count + 1, sizeof *routers);
    const struct ring_member blank = {
        .address = "", .client_address = "", .zone = "", .settings = ""};
    *count = 0;
    if (local->config->router && local->joined) {
        struct ring_member *self = &routers[(*count)++];
        *self = blank;
        self->id = local->identity.self;
        self->address = text_or_empty(local->config->client_address);
        self->self = self->up = true;
    }
    for (size_t i = 0; i < ring->links.active_count; i++) {
        const struct link *link = ring->links.active[i];
        if (!link->hello.router)
            continue;
        struct ring_member *router = &routers[(*count)++];
        *router = blank;
        router->id = link->peer.id;
        router->address = text_or_empty(link->address);
        router->up = link->peer.up;
        router->round_trip_us = link->peer.round_trip_us;
        router->vitals = link->vitals;
        router->has_vitals = link->has_vitals;
    }
    return routers;
}

void ring_publish_vitals(struct ring *ring, const struct ring_vitals *vitals)
{
    vitals_publish(&ring->links, vitals);
}

void ring_ask_details(struct ring *ring)
{
    details_ask(&ring->links);
}

bool ring_next_details(const struct ring *ring, size_t *cursor, struct ring_details *next)
{
    while (*cursor < ring->links.active_count) {
        const struct link *link = ring->links.active[(*cursor)++];
        if (!link->peer.up)
            continue;
        *next = (struct ring_details){
            link->peer.id,
            link->details_us ? ring->local.now.steady_us - link->details_us : UINT64_MAX,
            reader_of(link->details.bytes, link->details.size)};
        return true;
    }
    return false;
}

bool ring_details_wanted(const struct ring *ring)
{
    return ring->links.details_wanted;
}

void ring_answer_details(struct ring *ring, const struct buffer *details)
{
    CHECK(details->size <= RING_DETAILS_MAX_BYTES);
    details_answer(&ring->links, details);
}

const char *ring_obstacle(const struct ring *ring)
{
    return founding_obstacle(&ring->founding);
}

const struct ring_conflict *ring_conflict(const struct ring *ring)
{
    return refusal_conflict(&ring->refusals);
}

/* How well a name fits a node; 0 is not at all. */
static unsigned fit(const struct ring *ring, const struct member *member, const char *name)
{
    char id[17];
    snprintf(id, sizeof id, RING_ID_FORMAT, member->id);
    size_t size = strlen(name);
    if (!member->known || !size)
        return 0;
    if (size >= ID_PREFIX_MIN && !strncasecmp(id, name, size))
        return 4;
    if (strcmp(name, member->info.address) && strcmp(name, member->info.client_address))
        return 0;
    return member_gone(member) ? 1 : links_see_up(&ring->links, member->id) ? 2 : 3;
}

enum ring_verdict ring_find_member(const struct ring *ring, const char *name, uint64_t *id)
{
    const struct ring_local *local = &ring->local;
    unsigned best = 0, ties = 0;
    if (!local->joined)
        return RING_NOT_MEMBER;
    for (size_t i = 0; i < local->view.member_count; i++) {
        unsigned score = fit(ring, local->view.members[i], name);
        ties = score > best ? 0 : ties + (score == best);
        if (score > best) {
            best = score;
            *id = local->view.members[i]->id;
        }
    }
    return !best ? RING_UNKNOWN_NODE : ties ? RING_AMBIGUOUS_NODE : RING_ACCEPTED;
}

/* ---- Changes ---- */

bool ring_changes_saved(const struct ring *ring)
{
    return !ring->queue.own_change;
}

/* The hints of a degraded write are on any W nodes, so two that are down may hold them all. */
static bool another_is_down(const struct ring *ring, uint64_t id)
{
    const struct ring_view *view = &ring->local.view;
    for (size_t i = 0; i < view->member_count; i++) {
        const struct member *other = view->members[i];
        if (other->id != id && member_present(other) && !links_see_up(&ring->links, other->id))
            return true;
    }
    return false;
}

static enum ring_verdict take_out(struct ring *ring, enum change_kind kind,
                                  const struct member *member, bool force)
{
    const struct ring_local *local = &ring->local;
    if (member->state == MEMBER_ACTIVE) {
        if (local->view.active <= ring->queue.departures + 1)
            return RING_LAST_MEMBER;
        if (local->view.active <= ring->queue.departures + local->view.replicas && !force)
            return RING_BELOW_REPLICAS;
    }
    if (kind == CHANGE_REMOVE && !force && another_is_down(ring, member->id))
        return RING_ANOTHER_IS_DOWN;
    ring->queue.departures += member->state == MEMBER_ACTIVE;
    updates_propose(&ring->queue, kind, member->id, 0);
    return RING_ACCEPTED;
}

enum ring_verdict ring_leave(struct ring *ring, bool force)
{
    const struct ring_local *local = &ring->local;
    const struct member *self = local_self(local);
    if (!local->joined || !member_present(self))
        return RING_NOT_MEMBER;
    return self->state == MEMBER_LEAVING ? RING_ACCEPTED
                                         : take_out(ring, CHANGE_LEAVE, self, force);
}

bool ring_has_left(const struct ring *ring)
{
    return ring->local.has_left;
}

enum ring_verdict ring_remove(struct ring *ring, uint64_t id, bool force)
{
    enum ring_verdict verdict = poll_judge(&ring->polls, id, POLL_TO_REMOVE);
    return verdict == RING_ACCEPTED
               ? take_out(ring, CHANGE_REMOVE, view_find(&ring->local.view, id), force)
               : verdict;
}

enum ring_verdict ring_replace(struct ring *ring, uint64_t id, bool force)
{
    const struct ring_local *local = &ring->local;
    enum ring_verdict verdict = poll_judge(&ring->polls, id, POLL_TO_REMOVE);
    if (verdict != RING_ACCEPTED)
        return verdict;
    if (local_self(local)->state != MEMBER_ACTIVE)
        return RING_NOT_MEMBER;
    if (!force && another_is_down(ring, id))
        return RING_ANOTHER_IS_DOWN;
    ring->queue.departures++;
    updates_propose(&ring->queue, CHANGE_REPLACE, local->identity.self, id);
    return RING_ACCEPTED;
}

uint64_t ring_replaced(const struct ring *ring)
{
    const struct ring_local *local = &ring->local;
    for (size_t i = local->view.change_count; i--;) {
        const struct view_change *change = &local->view.changes[i];
        if (change->kind == CHANGE_REPLACE && change->subject == local->identity.self)
            return change->other;
    }
    return 0;
}

enum ring_verdict ring_may_write_off(struct ring *ring, uint64_t id)
{
    enum ring_verdict verdict = poll_judge(&ring->polls, id, POLL_TO_WRITE_OFF);
    return verdict == RING_NODE_IS_GONE ? RING_ACCEPTED : verdict;
}

enum ring_verdict ring_write_off(struct ring *ring, uint64_t id)
{
    const struct member *member = view_find(&ring->local.view, id);
    enum ring_verdict verdict = ring_may_write_off(ring, id);
    if (verdict != RING_ACCEPTED || member->written_off)
        return verdict;
    return take_out(ring, CHANGE_WRITE_OFF, member, true);
}

enum ring_verdict ring_may_set_replicas(const struct ring *ring, unsigned replicas, bool force)
{
    const struct ring_local *local = &ring->local;
    if (!local->joined || !member_present(local_self(local)))
        return RING_NOT_MEMBER;
    if (!replicas || replicas > REPLICAS_MAX)
        return RING_REPLICAS_OUT_OF_RANGE;
    unsigned up = ring_members_up(ring), members = local_member_count(local);
    if (up * 2 <= members)
        return RING_IN_MINORITY;
    if (force || replicas == local->view.replicas)
        return RING_ACCEPTED;
    if (replicas > local->view.replicas && replicas + ring->queue.departures > local->view.active)
        return RING_BELOW_REPLICAS;
    return up < members ? RING_MEMBER_IS_DOWN : RING_ACCEPTED;
}

enum ring_verdict ring_set_replicas(struct ring *ring, unsigned replicas, bool force)
{
    enum ring_verdict verdict = ring_may_set_replicas(ring, replicas, force);
    /* An update that is not yet in force may have another number. */
    if (verdict == RING_ACCEPTED &&
        (replicas != ring->local.view.replicas || updates_pending(&ring->queue)))
        updates_propose_replicas(&ring->queue, replicas);
    return verdict;
}

/* ---- Metrics ---- */

uint16_t ring_protocol_version(void)
{
    return PEER_PROTOCOL_VERSION;
}

void ring_metrics(const struct ring *ring, struct ring_metrics *metrics)
{
    const struct ring_local *local = &ring->local;
    *metrics = local->metrics;
    metrics->ring_version = local_version(local);
    metrics->peer_links = ring->links.active_count;
    for (size_t i = 0; i < ring->links.active_count; i++) {
        metrics->routers += ring->links.active[i]->hello.router;
        metrics->peer_links_relayed += ring->links.active[i]->circuit != NULL;
        metrics->peer_backlog_bytes += ring->links.active[i]->peer.backlog_bytes;
    }
    metrics->clock_skew_us = (uint64_t)llabs(
        (int64_t)(local->now.wall_us - clock_unix_time_us(&ring->clock, local->now)));
    for (size_t i = 0; local->joined && i < local->view.member_count; i++) {
        int64_t offset_us;
        if (clock_offset(&ring->clock, local->view.members[i], &offset_us) &&
            (uint64_t)llabs(offset_us) > metrics->clock_skew_max_us)
            metrics->clock_skew_max_us = (uint64_t)llabs(offset_us);
    }
}

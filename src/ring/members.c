#include "ring/members.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/check.h"
#include "ring/internal.h"

#define ID_PREFIX_MIN 4
#define RECOVER_ADVICE                                                                      \
    "; bring nodes back and let them catch up or, if they are gone for good, run `ringctl " \
    "recover` on a member, which says what would be lost"

const char *member_state_name(enum member_state state)
{
    static const char *const names[] = {"active", "leaving", "left", "removed"};
    return names[state];
}

static struct ring_member describe(const struct ring *ring, const struct member *member)
{
    const struct contact *contact = member->contact;
    const struct peer *peer = ring_peer(ring, member->id);
    bool self = member->id == ring->shape.self;
    struct ring_member view = {
        .id = member->id,
        .address = member->card.address,
        .client_address = member->card.client_address,
        .zone = member->card.zone,
        .settings = text_or_empty(self ? ring->config->settings : contact->settings),
        .weight_milli = member->weight,
        .state = member->state,
        .self = self,
        .up = ring_sees_up(ring, member->id),
        .written_off = member->written_off,
        .evicts = self ? ring->config->evicts : member->card.evicts,
        .reported = self ? ring->reported : contact->reported,
        .relayed_by = relay_via(link_chosen(ring, member->id)),
        .round_trip_us = peer ? peer->round_trip_us : 0,
        .share = placement_load(ring->roster.placement, member->id).owned,
        .report = self ? ring->report : contact->report,
    };
    view.clock_known = clock_offset(ring, member, &view.clock_offset_us);
    return view;
}

struct ring_member *ring_members(const struct ring *ring, bool former, size_t *count)
{
    struct ring_member *views = must_calloc(ring->roster.member_count + 1, sizeof *views);
    *count = 0;
    for (size_t i = 0; ring->joined && i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        if (member_present(member) || (former && member_gone(member)))
            views[(*count)++] = describe(ring, member);
    }
    return views;
}

const char *ring_verdict_text(enum ring_verdict verdict)
{
    static const char *const texts[] = {
        [RING_ACCEPTED] = "accepted",
        [RING_NOT_MEMBER] = "this node is not an active member of a ring; ask one that is",
        [RING_UNKNOWN_NODE] = "no node has that id or address; `ringctl status` lists them",
        [RING_AMBIGUOUS_NODE] = "more than one node matches; give the whole id",
        [RING_NODE_IS_SELF] = "that is this node; use `ringctl leave` to take it out",
        [RING_NODE_IS_UP] = "that node is up; use `ringctl leave` on it, or stop it first",
        [RING_NODE_IS_GONE] = "that node has already left or been removed",
        [RING_BELOW_REPLICAS] =
            "that leaves fewer members than replicas; add a node first, or give --force",
        [RING_LAST_MEMBER] = "the last active member cannot be taken out of its ring",
        [RING_POLLING] = "some members have not answered yet; try again",
        [RING_NODE_IS_CUT_OFF] =
            "that node answers other members, and is only cut off from this one; mend the network",
        [RING_NO_MAJORITY] = ("no majority of the members finds that node gone" RECOVER_ADVICE),
        [RING_NODE_IS_NEEDED] =
            ("some partitions have no caught-up majority without that node" RECOVER_ADVICE),
    };
    return texts[verdict];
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
    if (strcmp(name, member->card.address) && strcmp(name, member->card.client_address))
        return 0;
    return member_gone(member) ? 1 : ring_sees_up(ring, member->id) ? 2 : 3;
}

enum ring_verdict ring_find_member(const struct ring *ring, const char *name, uint64_t *id)
{
    unsigned best = 0, ties = 0;
    if (!ring->joined)
        return RING_NOT_MEMBER;
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        unsigned score = fit(ring, ring->roster.members[i], name);
        ties = score > best ? 0 : ties + (score == best);
        if (score > best) {
            best = score;
            *id = ring->roster.members[i]->id;
        }
    }
    return !best ? RING_UNKNOWN_NODE : ties ? RING_AMBIGUOUS_NODE : RING_ACCEPTED;
}

/* ---- Changes ---- */

bool ring_changes_saved(const struct ring *ring)
{
    return !ring->own_change;
}

static enum ring_verdict take_out(struct ring *ring, enum change_kind kind,
                                  const struct member *member, bool force)
{
    if (member->state == MEMBER_ACTIVE) {
        if (ring->roster.active <= ring->departures + 1)
            return RING_LAST_MEMBER;
        if (ring->roster.active <= ring->departures + ring->shape.replicas && !force)
            return RING_BELOW_REPLICAS;
        ring->departures++;
    }
    membership_propose(ring, kind, member->id, 0);
    return RING_ACCEPTED;
}

enum ring_verdict ring_leave(struct ring *ring, bool force)
{
    const struct member *self = ring_self(ring);
    if (!ring->joined || !member_present(self))
        return RING_NOT_MEMBER;
    return self->state == MEMBER_LEAVING ? RING_ACCEPTED
                                         : take_out(ring, CHANGE_LEAVE, self, force);
}

bool ring_has_left(const struct ring *ring)
{
    return ring->left_acknowledged;
}

enum ring_verdict ring_remove(struct ring *ring, uint64_t id, bool force)
{
    enum ring_verdict verdict = poll_judge(ring, id, POLL_TO_REMOVE);
    return verdict == RING_ACCEPTED
               ? take_out(ring, CHANGE_REMOVE, roster_find(&ring->roster, id), force)
               : verdict;
}

enum ring_verdict ring_replace(struct ring *ring, uint64_t id)
{
    enum ring_verdict verdict = poll_judge(ring, id, POLL_TO_REMOVE);
    if (verdict != RING_ACCEPTED)
        return verdict;
    if (ring_self(ring)->state != MEMBER_ACTIVE)
        return RING_NOT_MEMBER;
    ring->departures++;
    membership_propose(ring, CHANGE_REPLACE, ring->shape.self, id);
    return RING_ACCEPTED;
}

uint64_t ring_replaced(const struct ring *ring)
{
    for (size_t i = ring->roster.change_count; i--;) {
        const struct change *change = &ring->roster.changes[i];
        if (change->kind == CHANGE_REPLACE && change->subject == ring->shape.self)
            return change->other;
    }
    return 0;
}

enum ring_verdict ring_may_write_off(struct ring *ring, uint64_t id)
{
    enum ring_verdict verdict = poll_judge(ring, id, POLL_TO_WRITE_OFF);
    return verdict == RING_NODE_IS_GONE ? RING_ACCEPTED : verdict;
}

enum ring_verdict ring_write_off(struct ring *ring, uint64_t id)
{
    const struct member *member = roster_find(&ring->roster, id);
    enum ring_verdict verdict = ring_may_write_off(ring, id);
    if (verdict != RING_ACCEPTED || member->written_off)
        return verdict;
    return take_out(ring, CHANGE_WRITE_OFF, member, true);
}

/* ---- Metrics ---- */

void ring_metrics(const struct ring *ring, struct ring_metrics *metrics)
{
    *metrics = ring->metrics;
    metrics->ring_version = ring_version(ring);
    metrics->peer_links = ring->chosen_count;
    for (size_t i = 0; i < ring->chosen_count; i++) {
        metrics->routers += ring->chosen[i]->hello.router;
        metrics->peer_links_relayed += ring->chosen[i]->circuit != NULL;
        metrics->peer_backlog_bytes += ring->chosen[i]->peer.backlog_bytes;
    }
    metrics->clock_skew_us =
        (uint64_t)llabs((int64_t)(ring->now.wall_us - ring_unix_time_us(ring, ring->now)));
    for (size_t i = 0; ring->joined && i < ring->roster.member_count; i++) {
        int64_t offset_us;
        if (clock_offset(ring, ring->roster.members[i], &offset_us) &&
            (uint64_t)llabs(offset_us) > metrics->clock_skew_max_us)
            metrics->clock_skew_max_us = (uint64_t)llabs(offset_us);
    }
}

/* Facts on their way into force (unsaved, saving, in the roster), and what follows from them. */
#include <stdlib.h>

#include "base/check.h"
#include "ring/internal.h"
#include "ring/record.h"

#define RECONCILE_INTERVAL_US SECOND_US
/* Others may still hand a leaving node a hint or a partition until they have heard of its leave. */
#define LEAVE_GRACE_US SECOND_US

static uint32_t own_weight(const struct ring *ring)
{
    uint32_t weight = ring->config->weight_milli ? ring->config->weight_milli : 1000;
    return weight < PLACEMENT_WEIGHT_MAX ? weight : PLACEMENT_WEIGHT_MAX;
}

static uint64_t own_zone(const struct ring *ring)
{
    return roster_zone_key(text_or_empty(ring->config->zone));
}

void membership_propose(struct ring *ring, enum change_kind kind, uint64_t subject, uint64_t other)
{
    /* Ordering by time as well lets changes made apart mostly arrive in order. */
    const struct roster *roster = &ring->roster;
    uint64_t last = roster->change_count ? roster->changes[roster->change_count - 1].order : 0;
    uint64_t order = ring_time_us(ring, ring->now);
    last = last > ring->last_order ? last : ring->last_order;
    ring->last_order = order > last ? order : last + 1;
    struct change change = {ring->last_order, subject,          other,
                            own_zone(ring),   own_weight(ring), kind};
    roster_put_change(&ring->unsaved, &change);
    ring->own_change = true;
}

void membership_propose_card(struct ring *ring)
{
    const struct ring_config *config = ring->config;
    const struct member *self = ring_self(ring);
    struct card card = {self ? self->card.edition + 1 : 1, text_or_empty(config->advertise),
                        text_or_empty(config->client_address), text_or_empty(config->zone),
                        config->evicts};
    if (self && !strcmp(card.address, self->card.address) && !strcmp(card.zone, self->card.zone) &&
        !strcmp(card.client_address, self->card.client_address) && card.evicts == self->card.evicts)
        return;
    roster_put_card(&ring->unsaved, ring->shape.self, &card);
    ring->own_change = true;
}

void membership_save(struct ring *ring)
{
    if (ring->saving.size || ring->stopped)
        return;
    ring->saving = ring->unsaved;
    ring->unsaved = (struct buffer){0};
    if (ring->config->router) {
        ring_saved(ring);
        link_flush_all(ring);
        return;
    }
    struct buffer record = {0};
    record_encode(&record, &ring->shape, &ring->roster, &ring->saving);
    ring->host.save(ring->host.context, record.bytes, record.size);
    buffer_free(&record);
}

void ring_saved(struct ring *ring)
{
    struct reader news = reader_of(ring->saving.bytes, ring->saving.size);
    refusal_review_routers(ring, news);
    roster_merge(&ring->roster, news);
    buffer_free(&ring->saving);
    if (ring->stopped)
        return;
    membership_apply(ring);
    if (!ring->unsaved.size) {
        ring->own_change = false;
        ring->departures = 0;
    }
    gossip_review(ring);
    ring_notify(ring);
}

static void update_contact(struct ring *ring, struct member *member)
{
    if (!member->contact)
        member->contact = must_calloc(1, sizeof *member->contact);
    struct contact *contact = member->contact;
    contact->co_owner = false;
    if (!member->known || (contact->listed && contact->logged_state == member->state))
        return;
    if (ring->joined) {
        ring_log(ring, LOG_LEVEL_INFO, "node " RING_ID_FORMAT " at %s is now %s", member->id,
                 member->card.address, member_state_name(member->state));
        dial_soon(ring, member);
    }
    contact->listed = true;
    contact->logged_state = member->state;
}

static void update_contacts(struct ring *ring)
{
    const struct roster *roster = &ring->roster;
    ring->others_evict = true;
    for (size_t i = 0; i < roster->member_count; i++) {
        struct member *member = roster->members[i];
        update_contact(ring, member);
        if (member_present(member) && member->id != ring->shape.self)
            ring->others_evict &= member->card.evicts;
    }
    uint64_t *ids = must_calloc(roster->member_count, sizeof *ids);
    unsigned count = placement_co_owners(roster->placement, ring->shape.self, ids);
    for (unsigned i = 0; i < count; i++)
        roster_find(roster, ids[i])->contact->co_owner = true;
    free(ids);
    uint64_t zone = own_zone(ring);
    for (size_t i = 0; i < ring->chosen_count; i++) {
        const struct member *member = roster_find(roster, ring->chosen[i]->peer.id);
        ring->chosen[i]->peer.near = member && member->zone == zone;
    }
}

static void enter(struct ring *ring)
{
    const struct ring_shape *shape = &ring->shape;
    const char *role = ring->config->router ? "router" : "node";
    const char *deed = ring->restored                  ? "is back in"
                       : shape->founder == shape->self ? "founded"
                                                       : "joined";
    ring_log(ring, LOG_LEVEL_INFO,
             "%s " RING_ID_FORMAT " %s ring " RING_ID_FORMAT
             " (members %u, replicas %u, partitions %u)",
             role, shape->self, deed, shape->ring_id, ring_member_count(ring), shape->replicas,
             shape->partitions);
    ring->joined = true;
    ring->joined_us = ring->awake_us;
    ring->user.joined(ring->user.context);
    if (!ring->restored)
        handshake_greet_all(ring);
}

void membership_apply(struct ring *ring)
{
    roster_replay(&ring->roster, &ring->shape);
    update_contacts(ring);
    const struct member *self = ring_self(ring);
    if (self && self->state == MEMBER_REMOVED) {
        ring_fatal(ring,
                   "node " RING_ID_FORMAT
                   " was removed from the ring; to join again, " SET_ASIDE_ADVICE,
                   self->id);
        return;
    }
    if (!ring->joined)
        enter(ring);
    ring->changed = ring->clock.stale = true;
    ring->timers_due_us = 0;
    handshake_review_all(ring);
    /* A ping is how news is pushed. In a large ring the author's pings reach all anyway. */
    struct link *link;
    TAILQ_FOREACH (link, &ring->links, in_ring)
        if (ring->own_change || ring_is_small(ring) || !link->peer.connected)
            heartbeat_ping(ring, link);
    dial_tick(ring);
}

static void finish_leave(struct ring *ring)
{
    if (!ring->reported || ring->report.partitions_owned || ring->report.hints)
        return;
    if (!ring->empty_since_us)
        ring->empty_since_us = ring->awake_us;
    if (ring->awake_us - ring->empty_since_us >= LEAVE_GRACE_US)
        membership_propose(ring, CHANGE_LEFT, ring->shape.self, 0);
}

void membership_tick(struct ring *ring)
{
    const struct member *self = ring_self(ring);
    if (!ring->joined || !self || ring->own_change)
        return;
    if (self->state == MEMBER_LEAVING)
        finish_leave(ring);
    /* Were it one member only, the loss of that one's disk would keep this node listed for ever. */
    if (self->state == MEMBER_LEFT && !ring->left_acknowledged)
        ring->left_acknowledged = refusal_by_majority(ring);
    if (ring->left_at_start && ring->left_acknowledged)
        ring_fatal(ring,
                   "node " RING_ID_FORMAT " has left the ring; to join again, start it with an "
                   "empty data directory",
                   self->id);
    if (ring->awake_us < ring->reconcile_due_us)
        return;
    ring->reconcile_due_us = ring->awake_us + RECONCILE_INTERVAL_US;
    membership_propose_card(ring);
    if (self->state == MEMBER_ACTIVE &&
        (self->zone != own_zone(ring) || self->weight != own_weight(ring)))
        membership_propose(ring, CHANGE_ADJUST, self->id, 0);
}

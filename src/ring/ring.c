/* Opening, turns, and what the layer above may ask. */
#include <stdlib.h>

#include "base/check.h"
#include "base/random.h"
#include "ring/internal.h"
#include "ring/record.h"

#define TIMER_INTERVAL_US (10 * MILLISECOND_US)
/* Turns come well within this; any more of a gap is time that this node stood still. */
#define TURN_GAP_MAX_US (50 * MILLISECOND_US)

static bool check_names(struct ring *ring)
{
    const struct ring_config *config = ring->config;
    const char *names[] = {config->advertise, config->client_address, config->zone};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i] && strlen(names[i]) > RING_NAME_MAX_BYTES)
            ring_fatal(ring, "an address or zone is longer than %d bytes: %s", RING_NAME_MAX_BYTES,
                       names[i]);
    return !ring->stopped;
}

static bool restore(struct ring *ring)
{
    const char *problem = record_decode(ring->config->saved, &ring->shape, &ring->roster);
    if (problem)
        ring_fatal(ring, "the ring record in the data directory %s", problem);
    else if (!ring->config->advertise && ring_member_count(ring) > 1)
        ring_fatal(ring, "this node is one of %u members of a ring, and needs --peer-listen",
                   ring_member_count(ring));
    else
        ring->left_at_start = ring_self(ring)->state == MEMBER_LEFT;
    ring->restored = true;
    return !ring->stopped;
}

static void choose_id(struct ring *ring)
{
    ring->shape = (struct ring_shape){0};
    while (!ring->shape.self)
        ring->shape.self = random_next(&ring->random);
}

struct ring *ring_open(const struct ring_config *config, const struct ring_host *host,
                       const struct ring_user *user, struct instant now)
{
    struct ring *ring = must_calloc(1, sizeof *ring);
    ring->config = config;
    ring->host = *host;
    ring->user = *user;
    ring->random = config->random_seed;
    ring->incarnation = random_next(&ring->random);
    choose_id(ring);
    ring->now = now;
    ring->started_us = now.steady_us;
    ring->awake_us = 1;
    clock_open(ring);
    TAILQ_INIT(&ring->links);
    for (size_t i = 0; i < config->seed_count; i++)
        dial_add_seed(ring, config->seeds[i]);
    bool has_record = config->saved.left && !config->router;
    if (!check_names(ring) || !(has_record ? restore(ring) : founding_prepare(ring))) {
        ring_close(ring);
        return NULL;
    }
    solitude_begin(ring);
    return ring;
}

static void forget_members(struct ring *ring)
{
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        struct contact *contact = ring->roster.members[i]->contact;
        if (contact)
            free(contact->settings);
        free(contact);
    }
    roster_free(&ring->roster);
}

void ring_start_over(struct ring *ring)
{
    CHECK(!ring->chosen_count && !ring->saving.size);
    struct link *link;
    TAILQ_FOREACH (link, &ring->links, in_ring)
        link_doom(ring, link, NULL);
    for (size_t i = 0; i < ring->seed_count; i++)
        ring->seeds[i].dialer = (struct dialer){0};
    forget_members(ring);
    choose_id(ring);
    clock_open(ring);
    ring->unsaved.size = 0;
    ring->rival_met_us = 0;
    ring->joined = ring->restored = ring->superseded = ring->changed = false;
}

void ring_close(struct ring *ring)
{
    while (!TAILQ_EMPTY(&ring->links))
        link_free(ring, TAILQ_FIRST(&ring->links));
    forget_members(ring);
    for (size_t i = 0; i < ring->seed_count; i++)
        free(ring->seeds[i].address);
    free(ring->caller.address);
    buffer_free(&ring->obstacle);
    buffer_free(&ring->unsaved);
    buffer_free(&ring->saving);
    free(ring->seeds);
    free(ring->chosen);
    free(ring);
}

void ring_notify(struct ring *ring)
{
    clock_review(ring);
    if (ring->changed && !ring->stopped) {
        ring->changed = false;
        ring->user.changed(ring->user.context);
    }
}

static void run_timers(struct ring *ring)
{
    if (ring->restored && !ring->joined)
        solitude_resume(ring);
    if (ring->stopped)
        return;
    struct link *link;
    TAILQ_FOREACH (link, &ring->links, in_ring) {
        heartbeat_tick(ring, link);
        if (!link->peer.connected)
            handshake_review(ring, link);
    }
    founding_review(ring);
    solitude_tick(ring);
    dial_tick(ring);
    relay_tick(ring);
    gossip_review(ring);
    membership_tick(ring);
    clock_tick(ring);
}

void ring_advance(struct ring *ring, struct instant now)
{
    /* Threads read the clock before they take their turn, so readings may come out of order. */
    if (now.steady_us >= ring->now.steady_us) {
        uint64_t gap = now.steady_us - ring->now.steady_us;
        ring->awake_us += gap < TURN_GAP_MAX_US ? gap : TURN_GAP_MAX_US;
        ring->now = now;
    }
    if (ring->awake_us < ring->timers_due_us || ring->stopped)
        return;
    ring->timers_due_us = ring->awake_us + TIMER_INTERVAL_US;
    run_timers(ring);
    ring_notify(ring);
}

void ring_flush(struct ring *ring)
{
    link_flush_all(ring);
    if (ring->unsaved.size)
        membership_save(ring);
}

const struct ring_shape *ring_shape(const struct ring *ring)
{
    return &ring->shape;
}

unsigned ring_member_count(const struct ring *ring)
{
    return ring->roster.active + ring->roster.leaving;
}

unsigned ring_members_up(const struct ring *ring)
{
    unsigned up = member_present(ring_self(ring));
    for (size_t i = 0; i < ring->chosen_count; i++)
        up += ring->chosen[i]->peer.up && !ring->chosen[i]->hello.router;
    return up;
}

struct peer *ring_peer(const struct ring *ring, uint64_t id)
{
    struct link *link = link_chosen(ring, id);
    return link ? &link->peer : NULL;
}

unsigned ring_preference(const struct ring *ring, uint32_t partition, uint64_t *ids, unsigned max)
{
    return ring->joined ? placement_preference(ring->roster.placement, partition, ids, max) : 0;
}

uint64_t ring_version(const struct ring *ring)
{
    return ring->joined ? ring->roster.version : 0;
}

bool ring_written_off(const struct ring *ring, uint64_t id)
{
    const struct member *member = roster_find(&ring->roster, id);
    return member && member->written_off;
}

bool ring_removed(const struct ring *ring, uint64_t id)
{
    const struct member *member = roster_find(&ring->roster, id);
    return member && member->state == MEMBER_REMOVED;
}

bool ring_all_evict(const struct ring *ring)
{
    return ring->others_evict && (ring->config->evicts || ring->config->router);
}

void ring_report(struct ring *ring, const struct ring_report *report)
{
    ring->report = *report;
    ring->reported = true;
    if (report->partitions_owned || report->hints)
        ring->empty_since_us = 0;
}

uint32_t ring_faults(const struct ring *ring, uint64_t id)
{
    const struct member *member = roster_find(&ring->roster, id);
    return member && member->contact ? member->contact->report.faults : 0;
}

uint64_t ring_hint_floor(const struct ring *ring)
{
    uint64_t floor = ring->joined ? UINT64_MAX : 0;
    for (size_t i = 0; floor && i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        if (!member_present(member))
            continue;
        const struct ring_report *report =
            member->id == ring->shape.self ? &ring->report : &member->contact->report;
        floor = report->hint_floor < floor ? report->hint_floor : floor;
    }
    return floor;
}

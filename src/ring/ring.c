/* Puts the parts together, runs their timers, and answers the host and the layer above. */
#include "ring/ring.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/random.h"
#include "ring/dispatch.h"
#include "ring/link/active.h"
#include "ring/link/dial.h"
#include "ring/link/heartbeat.h"
#include "ring/link/receive.h"
#include "ring/link/relay.h"
#include "ring/link/settings.h"
#include "ring/view/record.h"

#define TIMER_INTERVAL_US (10 * MILLISECOND_US)
/* Turns come well within this; any more of a gap is time that this node stood still. */
#define TURN_GAP_MAX_US (50 * MILLISECOND_US)

static bool check_names(struct ring *ring)
{
    struct ring_local *local = &ring->local;
    const struct ring_config *config = local->config;
    const char *names[] = {config->advertise, config->client_address, config->zone};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i] && strlen(names[i]) > RING_NAME_MAX_BYTES)
            local_fatal(local, "an address or zone is longer than %d bytes: %s",
                        RING_NAME_MAX_BYTES, names[i]);
    return !local->stopped;
}

static bool restore(struct ring *ring)
{
    struct ring_local *local = &ring->local;
    const char *problem = record_decode(local->config->saved, &local->identity, &local->view);
    if (problem)
        local_fatal(local, "the ring record in the data directory %s", problem);
    else if (!local->config->advertise && local_member_count(local) > 1)
        local_fatal(local, "this node is one of %u members of a ring, and needs --peer-listen",
                    local_member_count(local));
    else
        ring->membership.left_at_start = local_self(local)->state == MEMBER_LEFT;
    local->restored = true;
    return !local->stopped;
}

static void choose_id(struct ring *ring)
{
    struct ring_local *local = &ring->local;
    local->identity = (struct ring_identity){0};
    while (!local->identity.self)
        local->identity.self = random_next(&local->random);
}

static void connect_parts(struct ring *ring)
{
    struct ring_local *local = &ring->local;
    struct links *links = &ring->links;
    clock_open(&ring->clock, local);
    links_init(links, &ring->clock, dispatch_hooks(ring));
    ring->queue = (struct update_queue){.local = local, .clock = &ring->clock};
    ring->refusals = (struct refusals){.local = local, .links = links};
    ring->polls = (struct polls){.local = local, .links = links};
    ring->handshake =
        (struct handshake){.local = local, .links = links, .refusals = &ring->refusals};
    ring->membership = (struct membership){
        .local = local, .links = links, .queue = &ring->queue, .handshake = &ring->handshake};
    ring->old_peers = (struct old_peers){.local = local};
    ring->founding = (struct founding){.local = local,
                                       .links = links,
                                       .membership = &ring->membership,
                                       .old_peers = &ring->old_peers};
    ring->rejoin = (struct rejoin){.local = local, .links = links, .founding = &ring->founding};
    ring->gossip = (struct gossip){.local = local,
                                   .links = links,
                                   .queue = &ring->queue,
                                   .refusals = &ring->refusals,
                                   .founding = &ring->founding};
}

struct ring *ring_open(const struct ring_config *config, const struct ring_host *host,
                       const struct ring_user *user, struct instant now)
{
    struct ring *ring = must_calloc(1, sizeof *ring);
    struct ring_local *local = &ring->local;
    *local = (struct ring_local){.config = config,
                                 .host = *host,
                                 .user = *user,
                                 .now = now,
                                 .started_us = now.steady_us,
                                 .listened_us = now.steady_us,
                                 .awake_us = 1,
                                 .random = config->random_seed};
    local->incarnation = random_next(&local->random);
    choose_id(ring);
    connect_parts(ring);
    for (size_t i = 0; i < config->seed_count; i++)
        dial_add_seed(&ring->links, config->seeds[i]);
    bool has_record = config->saved.left && !config->router;
    if (!check_names(ring) || !(has_record ? restore(ring) : founding_prepare(&ring->founding))) {
        ring_close(ring);
        return NULL;
    }
    old_peers_begin(&ring->old_peers);
    return ring;
}

void ring_start_over(struct ring *ring)
{
    struct ring_local *local = &ring->local;
    CHECK(!ring->links.active_count && !ring->queue.saving.size);
    struct link *link;
    TAILQ_FOREACH (link, &ring->links.all, in_links)
        link_close(link, NULL);
    for (size_t i = 0; i < ring->links.seed_count; i++)
        ring->links.seeds[i].dialer = (struct dialer){0};
    membership_forget(&ring->membership);
    choose_id(ring);
    clock_open(&ring->clock, local);
    ring->queue.unsaved.size = 0;
    ring->refusals.conflict_met_us = 0;
    local->joined = local->restored = ring->rejoin.superseded = local->changed = false;
}

void ring_close(struct ring *ring)
{
    links_free(&ring->links);
    membership_forget(&ring->membership);
    old_peers_free(&ring->old_peers);
    founding_free(&ring->founding);
    updates_free(&ring->queue);
    free(ring);
}

/* ---- From the host ---- */

static void run_timers(struct ring *ring)
{
    const struct ring_local *local = &ring->local;
    if (local->restored && !local->joined && rejoin_resume(&ring->rejoin))
        ring_start_over(ring);
    if (local->stopped)
        return;
    struct link *link;
    TAILQ_FOREACH (link, &ring->links.all, in_links) {
        heartbeat_tick(link);
        if (!link->peer.connected)
            handshake_review(&ring->handshake, link);
    }
    founding_review(&ring->founding);
    rejoin_tick(&ring->rejoin);
    dial_tick(&ring->links);
    relay_tick(&ring->links);
    gossip_review(&ring->gossip);
    membership_tick(&ring->membership);
    clock_tick(&ring->clock);
}

void ring_advance(struct ring *ring, struct instant now)
{
    struct ring_local *local = &ring->local;
    /* Threads read the clock before they take their turn, so readings may come out of order. */
    if (now.steady_us >= local->now.steady_us)
        local->now = now;
    if (!local->host.reads_links || local->host.reads_links(local->host.context)) {
        uint64_t gap = local->now.steady_us - local->listened_us;
        local->awake_us += gap < TURN_GAP_MAX_US ? gap : TURN_GAP_MAX_US;
        if (gap > TURN_GAP_MAX_US)
            recent_delay_note(&local->pause, gap, local->awake_us);
        local->listened_us = local->now.steady_us;
    }
    if ((local->awake_us < ring->timers_due_us && !ring->membership.applied) || local->stopped)
        return;
    ring->membership.applied = false;
    ring->timers_due_us = local->awake_us + TIMER_INTERVAL_US;
    run_timers(ring);
    links_notify(&ring->links);
}

void ring_flush(struct ring *ring)
{
    const struct ring_local *local = &ring->local;
    links_flush(&ring->links);
    if (!ring->queue.unsaved.size || ring->queue.saving.size || local->stopped)
        return;
    updates_save(&ring->queue);
    if (local->config->router) {
        ring_saved(ring);
        links_flush(&ring->links);
    }
}

void ring_saved(struct ring *ring)
{
    struct update_queue *queue = &ring->queue;
    refusal_review_routers(&ring->refusals, reader_of(queue->saving.bytes, queue->saving.size));
    updates_saved(queue);
    if (ring->local.stopped)
        return;
    membership_apply(&ring->membership);
    if (!queue->unsaved.size) {
        queue->own_change = false;
        queue->departures = 0;
    }
    gossip_review(&ring->gossip);
    links_notify(&ring->links);
}

struct link *ring_link_accepted(struct ring *ring, void *handle)
{
    struct link *link = link_new(&ring->links);
    link->handle = handle;
    link_open(link);
    return link;
}

void ring_link_opened(struct ring *ring, struct link *link)
{
    CHECK(link->links == &ring->links);
    link_open(link);
}

void ring_link_closed(struct ring *ring, struct link *link, const char *reason)
{
    CHECK(link->links == &ring->links);
    link_lost(link, reason);
}

size_t ring_link_receive(struct ring *ring, struct link *link, const uint8_t *bytes, size_t size)
{
    CHECK(link->links == &ring->links);
    return link_receive(link, bytes, size);
}

void ring_link_drained(struct ring *ring, struct link *link, uint64_t backlog_bytes)
{
    CHECK(link->links == &ring->links);
    link_drained(link, backlog_bytes);
}

/* ---- For the layer above ---- */

const struct ring_identity *ring_identity(const struct ring *ring)
{
    return &ring->local.identity;
}

unsigned ring_replicas(const struct ring *ring)
{
    return ring->local.view.replicas;
}

unsigned ring_member_count(const struct ring *ring)
{
    return local_member_count(&ring->local);
}

unsigned ring_members_up(const struct ring *ring)
{
    unsigned up = member_present(local_self(&ring->local));
    for (size_t i = 0; i < ring->links.active_count; i++)
        up += ring->links.active[i]->peer.up && !ring->links.active[i]->hello.router;
    return up;
}

struct peer *ring_peer(const struct ring *ring, uint64_t id)
{
    struct link *link = links_find(&ring->links, id);
    return link ? &link->peer : NULL;
}

unsigned ring_preference(const struct ring *ring, uint32_t partition, uint64_t *ids, unsigned max)
{
    const struct ring_local *local = &ring->local;
    return local->joined ? placement_preference(local->view.placement, partition, ids, max) : 0;
}

unsigned ring_owners(const struct ring *ring, uint32_t partition, uint64_t ids[REPLICAS_MAX])
{
    return ring_preference(ring, partition, ids, ring_replicas(ring));
}

uint64_t ring_version(const struct ring *ring)
{
    return local_version(&ring->local);
}

bool ring_written_off(const struct ring *ring, uint64_t id)
{
    const struct member *member = view_find(&ring->local.view, id);
    return member && member->written_off;
}

bool ring_removed(const struct ring *ring, uint64_t id)
{
    const struct member *member = view_find(&ring->local.view, id);
    return member && member->state == MEMBER_REMOVED;
}

unsigned ring_removed_count(const struct ring *ring)
{
    const struct ring_view *view = &ring->local.view;
    unsigned count = 0;
    for (size_t i = 0; i < view->member_count; i++)
        count += view->members[i]->state == MEMBER_REMOVED;
    return count;
}

bool ring_superseded(const struct ring *ring)
{
    return ring->rejoin.superseded && !ring->links.active_count;
}

bool ring_all_evict(const struct ring *ring)
{
    const struct ring_local *local = &ring->local;
    return ring->membership.others_evict && (local->config->evicts || local->config->router);
}

bool ring_next_retention(const struct ring *ring, size_t *cursor, struct reader *retention)
{
    while (*cursor < ring->local.view.member_count) {
        const struct member *member = ring->local.view.members[(*cursor)++];
        *retention = member->info.retention;
        if (member_present(member) && member->id != ring->local.identity.self)
            return true;
    }
    return false;
}

void ring_reconfigure(struct ring *ring)
{
    settings_publish(&ring->links);
    ring->membership.reconcile_due_us = 0;
}

void ring_report(struct ring *ring, const struct ring_report *report)
{
    struct ring_local *local = &ring->local;
    local->report = *report;
    local->reported = true;
    if (report->partitions_owned || report->hints)
        ring->membership.empty_since_us = 0;
}

void ring_report_hints(struct ring *ring, bool expects_hints, bool importing)
{
    ring->local.report.expects_hints = expects_hints;
    ring->local.report.importing = importing;
}

uint32_t ring_faults(const struct ring *ring, uint64_t id)
{
    const struct member *member = view_find(&ring->local.view, id);
    return member && member->link ? member->link->report.faults : 0;
}

bool ring_next_report(const struct ring *ring, size_t *cursor, struct member_report *next)
{
    const struct ring_local *local = &ring->local;
    while (*cursor < local->view.member_count) {
        const struct member *member = local->view.members[(*cursor)++];
        if (!member_present(member))
            continue;
        *next = member->id == local->identity.self
                    ? (struct member_report){member->id, local->report, 0}
                    : (struct member_report){member->id, member->link->report,
                                             member->link->report_as_of_us};
        return true;
    }
    return false;
}

void ring_log(const struct ring *ring, enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    local_vlog(&ring->local, level, format, arguments);
    va_end(arguments);
}

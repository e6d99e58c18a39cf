#include "ring/link/heartbeat.h"

#include <sys/param.h>

#include "ring/link/vitals.h"

#define PING_INTERVAL_US (100 * MILLISECOND_US)
#define PONG_TIMEOUT_US (400 * MILLISECOND_US)
/* A node that is short of CPU is late before it is silent, so it gets so many times as long. */
#define DELAYS_ALLOWED 3
/* In a large ring, idle links between nodes that share no partition are pinged at this pace. */
#define IDLE_PING_SPACING_US (10 * MILLISECOND_US)
#define REPORT_INTERVAL_US SECOND_US

static void send_heartbeat(struct link *link, enum frame_type type)
{
    struct ring_local *local = link->links->local;
    struct heartbeat heartbeat = {.clocks = clock_read(link->links->clock),
                                  .uptime_us = local->now.steady_us - local->started_us,
                                  .digest = local->joined ? local->view.digest : 0,
                                  .version = local_version(local),
                                  .report = local->report};
    if (local->reported && link->peer.connected &&
        (local_ring_is_small(local) || !link->report_sent_us ||
         link->faults_sent != local->report.faults ||
         local->awake_us - link->report_sent_us >= REPORT_INTERVAL_US)) {
        link->report_sent_us = local->awake_us;
        link->faults_sent = local->report.faults;
        heartbeat.has_report = true;
    }
    vitals_offer(link);
    local->metrics.heartbeat_bytes += heartbeat_encode(link_out(link), type, &heartbeat);
}

static void take_heartbeat(struct link *link, const struct heartbeat *heartbeat, bool answers_ping)
{
    struct ring_local *local = link->links->local;
    struct member *member = view_find(&local->view, link->peer.id);
    if (heartbeat->has_report && link->peer.connected && member_present(member)) {
        local->changed |= member->link->report.faults != heartbeat->report.faults;
        member->link->report = heartbeat->report;
        member->link->reported = true;
        if (answers_ping)
            member->link->report_as_of_us = link->ping_steady_us;
    }
    /* They may have come before the link was in use, or the member known. */
    vitals_keep(link);
    link->digest = heartbeat->digest;
    link->version = heartbeat->version;
    int64_t started_us = (int64_t)local->now.steady_us - (int64_t)heartbeat->uptime_us;
    if (started_us < link->started_us)
        link->started_us = started_us;
    link->may_pull = link->digest != local->view.digest && link->version >= local_version(local);
}

void heartbeat_ping(struct link *link)
{
    const struct ring_local *local = link->links->local;
    link->ping_again = link->pinging;
    if (link->pinging || !link->greeted || link->closing)
        return;
    send_heartbeat(link, FRAME_PING);
    link->pinging = true;
    link->busy = false;
    link->bulk_bytes = 0;
    link->pinged_us = link->heard_us = local->awake_us;
    link->ping_steady_us = local->now.steady_us;
    link->ping_end_bytes = link->sent_bytes + link->peer.out.size;
}

bool heartbeat_on_ping(struct link *link, struct reader *in)
{
    struct heartbeat ping;
    if (!heartbeat_decode(in, FRAME_PING, &ping))
        return false;
    take_heartbeat(link, &ping, false);
    send_heartbeat(link, FRAME_PONG);
    return true;
}

static void note_round_trip(struct peer *peer, uint64_t sample_us)
{
    /* A pause of either side says nothing about the path between them. */
    uint32_t sample = (uint32_t)(sample_us < PONG_TIMEOUT_US ? sample_us : PONG_TIMEOUT_US) + 1;
    peer->round_trip_us = peer->round_trip_us ? (peer->round_trip_us * 3 + sample) / 4 : sample;
}

static void set_up(struct link *link, bool up)
{
    struct ring_local *local = link->links->local;
    if (!link->peer.connected || link->peer.up == up)
        return;
    link->peer.up = up;
    local->changed = true;
    local->metrics.peer_suspicions += !up;
    local_log(local, up ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "node " RING_ID_FORMAT " at %s %s",
              link->peer.id, link->address, up ? "answers again" : "does not answer");
}

void heartbeat_note_life(struct link *link)
{
    uint64_t now_us = link->links->local->awake_us;
    if (link->pinging)
        recent_delay_note(&link->silence, now_us - link->heard_us, now_us);
    link->heard_us = now_us;
}

bool heartbeat_on_pong(struct link *link, struct reader *in)
{
    struct ring_clock *clock = link->links->clock;
    struct heartbeat pong;
    if (!link->pinging || !heartbeat_decode(in, FRAME_PONG, &pong))
        return false;
    clock_sample(clock, &link->clock.sample, &pong.clocks, link->ping_steady_us);
    take_heartbeat(link, &pong, true);
    heartbeat_note_life(link);
    link->pinging = false;
    link->answered_ping_us = link->ping_steady_us;
    note_round_trip(&link->peer, link->links->local->now.steady_us - link->ping_steady_us);
    set_up(link, true);
    if (link->peer.connected)
        clock_adopt(clock, link->peer.id, &link->clock.sample);
    return true;
}

static bool ping_due(const struct link *link)
{
    const struct ring_local *local = link->links->local;
    uint64_t waited_us = local->awake_us - link->pinged_us;
    if (waited_us < PING_INTERVAL_US)
        return false;
    if (link->busy || link->peer.out.size || !link->peer.connected ||
        waited_us >= SECOND_US + local_member_count(local) * IDLE_PING_SPACING_US)
        return true;
    if (link->hello.router)
        return false;
    if (local_ring_is_small(local))
        return true;
    const struct member *member = view_find(&local->view, link->peer.id);
    return member->link->co_owner || member->state == MEMBER_LEAVING;
}

/* Whatever keeps this node from running may keep its peers too: they often share a host. */
static uint64_t pong_timeout_us(const struct link *link)
{
    const struct ring_local *local = link->links->local;
    uint64_t delay_us = MAX(recent_delay_us(&link->silence, local->awake_us),
                            recent_delay_us(&local->pause, local->awake_us));
    return MAX(MIN(DELAYS_ALLOWED * delay_us, DELAY_MAX_US), PONG_TIMEOUT_US);
}

void heartbeat_tick(struct link *link)
{
    const struct ring_local *local = link->links->local;
    if (link->closing)
        return;
    if (link->greeted && !link->pinging) {
        if (ping_due(link))
            heartbeat_ping(link);
        return;
    }
    uint64_t silence_us = local->awake_us - link->heard_us;
    if (silence_us >= LINK_TIMEOUT_US)
        link_close(link, "no answer in time");
    else if (silence_us >= pong_timeout_us(link))
        set_up(link, false);
    /* Lazy frames do not wait for a ping that is late. */
    if (link->peer.out.size && local->awake_us - link->pinged_us >= PING_INTERVAL_US)
        link->must_flush = true;
}

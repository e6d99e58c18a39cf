/*
 * Failure detection. One ping is in flight at a time, and a peer is up while pings are answered.
 * Both carry their sender's roster digest and report, and pongs its clocks as well.
 */
#include "ring/internal.h"

#define PING_INTERVAL_US (100 * MILLISECOND_US)
#define PONG_TIMEOUT_US (400 * MILLISECOND_US)
/* In a large ring, idle links between nodes that share no partition take turns at this pace. */
#define IDLE_PING_SPACING_US (10 * MILLISECOND_US)
#define REPORT_INTERVAL_US SECOND_US

static void put_report(struct buffer *out, const struct ring_report *report)
{
    buffer_put_u64(out, report->hint_floor);
    buffer_put_u32(out, report->partitions_owned);
    buffer_put_u32(out, report->partitions_led);
    buffer_put_u32(out, report->partitions_unsettled);
    buffer_put_u64(out, report->items);
    buffer_put_u64(out, report->bytes);
    buffer_put_u64(out, report->hints);
    buffer_put_u32(out, report->faults);
}

static void take_report(struct ring *ring, const struct link *link, struct reader *in)
{
    struct ring_report report = {.hint_floor = reader_u64(in)};
    report.partitions_owned = reader_u32(in);
    report.partitions_led = reader_u32(in);
    report.partitions_unsettled = reader_u32(in);
    report.items = reader_u64(in);
    report.bytes = reader_u64(in);
    report.hints = reader_u64(in);
    report.faults = reader_u32(in);
    struct member *member = roster_find(&ring->roster, link->peer.id);
    if (!in->failed && link->peer.connected && member_present(member)) {
        ring->changed |= member->contact->report.faults != report.faults;
        member->contact->report = report;
        member->contact->reported = true;
    }
}

static void send_status(struct ring *ring, struct link *link, enum frame_type type)
{
    struct buffer *out = &link->peer.out;
    size_t start = peer_begin(&link->peer, type);
    if (type == FRAME_PONG)
        clock_put(ring, out);
    buffer_put_u64(out, ring->now.steady_us - ring->started_us);
    buffer_put_u64(out, ring->joined ? ring->roster.digest : 0);
    buffer_put_u64(out, ring_version(ring));
    if (ring->reported && link->peer.connected &&
        (ring_is_small(ring) || !link->report_sent_us || link->faults_sent != ring->report.faults ||
         ring->awake_us - link->report_sent_us >= REPORT_INTERVAL_US)) {
        link->report_sent_us = ring->awake_us;
        link->faults_sent = ring->report.faults;
        put_report(out, &ring->report);
    }
    ring->metrics.heartbeat_bytes += link_end(link, start);
}

static bool take_status(struct ring *ring, struct link *link, struct reader *in)
{
    uint64_t uptime_us = reader_u64(in);
    link->digest = reader_u64(in);
    link->version = reader_u64(in);
    if (in->left)
        take_report(ring, link, in);
    if (in->failed || uptime_us >> 62)
        return false;
    int64_t started_us = (int64_t)ring->now.steady_us - (int64_t)uptime_us;
    if (started_us < link->started_us)
        link->started_us = started_us;
    link->may_pull = link->digest != ring->roster.digest && link->version >= ring_version(ring);
    return true;
}

void heartbeat_ping(struct ring *ring, struct link *link)
{
    link->ping_now = link->pinging;
    if (link->pinging || !link->greeted || link->doomed)
        return;
    send_status(ring, link, FRAME_PING);
    link->pinging = true;
    link->in_use = false;
    link->bulk_bytes = 0;
    link->pinged_us = link->life_us = ring->awake_us;
    link->ping_steady_us = ring->now.steady_us;
    link->ping_end_bytes = link->sent_bytes + link->peer.out.size;
}

bool heartbeat_on_ping(struct ring *ring, struct link *link, struct reader *in)
{
    if (!take_status(ring, link, in))
        return false;
    send_status(ring, link, FRAME_PONG);
    if (link->may_pull)
        gossip_review(ring);
    return true;
}

static void note_round_trip(struct peer *peer, uint64_t sample_us)
{
    /* A pause of either side says nothing about the way between them. */
    uint32_t sample = (uint32_t)(sample_us < PONG_TIMEOUT_US ? sample_us : PONG_TIMEOUT_US) + 1;
    peer->round_trip_us = peer->round_trip_us ? (peer->round_trip_us * 3 + sample) / 4 : sample;
}

static void set_up(struct ring *ring, struct link *link, bool up)
{
    if (!link->peer.connected || link->peer.up == up)
        return;
    link->peer.up = up;
    ring->changed = true;
    ring->metrics.peer_suspicions += !up;
    ring_log_news(ring, up ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "node " RING_ID_FORMAT " at %s %s",
                  link->peer.id, link->address, up ? "answers again" : "does not answer");
}

bool heartbeat_on_pong(struct ring *ring, struct link *link, struct reader *in)
{
    if (!link->pinging || !clock_sample(ring, link, in) || !take_status(ring, link, in))
        return false;
    link->pinging = false;
    link->proven_us = link->ping_steady_us;
    note_round_trip(&link->peer, ring->now.steady_us - link->ping_steady_us);
    set_up(ring, link, true);
    if (link->peer.connected)
        clock_adopt(ring, link);
    else
        handshake_review(ring, link);
    if (link->ping_now)
        heartbeat_ping(ring, link);
    if (link->may_pull)
        gossip_review(ring);
    return true;
}

static bool ping_due(const struct ring *ring, const struct link *link)
{
    uint64_t waited_us = ring->awake_us - link->pinged_us;
    if (waited_us < PING_INTERVAL_US)
        return false;
    if (link->in_use || link->peer.out.size || !link->peer.connected ||
        waited_us >= SECOND_US + ring_member_count(ring) * IDLE_PING_SPACING_US)
        return true;
    if (link->hello.router)
        return false;
    if (ring_is_small(ring))
        return true;
    const struct member *member = roster_find(&ring->roster, link->peer.id);
    return member->contact->co_owner || member->state == MEMBER_LEAVING;
}

void heartbeat_tick(struct ring *ring, struct link *link)
{
    if (link->doomed)
        return;
    if (link->greeted && !link->pinging) {
        if (ping_due(ring, link))
            heartbeat_ping(ring, link);
        return;
    }
    uint64_t silence_us = ring->awake_us - link->life_us;
    if (silence_us >= LINK_TIMEOUT_US)
        link_doom(ring, link, "no answer in time");
    else if (silence_us >= PONG_TIMEOUT_US)
        set_up(ring, link, false);
    /* Lazy frames do not wait for a ping that is late. */
    if (link->peer.out.size && ring->awake_us - link->pinged_us >= PING_INTERVAL_US)
        link->speaking = true;
}

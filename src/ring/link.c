/* Links: their making and ending, and the frames on them. */
#include <stdlib.h>

#include "base/check.h"
#include "ring/internal.h"

#define RECEIVE_BATCH 64
#define HELLO_MAX_BYTES (64u << 10)
/* This much traffic, or any progress in a frame so long, may be holding a pong up. */
#define BULK_BYTES (16u << 10)

struct link *link_new(struct ring *ring)
{
    struct link *link = must_calloc(1, sizeof *link);
    link->life_us = ring->awake_us;
    link->started_us = INT64_MAX;
    TAILQ_INSERT_TAIL(&ring->links, link, in_ring);
    return link;
}

void link_free(struct ring *ring, struct link *link)
{
    TAILQ_REMOVE(&ring->links, link, in_ring);
    if (link->circuit)
        relay_free(link->circuit);
    buffer_free(&link->peer.out);
    free(link->address);
    free(link->settings);
    free(link);
}

static size_t chosen_position(const struct ring *ring, uint64_t id)
{
    size_t at = 0;
    for (size_t span = ring->chosen_count; span; span /= 2)
        if (ring->chosen[at + span / 2]->peer.id < id)
            at += span / 2 + 1, span--;
    return at;
}

struct link *link_chosen(const struct ring *ring, uint64_t id)
{
    size_t at = chosen_position(ring, id);
    return at < ring->chosen_count && ring->chosen[at]->peer.id == id ? ring->chosen[at] : NULL;
}

static void retire(struct ring *ring, struct link *link)
{
    if (!link->peer.connected)
        return;
    size_t at = chosen_position(ring, link->peer.id);
    memmove(&ring->chosen[at], &ring->chosen[at + 1], (--ring->chosen_count - at) * sizeof link);
    link->peer.connected = link->peer.up = false;
    relay_retire(ring, link);
    ring->metrics.links_broken++;
    ring->changed = true;
    const struct member *member = roster_find(&ring->roster, link->peer.id);
    if (member_present(member))
        dial_soon(ring, member);
    ring->user.disconnected(ring->user.context, &link->peer);
}

static const char *role(const struct link *link)
{
    return link->hello.router ? "router" : "node";
}

static void log_choice(struct ring *ring, const struct link *link)
{
    if (link->circuit)
        ring_log_news(ring, LOG_LEVEL_WARNING,
                      "cannot reach %s " RING_ID_FORMAT
                      " at %s directly; linked to it through node " RING_ID_FORMAT,
                      role(link), link->peer.id, link->address, relay_via(link));
    else
        ring_log_news(ring, LOG_LEVEL_INFO, "linked to %s " RING_ID_FORMAT " at %s", role(link),
                      link->peer.id, link->address);
}

void link_choose(struct ring *ring, struct link *link)
{
    struct link *old = link_chosen(ring, link->peer.id);
    if (old) {
        link_doom(ring, old, "a newer link replaces it");
        retire(ring, old);
    }
    size_t at = chosen_position(ring, link->peer.id);
    ring->chosen = must_realloc(ring->chosen, (ring->chosen_count + 1) * sizeof link);
    memmove(&ring->chosen[at + 1], &ring->chosen[at], (ring->chosen_count++ - at) * sizeof link);
    ring->chosen[at] = link;
    link->peer.connected = link->peer.up = true;
    ring->ever_linked = ring->changed = true;
    dial_release(ring, link);

    struct member *member = roster_find(&ring->roster, link->peer.id);
    if (member_present(member)) {
        free(member->contact->settings);
        member->contact->settings = must_strdup(link->settings);
        link->peer.near = member->zone == roster_zone_key(text_or_empty(ring->config->zone));
    }
    clock_adopt(ring, link);
    log_choice(ring, link);
    /* Reports count only on a chosen link, so they are exchanged again now. */
    link->report_sent_us = 0;
    heartbeat_ping(ring, link);
    clock_review(ring);
    ring->user.connected(ring->user.context, &link->peer);
}

static void log_close(struct ring *ring, const struct link *link, const char *reason)
{
    if (link->peer.connected)
        ring_log_news(ring, link->hello.router ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING,
                      "lost the link to %s " RING_ID_FORMAT " at %s: %s", role(link), link->peer.id,
                      link->address, reason);
    else if (link->outbound)
        ring_log_news(ring, LOG_LEVEL_WARNING, "cannot link to %s: %s", link->address, reason);
    else
        ring_log_news(ring, LOG_LEVEL_WARNING, "an incoming peer link failed: %s", reason);
}

void link_doom(struct ring *ring, struct link *link, const char *reason)
{
    if (link->doomed)
        return;
    link->doomed = ring->any_doomed = true;
    if (reason)
        log_close(ring, link, reason);
    if (ring->pulling == link)
        ring->pulling = NULL;
    dial_release(ring, link);
}

void ring_disconnect(struct ring *ring, struct peer *peer, const char *reason)
{
    link_doom(ring, CONTAINER_OF(peer, struct link, peer), reason);
}

struct link *ring_link_accepted(struct ring *ring, void *handle)
{
    struct link *link = link_new(ring);
    link->handle = handle;
    ring_link_opened(ring, link);
    return link;
}

void ring_link_opened(struct ring *ring, struct link *link)
{
    link->open = true;
    link->life_us = ring->awake_us;
    handshake_greet(ring, link);
}

void ring_link_closed(struct ring *ring, struct link *link, const char *reason)
{
    /* The other side closes spare links after the hello, which is no news. */
    link_doom(ring, link, link->greeted && !link->peer.connected ? NULL : reason);
    retire(ring, link);
    link_free(ring, link);
    ring_notify(ring);
}

/* ---- Sending ---- */

size_t link_end(struct link *link, size_t start)
{
    peer_end_lazily(&link->peer, start);
    link->speaking = true;
    return link->peer.out.size - start + RING_FRAME_HEADER_BYTES;
}

static void send_all(struct ring *ring, struct link *link)
{
    struct peer *peer = &link->peer;
    link->in_use |= peer->urgent;
    link->speaking = peer->urgent = false;
    if (!peer->out.size)
        return;
    link->sent_bytes += peer->out.size;
    if (link->circuit) {
        peer->backlog_bytes = relay_send(link->circuit, &peer->out);
    } else {
        ring->metrics.peer_bytes_sent += peer->out.size;
        peer->backlog_bytes = ring->host.send(ring->host.context, link->handle, &peer->out);
    }
    if (peer->backlog_bytes > RING_BACKLOG_MAX_BYTES && !link->doomed) {
        ring->metrics.links_overflowed++;
        link_doom(ring, link, "it does not take what is sent to it");
    }
}

static void hang_up_doomed(struct ring *ring)
{
    ring->any_doomed = false;
    for (struct link *link = TAILQ_FIRST(&ring->links), *next; link; link = next) {
        next = TAILQ_NEXT(link, in_ring);
        if (!link->doomed)
            continue;
        if (link->speaking)
            send_all(ring, link);
        retire(ring, link);
        if (link->circuit)
            relay_hang_up(link->circuit);
        else
            ring->host.hang_up(ring->host.context, link->handle);
        link_free(ring, link);
    }
    ring_notify(ring);
}

void link_flush_all(struct ring *ring)
{
    /* The layer above may answer a lost link by writing to others, or by dropping them. */
    do {
        while (ring->any_doomed)
            hang_up_doomed(ring);
        struct link *link;
        TAILQ_FOREACH (link, &ring->links, in_ring)
            if (link->peer.urgent || link->speaking)
                send_all(ring, link);
    } while (ring->any_doomed);
}

void ring_link_drained(struct ring *ring, struct link *link, uint64_t backlog_bytes)
{
    /* The peer is taking what stands before the ping, so it cannot have answered yet. */
    if (backlog_bytes < link->peer.backlog_bytes && link->pinging &&
        link->sent_bytes - link->peer.backlog_bytes + BULK_BYTES < link->ping_end_bytes)
        link->life_us = ring->awake_us;
    link->peer.backlog_bytes = backlog_bytes;
}

/* ---- Receiving ---- */

static bool handle_own_frame(struct ring *ring, struct link *link, struct message *message)
{
    static bool (*const handlers[RING_FIRST_USER_MESSAGE])(struct ring *, struct link *,
                                                           struct reader *) = {
        [FRAME_HELLO] = handshake_on_hello, [FRAME_REFUSE] = refusal_on_refuse,
        [FRAME_ASK] = handshake_on_ask,     [FRAME_CHOOSE] = handshake_on_choose,
        [FRAME_PING] = heartbeat_on_ping,   [FRAME_PONG] = heartbeat_on_pong,
        [FRAME_PULL] = gossip_on_pull,      [FRAME_FACTS] = gossip_on_facts,
        [FRAME_RELAY] = relay_on_relay,     [FRAME_RELAYED] = relay_on_relayed,
        [FRAME_POLL] = poll_on_poll,        [FRAME_OPINION] = poll_on_opinion,
        [FRAME_CLAIM] = poll_on_claim,      [FRAME_VERDICT] = poll_on_verdict,
    };
    return handlers[message->type] && (link->greeted || message->type == FRAME_HELLO) &&
           handlers[message->type](ring, link, &message->body);
}

static bool deliver(struct ring *ring, struct link *link, struct message *messages, size_t count)
{
    if (messages->type < RING_FIRST_USER_MESSAGE)
        return handle_own_frame(ring, link, messages);
    return link->peer.connected &&
           ring->user.receive(ring->user.context, &link->peer, messages, count);
}

/* Takes whole frames: one of the ring's own, or a run of the layer above's. */
static size_t take_frames(struct reader *in, struct message *messages)
{
    size_t count = 0;
    while (count < RECEIVE_BATCH) {
        struct reader rest = *in;
        uint32_t size = reader_u32(&rest);
        uint8_t type = reader_u8(&rest);
        const uint8_t *body = reader_bytes(&rest, size);
        if (rest.failed || size > RING_FRAME_MAX_BYTES || (count && type < RING_FIRST_USER_MESSAGE))
            break;
        messages[count++] = (struct message){reader_of(body, size), type};
        *in = rest;
        if (type < RING_FIRST_USER_MESSAGE)
            break;
    }
    return count;
}

static void note_progress(struct ring *ring, struct link *link, size_t size, struct reader rest)
{
    size_t arrived = size > link->partial_bytes ? size - link->partial_bytes : 0;
    link->partial_bytes = rest.left;
    link->bulk_bytes += arrived;
    ring->metrics.peer_bytes_received += link->circuit ? 0 : arrived;
    uint32_t next_size = reader_u32(&rest);
    if (next_size > (link->greeted ? RING_FRAME_MAX_BYTES : HELLO_MAX_BYTES)) {
        link_doom(ring, link, "it sent a frame that is too large");
    } else if (link->greeted && arrived &&
               (next_size >= BULK_BYTES || link->bulk_bytes >= BULK_BYTES)) {
        link->bulk_bytes = 0;
        link->life_us = ring->awake_us;
    }
}

size_t ring_link_receive(struct ring *ring, struct link *link, const uint8_t *bytes, size_t size)
{
    struct reader in = reader_of(bytes, size);
    struct message messages[RECEIVE_BATCH];
    while (!link->doomed && !ring->stopped) {
        size_t count = take_frames(&in, messages);
        if (!count) {
            note_progress(ring, link, size, in);
            return size - in.left;
        }
        if (!deliver(ring, link, messages, count))
            link_doom(ring, link, "it sent a malformed frame");
        ring_notify(ring);
    }
    return size;
}

/*
 * From an open link to the one link in use for a peer.
 *
 * Both sides say hello and ping. Once it accepts the other, the side with the higher id sends ASK,
 * on every link that it has to it. The side with the lower id alone decides: it keeps a link that
 * answers and closes the new one, or else sends CHOOSE. Choices are numbered, since two may travel
 * on different links and overtake each other.
 */
#include <stdlib.h>

#include "base/check.h"
#include "ring/internal.h"
#include "ring/wire.h"

#define HELLO_MAGIC 0x50524352 /* "RCRP" */
#define PROTOCOL_VERSION 2
#define SETTINGS_MAX_BYTES 4096

enum hello_flag {
    HELLO_ROUTER = 1 << 0,
    HELLO_CANDIDATE = 1 << 1,
    HELLO_SEEKS_MEMBER = 1 << 2,
};

void handshake_greet(struct ring *ring, struct link *link)
{
    const struct ring_config *config = ring->config;
    struct ring_shape nowhere = {.self = ring->shape.self};
    struct buffer *out = &link->peer.out;
    size_t start = peer_begin(&link->peer, FRAME_HELLO);
    buffer_put_u32(out, HELLO_MAGIC);
    buffer_put_u16(out, PROTOCOL_VERSION);
    wire_put_shape(out, ring_is_known(ring) ? &ring->shape : &nowhere);
    buffer_put_u64(out, ring->incarnation);
    buffer_put_u64(out, ring->ballot);
    buffer_put_u8(out, (config->router ? HELLO_ROUTER : 0) |
                           (ring->ballot && !ring->backed ? HELLO_CANDIDATE : 0) |
                           (link->outbound && !link->seed ? HELLO_SEEKS_MEMBER : 0));
    wire_put_text(out, config->advertise ? config->advertise : config->client_address,
                  RING_NAME_MAX_BYTES);
    wire_put_text(out, config->settings, SETTINGS_MAX_BYTES);
    link_end(link, start);
}

void handshake_greet_all(struct ring *ring)
{
    struct link *link;
    TAILQ_FOREACH (link, &ring->links, in_ring)
        if (link->open && !link->doomed)
            handshake_greet(ring, link);
}

/* ---- Review ---- */

/* Both answered a ping that was sent after both had said hello. */
static bool ran_together(const struct link *a, const struct link *b)
{
    uint64_t since_us = a->greeted_us > b->greeted_us ? a->greeted_us : b->greeted_us;
    return a->proven_us > since_us && b->proven_us > since_us;
}

/* This node's own id at the other end: itself, or a copy. Only the side that dialed judges. */
static void review_twin(struct ring *ring, struct link *link)
{
    if (link->hello.incarnation == ring->incarnation) {
        if (link->seed)
            link->seed->self = true;
        link_doom(ring, link, NULL);
    } else if (link->outbound && link->proven_us) {
        if (link->started_us < (int64_t)ring->started_us)
            refusal_stop_as_clone(ring, link);
        else
            refusal_send(ring, link, REFUSAL_CLONE);
    }
}

/*
 * Another incarnation of a linked node is that node restarted, or a clone. If both prove to
 * run at once, the one that started later is refused.
 */
static bool prevails_over_rival(struct ring *ring, struct link *link)
{
    struct link *rival = link_chosen(ring, link->peer.id);
    if (!rival || rival->hello.incarnation == link->hello.incarnation || rival->doomed ||
        !rival->peer.up)
        return true;
    link->trusted = false;
    rival->in_use = true;
    if (!ran_together(link, rival))
        return false;
    refusal_send(ring, link->started_us < rival->started_us ? rival : link, REFUSAL_CLONE);
    return !link->doomed;
}

static void decide(struct ring *ring, struct link *link)
{
    const struct link *old = link_chosen(ring, link->peer.id);
    if (old && old->peer.up && !old->doomed && !relay_supersedes(link, old)) {
        link_doom(ring, link, NULL);
        return;
    }
    size_t start = peer_begin(&link->peer, FRAME_CHOOSE);
    buffer_put_u64(&link->peer.out, ++ring->choices);
    link_end(link, start);
    link_choose(ring, link);
}

void handshake_review(struct ring *ring, struct link *link)
{
    if (!link->greeted || link->doomed || ring->stopped)
        return;
    if (link->peer.id == ring->shape.self) {
        review_twin(ring, link);
        return;
    }
    if (!ring_is_known(ring) || !refusal_admits(ring, link) || link->peer.connected ||
        !prevails_over_rival(ring, link))
        return;
    link->trusted = true;
    if (!ring->joined || !link->proven_us)
        return;
    if (!link->hello.router &&
        (!member_present(roster_find(&ring->roster, link->peer.id)) || gossip_lags(ring, link)))
        return;
    if (ring->shape.self < link->peer.id) {
        if (link->asked)
            decide(ring, link);
    } else if (!link->asked) {
        link->asked = true;
        link_end(link, peer_begin(&link->peer, FRAME_ASK));
    }
}

void handshake_review_all(struct ring *ring)
{
    struct link *link;
    TAILQ_FOREACH (link, &ring->links, in_ring)
        handshake_review(ring, link);
}

/* ---- Frames ---- */

static bool read_hello(struct link *link, struct reader *in)
{
    struct hello hello;
    char address[RING_NAME_MAX_BYTES + 1], settings[SETTINGS_MAX_BYTES + 1];
    wire_shape(in, &hello.shape);
    hello.incarnation = reader_u64(in);
    hello.ballot = reader_u64(in);
    uint8_t flags = reader_u8(in);
    hello.seeks_member = flags & HELLO_SEEKS_MEMBER;
    hello.router = flags & HELLO_ROUTER;
    hello.candidate = flags & HELLO_CANDIDATE;
    wire_text(in, address, RING_NAME_MAX_BYTES);
    wire_text(in, settings, SETTINGS_MAX_BYTES);
    /* Only a node that was in no ring has anything new to say in a second hello. */
    if (in->failed ||
        (link->greeted && (link->hello.shape.ring_id || link->peer.id != hello.shape.self)))
        return false;
    if (!link->address)
        link->address = must_strdup(address);
    if (!link->settings)
        link->settings = must_strdup(settings);
    link->hello = hello;
    link->peer.id = hello.shape.self;
    return link->greeted = true;
}

bool handshake_on_hello(struct ring *ring, struct link *link, struct reader *in)
{
    uint32_t magic = reader_u32(in);
    unsigned version = reader_u16(in);
    if (magic != HELLO_MAGIC || in->failed)
        return false;
    if (version != PROTOCOL_VERSION) {
        ring->metrics.links_refused++;
        ring_log_news(ring, LOG_LEVEL_ERROR,
                      "refused %s: it speaks peer protocol version %u and this node version %d; "
                      "run releases with the same protocol on all nodes",
                      link->address ? link->address : "an incoming link", version,
                      PROTOCOL_VERSION);
        link_doom(ring, link, NULL);
        return true;
    }
    if (!read_hello(link, in))
        return false;
    link->greeted_us = ring->now.steady_us;
    uint64_t ring_id = link->hello.shape.ring_id;
    if (link->dialer)
        link->dialer->stranger = ring_is_known(ring) && ring_id && ring_id != ring->shape.ring_id;
    if (link->seed) {
        link->seed->id = link->peer.id;
        link->seed->answered_us = ring->awake_us;
    }
    heartbeat_ping(ring, link);
    handshake_review(ring, link);
    solitude_on_hello(ring, link);
    founding_review(ring);
    return true;
}

bool handshake_on_ask(struct ring *ring, struct link *link, struct reader *in)
{
    (void)in;
    if (link->asked || link->peer.id <= ring->shape.self)
        return false;
    link->asked = true;
    handshake_review(ring, link);
    return true;
}

bool handshake_on_choose(struct ring *ring, struct link *link, struct reader *in)
{
    uint64_t choice = reader_u64(in);
    if (in->failed || !link->asked || link->peer.connected || link->peer.id >= ring->shape.self)
        return false;
    link->choice = choice;
    const struct link *old = link_chosen(ring, link->peer.id);
    bool overtaken =
        old && old->hello.incarnation == link->hello.incarnation && old->choice > link->choice;
    if (overtaken || !prevails_over_rival(ring, link)) {
        link_doom(ring, link, NULL);
    } else {
        link->trusted = true;
        link_choose(ring, link);
    }
    return true;
}

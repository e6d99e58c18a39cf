#include "ring/membership/handshake.h"

#include "base/check.h"
#include "ring/link/active.h"
#include "ring/link/heartbeat.h"
#include "ring/link/relay.h"

#define REPLACE_AFTER_US (150 * MILLISECOND_US)

void handshake_greet(struct handshake *handshake, struct link *link)
{
    const struct ring_local *local = handshake->local;
    const struct ring_config *config = local->config;
    struct ring_identity nowhere = {.self = local->identity.self};
    struct ring_hello hello = {.identity = local_knows_ring(local) ? local->identity : nowhere,
                               .incarnation = local->incarnation,
                               .ballot = handshake->ballot,
                               .router = config->router,
                               .candidate = handshake->candidate,
                               .seeks_member = link->outbound && !link->seed};
    hello_encode(link_out(link), &hello,
                 config->advertise ? config->advertise : config->client_address, config->settings);
}

void handshake_greet_all(struct handshake *handshake)
{
    struct link *link;
    TAILQ_FOREACH (link, &handshake->links->all, in_links)
        if (link->open && !link->closing)
            handshake_greet(handshake, link);
}

/* ---- Review ---- */

/* Both answered a ping that was sent after both had said hello. */
static bool ran_together(const struct link *a, const struct link *b)
{
    uint64_t since_us = a->greeted_us > b->greeted_us ? a->greeted_us : b->greeted_us;
    return a->answered_ping_us > since_us && b->answered_ping_us > since_us;
}

/* This node's own id at the other end: itself, or a copy. Only the side that dialed judges. */
static void review_own_id(struct handshake *handshake, struct link *link)
{
    const struct ring_local *local = handshake->local;
    if (link->hello.incarnation == local->incarnation) {
        if (link->seed)
            link->seed->self = true;
        link_close(link, NULL);
    } else if (link->outbound && link->answered_ping_us) {
        if (link->started_us < (int64_t)local->started_us)
            refusal_stop_as_clone(handshake->refusals, link);
        else
            refusal_send(handshake->refusals, link, REFUSAL_CLONE);
    }
}

/*
 * Another incarnation of a linked node is that node restarted, or a clone. If both prove to
 * run at once, the one that started later is refused.
 */
static bool passes_clone_check(struct handshake *handshake, struct link *link)
{
    struct link *other = links_find(handshake->links, link->peer.id);
    if (!other || other->hello.incarnation == link->hello.incarnation || other->closing ||
        !other->peer.up)
        return true;
    link->trusted = false;
    other->busy = true;
    if (!ran_together(link, other))
        return false;
    refusal_send(handshake->refusals, link->started_us < other->started_us ? other : link,
                 REFUSAL_CLONE);
    return !link->closing;
}

static void decide(struct handshake *handshake, struct link *link)
{
    const struct link *old = links_find(handshake->links, link->peer.id);
    if (old && old->peer.up && !old->closing && !relay_supersedes(link, old)) {
        link_close(link, NULL);
        return;
    }
    /* A peer that has just woken may answer a new link before it has read the old one's backlog. */
    if (old && !old->peer.up && !old->closing && !link->circuit &&
        old->hello.incarnation == link->hello.incarnation &&
        handshake->local->now.steady_us - link->greeted_us < REPLACE_AFTER_US)
        return;
    link_select_encode(link_out(link), ++handshake->selections);
    link_activate(link);
}

/* A router believes any member's routes, so it first looks for a write-off in any other view. */
bool handshake_awaits_pull(const struct link *link)
{
    const struct ring_local *local = link->links->local;
    return local->config->router && local->joined && link->answered_ping_us &&
           !link->peer.connected && !link->compared && link->digest != local->view.digest;
}

/* This node's record may be an old copy: it uses no link before it has that member's changes. */
static bool view_lags(const struct link *link)
{
    return link->version > local_version(link->links->local) || handshake_awaits_pull(link);
}

void handshake_review(struct handshake *handshake, struct link *link)
{
    const struct ring_local *local = handshake->local;
    if (!link->greeted || link->closing || local->stopped)
        return;
    if (link->peer.id == local->identity.self) {
        review_own_id(handshake, link);
        return;
    }
    if (!local_knows_ring(local) || !refusal_admits(handshake->refusals, link) ||
        link->peer.connected || !passes_clone_check(handshake, link))
        return;
    link->trusted = true;
    if (!local->joined || !link->answered_ping_us)
        return;
    if (!link->hello.router &&
        (!member_present(view_find(&local->view, link->peer.id)) || view_lags(link)))
        return;
    if (local->identity.self < link->peer.id) {
        if (link->offered)
            decide(handshake, link);
    } else if (!link->offered) {
        link->offered = true;
        link_offer_encode(link_out(link));
    }
}

void handshake_review_all(struct handshake *handshake)
{
    struct link *link;
    TAILQ_FOREACH (link, &handshake->links->all, in_links)
        handshake_review(handshake, link);
}

/* ---- Frames ---- */

static bool take_hello(struct link *link, const struct hello_received *received)
{
    /* Only a node that was in no ring has anything new to say in a second hello. */
    if (link->greeted &&
        (link->hello.identity.ring_id || link->peer.id != received->hello.identity.self))
        return false;
    if (!link->address)
        link->address = must_strdup(received->address);
    if (!link->settings)
        link->settings = must_strdup(received->settings);
    link->hello = received->hello;
    link->peer.id = received->hello.identity.self;
    link->greeted = true;
    return true;
}

enum hello_outcome handshake_on_hello(struct handshake *handshake, struct link *link,
                                      struct reader *in)
{
    struct ring_local *local = handshake->local;
    struct hello_received received;
    if (!hello_decode(in, &received))
        return HELLO_MALFORMED;
    if (received.version != PEER_PROTOCOL_VERSION) {
        local->metrics.links_refused++;
        local_log_once(local, LOG_LEVEL_ERROR,
                       "refused %s: it speaks peer protocol version %u and this node version %d; "
                       "run releases with the same protocol on all nodes",
                       link->address ? link->address : "an incoming link", received.version,
                       PEER_PROTOCOL_VERSION);
        link_close(link, NULL);
        return HELLO_OTHER_VERSION;
    }
    if (!take_hello(link, &received))
        return HELLO_MALFORMED;
    link->greeted_us = local->now.steady_us;
    uint64_t ring_id = link->hello.identity.ring_id;
    if (link->dialer)
        link->dialer->foreign =
            local_knows_ring(local) && ring_id && ring_id != local->identity.ring_id;
    if (link->seed) {
        link->seed->id = link->peer.id;
        link->seed->answered_us = local->awake_us;
    }
    heartbeat_ping(link);
    handshake_review(handshake, link);
    return HELLO_TAKEN;
}

bool handshake_on_offer(struct handshake *handshake, struct link *link)
{
    if (link->offered || link->peer.id <= handshake->local->identity.self)
        return false;
    link->offered = true;
    handshake_review(handshake, link);
    return true;
}

bool handshake_on_select(struct handshake *handshake, struct link *link, struct reader *in)
{
    uint64_t selection;
    if (!link_select_decode(in, &selection) || !link->offered || link->peer.connected ||
        link->peer.id >= handshake->local->identity.self)
        return false;
    link->selection = selection;
    const struct link *old = links_find(handshake->links, link->peer.id);
    bool overtaken = old && old->hello.incarnation == link->hello.incarnation &&
                     old->selection > link->selection;
    if (overtaken || !passes_clone_check(handshake, link)) {
        link_close(link, NULL);
    } else {
        link->trusted = true;
        link_activate(link);
    }
    return true;
}

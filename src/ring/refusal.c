/*
 * Who is kept out, and what a node does when it is kept out itself.
 *
 * Members that write a majority off go on as a ring of their own under the old ring's id. If the
 * others were only cut off, there are two histories. They are kept apart: each side refuses the
 * other's links and facts, and no member stops on the word of a minority.
 */
#include <stdio.h>

#include "ring/internal.h"

/* Longer than the longest pause between two dials of an address. */
#define REFUSAL_MEMORY_US (12 * SECOND_US)
/* A node that is rightly refused exits sooner than this, and is no rival. */
#define RIVAL_AFTER_US (3 * SECOND_US)
/* A node that has just started gives its members this long before it believes them written off. */
#define FIRST_LINKS_US SECOND_US

static bool is_recent(const struct ring *ring, uint64_t awake_us)
{
    return awake_us && ring->awake_us - awake_us < REFUSAL_MEMORY_US;
}

static void note_rival(struct ring *ring, const struct link *link, bool of_this_ring)
{
    if (link->hello.router)
        return;
    if (!is_recent(ring, ring->rival_met_us))
        ring->rival_since_us = ring->awake_us;
    ring->rival_met_us = ring->awake_us;
    ring->rival.id = link->peer.id;
    ring->rival.of_this_ring = of_this_ring;
    snprintf(ring->rival.address, sizeof ring->rival.address, "%s", link->address);
}

const struct ring_rival *ring_rival(const struct ring *ring)
{
    bool persists = is_recent(ring, ring->rival_met_us) &&
                    ring->rival_met_us - ring->rival_since_us >= RIVAL_AFTER_US;
    return persists ? &ring->rival : NULL;
}

/* ---- Refusing ---- */

static void turn_away(struct ring *ring, struct link *link, const char *why)
{
    ring->metrics.links_refused++;
    ring_log_news(ring, LOG_LEVEL_WARNING, "refused node " RING_ID_FORMAT " at %s: %s",
                  link->peer.id, link->address, why);
    link_doom(ring, link, NULL);
}

void refusal_send(struct ring *ring, struct link *link, enum refusal refusal)
{
    size_t start = peer_begin(&link->peer, FRAME_REFUSE);
    buffer_put_u8(&link->peer.out, refusal);
    link_end(link, start);
    if (refusal == REFUSAL_REMOVED) {
        note_rival(ring, link, true);
        turn_away(ring, link, "it was removed from the ring");
    } else if (refusal == REFUSAL_CLONE) {
        turn_away(ring, link, "it is a clone of a node that has been running for longer");
    } else if (!link->peer.connected) {
        /* A node that has just left keeps its links, to finish its clients' requests. */
        link_doom(ring, link, NULL);
    }
}

static void refuse_stranger(struct ring *ring, struct link *link)
{
    struct buffer why = {0};
    buffer_printf(&why, "it belongs to another ring, " RING_ID_FORMAT, link->hello.shape.ring_id);
    note_rival(ring, link, false);
    turn_away(ring, link, (const char *)why.bytes);
    buffer_free(&why);
}

bool refusal_admits(struct ring *ring, struct link *link)
{
    const struct member *member = roster_find(&ring->roster, link->peer.id);
    if (!link->hello.shape.ring_id) {
        /* A newcomer learns the ring only over links that it dialed. */
        if (link->outbound)
            link_doom(ring, link, NULL);
    } else if (link->hello.shape.ring_id != ring->shape.ring_id) {
        refuse_stranger(ring, link);
    } else if (member_gone(member)) {
        refusal_send(ring, link, member->state == MEMBER_LEFT ? REFUSAL_LEFT : REFUSAL_REMOVED);
    } else if (link->hello.router && (ring->config->router || member)) {
        link_doom(ring, link, "it is a router");
    } else {
        return true;
    }
    return false;
}

bool refusal_admits_facts(struct ring *ring, struct link *link, struct reader news)
{
    for (uint64_t id; (id = roster_next_write_off(&news));) {
        if (ring_sees_up(ring, id)) {
            note_rival(ring, link, true);
            turn_away(ring, link, "it has written off a node that answers this one");
            return false;
        }
        if (member_present(roster_find(&ring->roster, id)) &&
            ring->awake_us - ring->joined_us < FIRST_LINKS_US)
            return false;
    }
    return true;
}

/* A router has to judge a write-off before it hears of the primaries that follow from it. */
void refusal_review_routers(struct ring *ring, struct reader news)
{
    if (!roster_next_write_off(&news))
        return;
    struct link *link;
    TAILQ_FOREACH (link, &ring->links, in_ring)
        if (link->hello.router)
            link_doom(ring, link, NULL);
}

/* ---- Being refused ---- */

#define LEAVER_PATIENCE_US (30 * SECOND_US)

void refusal_stop_as_clone(struct ring *ring, const struct link *link)
{
    ring_fatal(ring,
               "this node is a clone: %s knows of another running node with the id " RING_ID_FORMAT
               "; to join as a new node, " SET_ASIDE_ADVICE,
               link->address, ring->shape.self);
}

/* Only active members count: a router or another leaver may never pass on what it has heard. */
bool refusal_by_majority(const struct ring *ring)
{
    bool leaver = member_gone(ring_self(ring));
    unsigned count = 0;
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        uint64_t refused_us = member->contact->refused_us;
        count += member->known && member->state == MEMBER_ACTIVE &&
                 (leaver ? refused_us != 0 : is_recent(ring, refused_us));
    }
    /* A leaver hears no more news, so those it waits for may have left since. */
    return count * 2 > ring->roster.active ||
           (leaver && count && ring->awake_us - ring->empty_since_us > LEAVER_PATIENCE_US);
}

/* A leave is this node's own word, and a record that never listed another member is an old copy. */
static bool must_stop(const struct ring *ring, enum refusal refusal)
{
    return refusal == REFUSAL_LEFT || ring->roster.member_count == 1 ||
           (ring->joined && refusal_by_majority(ring));
}

bool refusal_on_refuse(struct ring *ring, struct link *link, struct reader *in)
{
    uint8_t refusal = reader_u8(in);
    /* Strangers and removed nodes never get this far: their links are doomed at the hello. */
    if (!ring_is_known(ring) || !link->hello.shape.ring_id || refusal < REFUSAL_REMOVED ||
        refusal > REFUSAL_CLONE)
        return false;
    if (refusal != REFUSAL_LEFT || !link->peer.connected)
        link_doom(ring, link, NULL);
    if (refusal == REFUSAL_CLONE) {
        refusal_stop_as_clone(ring, link);
        return true;
    }
    const struct member *sender = roster_find(&ring->roster, link->peer.id);
    if (sender && ring->joined)
        sender->contact->refused_us = ring->awake_us;
    if (member_gone(ring_self(ring)) || link->hello.router)
        return true;
    if (must_stop(ring, refusal)) {
        ring_fatal(ring,
                   "node " RING_ID_FORMAT
                   " was removed from the ring, says %s; to join again, " SET_ASIDE_ADVICE,
                   ring->shape.self, link->address);
        return true;
    }
    note_rival(ring, link, true);
    ring_log_news(ring, LOG_LEVEL_ERROR,
                  "node " RING_ID_FORMAT " at %s says that this node was removed from the ring; "
                  "no majority says so, and this node goes on",
                  link->peer.id, link->address);
    return true;
}

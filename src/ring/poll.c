/*
 * No node is taken out on one member's view. That member polls all others that it reaches: does the
 * node answer them, and does any partition need it? An empty node that would take a member's place
 * has no links to poll by, so it sends a claim to a member, which polls for it.
 */
#include "base/check.h"
#include "ring/internal.h"

/* Answers are awaited, and then believed, until a poll is this old. */
#define POLL_LIFE_US SECOND_US

static bool is_voter(const struct ring *ring, const struct link *link)
{
    return link->peer.up && member_present(roster_find(&ring->roster, link->peer.id));
}

/* A full disk has lost nothing, and must not keep the ring from being mended. */
static bool is_sound(uint32_t faults)
{
    return !(faults & ~(uint32_t)FAULT_DISK_FULL);
}

static void start_poll(struct ring *ring, struct poll *poll, uint64_t subject)
{
    *poll = (struct poll){.number = ++ring->polls, .until_us = ring->awake_us + POLL_LIFE_US};
    for (size_t i = 0; i < ring->chosen_count; i++) {
        struct link *link = ring->chosen[i];
        if (!is_voter(ring, link))
            continue;
        size_t start = peer_begin(&link->peer, FRAME_POLL);
        buffer_put_u64(&link->peer.out, subject);
        buffer_put_u64(&link->peer.out, poll->number);
        link_end(link, start);
        poll->awaited++;
    }
}

bool poll_on_poll(struct ring *ring, struct link *link, struct reader *in)
{
    uint64_t subject = reader_u64(in), number = reader_u64(in);
    if (in->failed || !link->peer.connected)
        return false;
    size_t start = peer_begin(&link->peer, FRAME_OPINION);
    buffer_put_u64(&link->peer.out, subject);
    buffer_put_u64(&link->peer.out, number);
    buffer_put_u8(&link->peer.out, ring_sees_up(ring, subject));
    buffer_put_u8(&link->peer.out, ring->user.needs(ring->user.context, subject));
    link_end(link, start);
    return true;
}

bool poll_on_opinion(struct ring *ring, struct link *link, struct reader *in)
{
    const struct member *subject = roster_find(&ring->roster, reader_u64(in));
    uint64_t number = reader_u64(in);
    bool up = reader_u8(in), needed = reader_u8(in);
    if (in->failed || !link->peer.connected)
        return false;
    struct poll *poll = subject ? &subject->contact->poll : NULL;
    if (!poll || poll->number != number || !poll->awaited || !is_voter(ring, link))
        return true;
    poll->awaited--;
    poll->sound += is_sound(ring_faults(ring, link->peer.id));
    poll->seen_up |= up;
    poll->needed |= needed;
    return true;
}

static enum ring_verdict conclude(struct ring *ring, const struct poll *poll, uint64_t subject,
                                  enum poll_purpose purpose)
{
    if (poll->seen_up)
        return RING_NODE_IS_CUT_OFF;
    if (purpose == POLL_TO_WRITE_OFF)
        return RING_ACCEPTED;
    /* A successor speaks for the member whose address or data directory it has. */
    unsigned agreed = poll->sound + is_sound(ring->report.faults) + (purpose == POLL_TO_SUCCEED);
    if (agreed * 2 <= ring_member_count(ring))
        return RING_NO_MAJORITY;
    return poll->needed || ring->user.needs(ring->user.context, subject) ? RING_NODE_IS_NEEDED
                                                                         : RING_ACCEPTED;
}

enum ring_verdict poll_judge(struct ring *ring, uint64_t id, enum poll_purpose purpose)
{
    const struct member *member = roster_find(&ring->roster, id);
    if (!ring->joined || !member_present(ring_self(ring)))
        return RING_NOT_MEMBER;
    if (!member || !member->known)
        return RING_UNKNOWN_NODE;
    if (id == ring->shape.self)
        return RING_NODE_IS_SELF;
    if (member_gone(member))
        return RING_NODE_IS_GONE;
    if (ring_sees_up(ring, id))
        return RING_NODE_IS_UP;
    struct poll *poll = &member->contact->poll;
    if (ring->awake_us >= poll->until_us)
        start_poll(ring, poll, id);
    if (poll->awaited)
        return RING_POLLING;
    enum ring_verdict verdict = conclude(ring, poll, id, purpose);
    if (verdict != RING_ACCEPTED)
        poll->until_us = 0;
    return verdict;
}

/* ---- Claims ---- */

void poll_claim(struct link *link, uint64_t id)
{
    size_t start = peer_begin(&link->peer, FRAME_CLAIM);
    buffer_put_u64(&link->peer.out, id);
    link_end(link, start);
}

bool poll_on_claim(struct ring *ring, struct link *link, struct reader *in)
{
    uint64_t id = reader_u64(in);
    if (in->failed)
        return false;
    enum ring_verdict verdict = poll_judge(ring, id, POLL_TO_SUCCEED);
    size_t start = peer_begin(&link->peer, FRAME_VERDICT);
    buffer_put_u64(&link->peer.out, id);
    buffer_put_u8(&link->peer.out, verdict);
    link_end(link, start);
    return true;
}

bool poll_on_verdict(struct ring *ring, struct link *link, struct reader *in)
{
    uint64_t id = reader_u64(in);
    enum ring_verdict verdict = reader_u8(in);
    if (in->failed || verdict >= RING_VERDICT_COUNT)
        return false;
    if (!ring->shape.ring_id && founding_may_join(ring, link))
        founding_take_verdict(ring, id, verdict);
    return true;
}

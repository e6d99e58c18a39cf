#include "ring/membership/poll.h"

#include "ring/membership/observations.h"

/* Answers are awaited, and then believed, until a poll is this old. */
#define POLL_LIFE_US SECOND_US

static bool is_voter(const struct polls *polls, const struct link *link)
{
    return link->peer.up && member_present(view_find(&polls->local->view, link->peer.id));
}

/* A full disk has lost nothing, and must not keep the ring from being mended. */
static bool is_sound(uint32_t faults)
{
    return !(faults & ~(uint32_t)FAULT_DISK_FULL);
}

static uint64_t sum_of_voters(const struct polls *polls)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < polls->links->active_count; i++)
        if (is_voter(polls, polls->links->active[i]))
            sum += polls->links->active[i]->peer.id;
    return sum;
}

static void start_poll(struct polls *polls, struct member_poll *poll, uint64_t subject)
{
    *poll = (struct member_poll){.number = ++polls->last_number,
                                 .until_us = polls->local->awake_us + POLL_LIFE_US,
                                 .voters = sum_of_voters(polls)};
    for (size_t i = 0; i < polls->links->active_count; i++) {
        struct link *link = polls->links->active[i];
        if (!is_voter(polls, link))
            continue;
        poll_request_encode(link_out(link), (struct poll_request){subject, poll->number});
        poll->awaited++;
    }
}

bool poll_on_request(struct polls *polls, struct link *link, struct reader *in)
{
    const struct ring_local *local = polls->local;
    struct poll_reply reply;
    if (!poll_request_decode(in, &reply.request) || !link->peer.connected)
        return false;
    reply.up = links_see_up(polls->links, reply.request.subject);
    reply.needed = local->user.needs(local->user.context, reply.request.subject);
    poll_reply_encode(link_out(link), reply);
    return true;
}

bool poll_on_reply(struct polls *polls, struct link *link, struct reader *in)
{
    const struct ring_local *local = polls->local;
    struct poll_reply reply;
    if (!poll_reply_decode(in, &reply) || !link->peer.connected)
        return false;
    const struct member *subject = view_find(&local->view, reply.request.subject);
    struct member_poll *poll = subject ? &subject->observed->poll : NULL;
    if (!poll || poll->number != reply.request.number || !poll->awaited || !is_voter(polls, link))
        return true;
    poll->awaited--;
    poll->sound += is_sound(view_find(&local->view, link->peer.id)->link->report.faults);
    poll->seen_up |= reply.up;
    poll->needed |= reply.needed;
    return true;
}

static enum ring_verdict conclude(struct polls *polls, const struct member_poll *poll,
                                  uint64_t subject, enum poll_purpose purpose)
{
    const struct ring_local *local = polls->local;
    if (poll->seen_up)
        return RING_NODE_IS_CUT_OFF;
    if (purpose == POLL_TO_WRITE_OFF)
        return RING_ACCEPTED;
    /* A successor speaks for the member whose address or data directory it has. */
    unsigned agreed = poll->sound + is_sound(local->report.faults) + (purpose == POLL_TO_SUCCEED);
    if (agreed * 2 <= local_member_count(local))
        return RING_NO_MAJORITY;
    return poll->needed || local->user.needs(local->user.context, subject) ? RING_NODE_IS_NEEDED
                                                                           : RING_ACCEPTED;
}

enum ring_verdict poll_judge(struct polls *polls, uint64_t id, enum poll_purpose purpose)
{
    const struct ring_local *local = polls->local;
    const struct member *member = view_find(&local->view, id);
    if (!local->joined || !member_present(local_self(local)))
        return RING_NOT_MEMBER;
    if (!member || !member->known)
        return RING_UNKNOWN_NODE;
    if (id == local->identity.self)
        return RING_NODE_IS_SELF;
    if (member_gone(member))
        return RING_NODE_IS_GONE;
    if (links_see_up(polls->links, id))
        return RING_NODE_IS_UP;
    struct member_poll *poll = &member->observed->poll;
    /* A member that has come up since may have come up empty, and only it would say so. */
    if (local->awake_us >= poll->until_us || poll->voters != sum_of_voters(polls))
        start_poll(polls, poll, id);
    if (poll->awaited)
        return RING_POLLING;
    enum ring_verdict verdict = conclude(polls, poll, id, purpose);
    if (verdict != RING_ACCEPTED)
        poll->until_us = 0;
    return verdict;
}

bool poll_on_replace_request(struct polls *polls, struct link *link, struct reader *in)
{
    struct replace_reply reply;
    if (!replace_request_decode(in, &reply.id))
        return false;
    reply.verdict = poll_judge(polls, reply.id, POLL_TO_SUCCEED);
    replace_reply_encode(link_out(link), reply);
    return true;
}

#include "ring/membership/refusal.h"

#include <stdio.h>

#include "ring/membership/observations.h"

/* Longer than the longest pause between two dials of an address. */
#define REFUSAL_MEMORY_US (12 * SECOND_US)
/* A node that is rightly refused exits sooner than this, and is not reported as a conflict. */
#define CONFLICT_AFTER_US (3 * SECOND_US)
/* A node that has just started gives its members this long before it believes them written off. */
#define FIRST_LINKS_US SECOND_US

static bool is_recent(const struct refusals *refusals, uint64_t awake_us)
{
    return awake_us && refusals->local->awake_us - awake_us < REFUSAL_MEMORY_US;
}

static void note_conflict(struct refusals *refusals, const struct link *link, bool of_this_ring)
{
    const struct ring_local *local = refusals->local;
    if (link->hello.router)
        return;
    if (!is_recent(refusals, refusals->conflict_met_us))
        refusals->conflict_since_us = local->awake_us;
    refusals->conflict_met_us = local->awake_us;
    refusals->conflict.id = link->peer.id;
    refusals->conflict.of_this_ring = of_this_ring;
    snprintf(refusals->conflict.address, sizeof refusals->conflict.address, "%s", link->address);
}

const struct ring_conflict *refusal_conflict(const struct refusals *refusals)
{
    bool persists = is_recent(refusals, refusals->conflict_met_us) &&
                    refusals->conflict_met_us - refusals->conflict_since_us >= CONFLICT_AFTER_US;
    return persists ? &refusals->conflict : NULL;
}

/* ---- Refusing ---- */

static void turn_away(struct refusals *refusals, struct link *link, const char *why)
{
    struct ring_local *local = refusals->local;
    local->metrics.links_refused++;
    local_log_once(local, LOG_LEVEL_WARNING, "refused node " RING_ID_FORMAT " at %s: %s",
                   link->peer.id, link->address, why);
    link_close(link, NULL);
}

void refusal_send(struct refusals *refusals, struct link *link, enum refusal refusal)
{
    refuse_encode(link_out(link), refusal);
    if (refusal == REFUSAL_REMOVED) {
        note_conflict(refusals, link, true);
        turn_away(refusals, link, "it was removed from the ring");
    } else if (refusal == REFUSAL_CLONE) {
        turn_away(refusals, link, "it is a clone of a node that has been running for longer");
    } else if (!link->peer.connected) {
        /* A node that has just left keeps its refusals->links, to finish its clients' requests. */
        link_close(link, NULL);
    }
}

static void refuse_foreign(struct refusals *refusals, struct link *link)
{
    struct buffer why = {0};
    buffer_printf(&why, "it belongs to another ring, " RING_ID_FORMAT,
                  link->hello.identity.ring_id);
    note_conflict(refusals, link, false);
    turn_away(refusals, link, (const char *)why.bytes);
    buffer_free(&why);
}

bool refusal_admits(struct refusals *refusals, struct link *link)
{
    const struct ring_local *local = refusals->local;
    const struct member *member = view_find(&local->view, link->peer.id);
    if (!link->hello.identity.ring_id) {
        /* A newcomer learns the ring only over links that it dialed. */
        if (link->outbound)
            link_close(link, NULL);
    } else if (link->hello.identity.ring_id != local->identity.ring_id) {
        refuse_foreign(refusals, link);
    } else if (member_gone(member)) {
        refusal_send(refusals, link, member->state == MEMBER_LEFT ? REFUSAL_LEFT : REFUSAL_REMOVED);
    } else if (link->hello.router && (local->config->router || member)) {
        link_close(link, "it is a router");
    } else {
        return true;
    }
    return false;
}

bool refusal_admits_updates(struct refusals *refusals, struct link *link, struct reader unseen)
{
    const struct ring_local *local = refusals->local;
    for (uint64_t id; (id = view_next_write_off(&unseen));) {
        if (links_see_up(refusals->links, id)) {
            note_conflict(refusals, link, true);
            turn_away(refusals, link, "it has written off a node that answers this one");
            return false;
        }
        if (member_present(view_find(&local->view, id)) &&
            local->awake_us - local->joined_us < FIRST_LINKS_US)
            return false;
    }
    return true;
}

/* A router has to judge a write-off before it hears of the primaries that follow from it. */
void refusal_review_routers(struct refusals *refusals, struct reader unseen)
{
    bool news = false;
    for (uint64_t id; (id = view_next_write_off(&unseen));) {
        const struct member *member = view_find(&refusals->local->view, id);
        news |= !member || !member->written_off;
    }
    if (!news)
        return;
    struct link *link;
    TAILQ_FOREACH (link, &refusals->links->all, in_links)
        if (link->hello.router)
            link_close(link, NULL);
}

/* ---- Being refused ---- */

void refusal_stop_as_clone(struct refusals *refusals, const struct link *link)
{
    struct ring_local *local = refusals->local;
    local_fatal(local,
                "this node is a clone: %s knows of another running node with the id " RING_ID_FORMAT
                "; to join as a new node, " SET_ASIDE_ADVICE,
                link->address, local->identity.self);
}

/* Only active members count: a router or another leaver may never pass on what it has heard. */
unsigned refusal_count(const struct refusals *refusals)
{
    const struct ring_local *local = refusals->local;
    bool leaver = member_gone(local_self(local));
    unsigned count = 0;
    for (size_t i = 0; i < local->view.member_count; i++) {
        const struct member *member = local->view.members[i];
        uint64_t refused_us = member->observed->refused_us;
        count += member->known && member->state == MEMBER_ACTIVE &&
                 (leaver ? refused_us != 0 : is_recent(refusals, refused_us));
    }
    return count;
}

/* A leave is this node's own word, and a record that never listed another member is an old copy. */
static bool must_stop(const struct refusals *refusals, enum refusal refusal)
{
    const struct ring_local *local = refusals->local;
    return refusal == REFUSAL_LEFT || local->view.member_count == 1 ||
           (local->joined && refusal_count(refusals) * 2 > local->view.active);
}

bool refusal_on_refuse(struct refusals *refusals, struct link *link, struct reader *in)
{
    struct ring_local *local = refusals->local;
    enum refusal refusal;
    /* Foreign and removed nodes never get this far: their links are closed at the hello. */
    if (!local_knows_ring(local) || !link->hello.identity.ring_id || !refuse_decode(in, &refusal))
        return false;
    if (refusal != REFUSAL_LEFT || !link->peer.connected)
        link_close(link, NULL);
    if (refusal == REFUSAL_CLONE) {
        refusal_stop_as_clone(refusals, link);
        return true;
    }
    const struct member *sender = view_find(&local->view, link->peer.id);
    if (sender && local->joined)
        sender->observed->refused_us = local->awake_us;
    if (member_gone(local_self(local)) || link->hello.router)
        return true;
    if (must_stop(refusals, refusal)) {
        local_fatal(local,
                    "node " RING_ID_FORMAT
                    " was removed from the ring, says %s; to join again, " SET_ASIDE_ADVICE,
                    local->identity.self, link->address);
        return true;
    }
    note_conflict(refusals, link, true);
    local_log_once(local, LOG_LEVEL_ERROR,
                   "node " RING_ID_FORMAT " at %s says that this node was removed from the ring; "
                   "no majority says so, and this node goes on",
                   link->peer.id, link->address);
    return true;
}

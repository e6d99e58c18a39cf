/*
 * A node that believes itself alone, because it is empty or its record lists no other member, may
 * have lost its disk or been started from an old copy. Its old peers keep dialing its address, so
 * it listens for them before it serves.
 *
 * And a node whose ring was only ever itself, or a router whose ring is gone, gives way to the ring
 * of its seeds.
 */
#include <stdlib.h>

#include "base/check.h"
#include "ring/internal.h"

/* The longest pause between a member's dials in a small ring, and time for a handshake. */
#define LISTEN_US SECOND_US
#define STRANGER_GRACE_US (2 * SECOND_US)
#define STRANGER_WINDOW_US (30 * SECOND_US)

void solitude_begin(struct ring *ring)
{
    bool alone =
        !ring->restored || (ring_member_count(ring) == 1 && member_present(ring_self(ring)));
    if (alone && ring->config->advertise)
        ring->listen_until_us = ring->awake_us + LISTEN_US;
}

bool solitude_listens(const struct ring *ring)
{
    return ring->awake_us < ring->listen_until_us;
}

void solitude_on_hello(struct ring *ring, const struct link *link)
{
    const struct hello *hello = &link->hello;
    if (ring->joined || hello->router)
        return;
    if (link->trusted) {
        /* Of its own ring: the wait ends when that node's facts are saved. */
        ring->listen_until_us = ring->awake_us + LINK_TIMEOUT_US;
    } else if (hello->seeks_member && !ring->caller.dialer.link) {
        free(ring->caller.address);
        ring->caller.address = must_strdup(link->address);
    }
}

/* ---- Giving way ---- */

static unsigned count_stranger_seeds(const struct ring *ring)
{
    unsigned count = 0;
    for (size_t i = 0; i < ring->seed_count; i++)
        count += ring->seeds[i].dialer.stranger;
    return count;
}

static unsigned count_other_seeds(const struct ring *ring)
{
    unsigned count = 0;
    for (size_t i = 0; i < ring->seed_count; i++)
        count += !ring->seeds[i].self;
    return count;
}

/* One that has had a peer address may be a founder whose seeds have yet to join it. */
static bool was_told_to_join(const struct ring *ring)
{
    return ring->roster.member_count == 1 && ring->config->advertise &&
           (*ring_self(ring)->card.address ? count_stranger_seeds(ring) : count_other_seeds(ring));
}

static void give_way(struct ring *ring)
{
    if (!founding_check_options(ring))
        return;
    if (!ring->host.discard || !ring->host.discard(ring->host.context, &ring->shape)) {
        ring_fatal(ring,
                   "this node holds items in a ring of its own, and cannot take them into the ring "
                   "that --join names. To keep them, start it without --join and --expect, and let "
                   "the other nodes join it; or save them with `ringctl backup`, to restore them "
                   "later. To join without them, " SET_ASIDE_ADVICE);
        return;
    }
    ring_log(ring, LOG_LEVEL_INFO,
             "gave up ring " RING_ID_FORMAT ", which had no items and no other member, to join one",
             ring->shape.ring_id);
    ring_start_over(ring);
}

void solitude_resume(struct ring *ring)
{
    if (solitude_listens(ring) || ring->unsaved.size || ring->saving.size)
        return;
    if (was_told_to_join(ring))
        give_way(ring);
    else
        membership_apply(ring);
}

/* Only just after its start, and only if it cannot find its own ring, does a member stop. */
static void check_seeds(struct ring *ring)
{
    unsigned strangers = count_stranger_seeds(ring);
    if (ring->ever_linked || ring->awake_us > STRANGER_WINDOW_US ||
        ring->awake_us < STRANGER_GRACE_US || !strangers || strangers < count_other_seeds(ring))
        return;
    const struct seed *seed = ring->seeds;
    while (!seed->dialer.stranger)
        seed++;
    ring_fatal(ring,
               "the data directory belongs to ring " RING_ID_FORMAT ", but the seed %s to "
               "another ring; correct --join or, to join that ring, " SET_ASIDE_ADVICE,
               ring->shape.ring_id, seed->address);
}

static bool was_rebuilt(const struct ring *ring)
{
    unsigned strangers = 0;
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        strangers += member_present(member) && member->contact->dialer.stranger;
    }
    return strangers * 2 > ring_member_count(ring) ||
           count_stranger_seeds(ring) * 2 > count_other_seeds(ring);
}

void solitude_tick(struct ring *ring)
{
    if (!ring->joined)
        return;
    if (ring->chosen_count)
        ring->accompanied_us = ring->awake_us;
    if (ring->restored)
        check_seeds(ring);
    ring->superseded = ring->config->router &&
                       ring->awake_us - ring->accompanied_us >= STRANGER_GRACE_US &&
                       was_rebuilt(ring);
}

bool ring_superseded(const struct ring *ring)
{
    return ring->superseded && !ring->chosen_count;
}

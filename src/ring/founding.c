/*
 * How a node with no record comes to be in a ring: it joins that of any seed, or founds one.
 *
 * With --expect K the empty seeds elect one founder. The lowest id among those that a seed can see
 * stands as candidate under a random ballot, and the others back it by repeating the ballot in
 * their hellos. K seeds with one ballot found the ring. A backer stays bound, linked or not, until
 * that seed's address answers without the ballot, so two candidates never count the same backer.
 *
 * A backer that restarts or loses its disk forgets its vote. So nobody votes unless K is all of the
 * seeds, or so many that any two groups of K have two seeds in common.
 *
 * A node that would found a ring, but was dialed by a member looking for another (solitude.c),
 * joins that member's ring instead. A node at a member's address, or in its data directory, is that
 * member come back empty. It stays outside until it may take that member's place (poll.c).
 */
#include "base/random.h"
#include "ring/internal.h"
#include "ring/record.h"
#include "ring/wire.h"

#define WAITING_NOTICE_US (3 * SECOND_US)
#define CLAIM_INTERVAL_US (100 * MILLISECOND_US)

static void adopt_predecessor(struct ring *ring)
{
    struct roster roster = {0};
    struct ring_shape shape = {0};
    const char *problem = record_decode(ring->config->predecessor, &shape, &roster);
    if (problem && !ring->seed_count)
        ring_fatal(ring, "the ring record of the data set aside %s; name the ring with --join",
                   problem);
    size_t given = ring->seed_count;
    for (size_t i = 0; !problem && i < roster.member_count; i++) {
        const struct member *member = roster.members[i];
        if (member_present(member) && member->id != shape.self && *member->card.address) {
            dial_add_seed(ring, member->card.address);
            ring->predecessor = shape;
        }
    }
    for (size_t i = given; i < ring->seed_count; i++)
        ring->seeds[i].inherited = true;
    roster_free(&roster);
}

static struct ring_shape new_shape(const struct ring *ring, uint64_t ring_id)
{
    return (struct ring_shape){ring_id, ring->shape.self, ring->shape.self,
                               ring->config->partitions, ring->config->replicas};
}

bool founding_prepare(struct ring *ring)
{
    if (ring->config->predecessor.left && !ring->config->router)
        adopt_predecessor(ring);
    return founding_check_options(ring);
}

bool founding_check_options(struct ring *ring)
{
    const struct ring_config *config = ring->config;
    struct ring_shape shape = new_shape(ring, 0);
    if (config->router && !ring->seed_count)
        ring_fatal(ring, "a router needs --join");
    else if (!config->router && ring->seed_count && !config->advertise)
        ring_fatal(ring, "a node needs --peer-listen to join a ring");
    else if (config->expect > 1 && config->expect > ring->seed_count)
        ring_fatal(ring, "--expect %u needs that many addresses in --join, one for each node",
                   config->expect);
    else if (!config->router && !wire_shape_possible(&shape))
        ring_fatal(ring, "a ring has 1 to %d replicas and 1 to %d partitions", REPLICAS_MAX,
                   PARTITIONS_MAX);
    return !ring->stopped;
}

static void found(struct ring *ring)
{
    uint64_t ring_id = 0;
    while (!ring_id)
        ring_id = random_next(&ring->random);
    ring->shape = new_shape(ring, ring_id);
    membership_propose(ring, CHANGE_JOIN, ring->shape.self, 0);
    membership_propose_card(ring);
}

/* What a seed now says, if it is another node that keeps data. */
static const struct hello *seed_hello(const struct ring *ring, const struct seed *seed)
{
    const struct link *link = seed->dialer.link;
    if (!link || !link->greeted || link->hello.router || link->peer.id == ring->shape.self)
        return NULL;
    return &link->hello;
}

/* The distinct seeds that answer, this node aside; with a ballot, those that give it. */
static unsigned count_seeds(const struct ring *ring, uint64_t ballot)
{
    unsigned count = 0;
    for (size_t i = 0; i < ring->seed_count; i++) {
        const struct hello *hello = seed_hello(ring, &ring->seeds[i]);
        bool counts = hello && (!ballot || hello->ballot == ballot);
        for (size_t j = 0; counts && j < i; j++)
            counts = !seed_hello(ring, &ring->seeds[j]) || ring->seeds[j].id != hello->shape.self;
        count += counts;
    }
    return count;
}

static unsigned least_safe_expect(const struct ring *ring)
{
    return ring->seed_count == 1 ? 1 : (unsigned)(ring->seed_count + 3) / 2;
}

/* A name for several nodes can lead each of them to itself, and alone none would notice. */
static bool sole_seed_is_alias(const struct ring *ring)
{
    return ring->seed_count == 1 && ring->seeds->self &&
           strcmp(ring->seeds->address, text_or_empty(ring->config->advertise)) != 0;
}

static bool may_vote(const struct ring *ring)
{
    bool is_seed = false;
    for (size_t i = 0; i < ring->seed_count; i++) {
        const struct hello *hello = seed_hello(ring, &ring->seeds[i]);
        if (hello && hello->shape.ring_id)
            return false;
        is_seed |= ring->seeds[i].self;
    }
    return is_seed && ring->config->expect >= least_safe_expect(ring) &&
           !sole_seed_is_alias(ring) && !ring->config->router && !ring->predecessor.ring_id;
}

static void vote(struct ring *ring)
{
    if (ring->backed) {
        const struct hello *hello = seed_hello(ring, ring->backed);
        if (!hello || (hello->candidate && hello->ballot == ring->ballot))
            return;
        ring->backed = NULL;
        ring->ballot = 0;
    }
    struct seed *lowest = NULL;
    for (struct seed *seed = ring->seeds; seed < ring->seeds + ring->seed_count; seed++)
        if (seed_hello(ring, seed) && seed->id < (lowest ? lowest->id : ring->shape.self))
            lowest = seed;
    if (!lowest) {
        if (!ring->ballot && count_seeds(ring, 0) + 1 >= ring->config->expect)
            ring->ballot = random_next(&ring->random) | 1;
    } else if (seed_hello(ring, lowest)->candidate) {
        ring->backed = lowest;
        ring->ballot = seed_hello(ring, lowest)->ballot;
    } else {
        ring->ballot = 0;
    }
}

const char *ring_obstacle(const struct ring *ring)
{
    return ring->obstacle.size && !ring->joined ? (const char *)ring->obstacle.bytes : "";
}

static void explain_wait(struct ring *ring)
{
    unsigned expect = ring->config->expect;
    struct buffer *why = &ring->obstacle;
    enum log_level level = LOG_LEVEL_ERROR;
    why->size = 0;
    if (ring->caller.address) {
        buffer_printf(why,
                      "it will found none, since %s is of a ring that has a member at this address",
                      ring->caller.address);
    } else if (ring->predecessor.ring_id) {
        buffer_printf(why,
                      "it waits for a member of ring " RING_ID_FORMAT
                      ", which it was in before set-aside; to found a new ring instead, delete the "
                      "file `predecessor` in the data directory",
                      ring->predecessor.ring_id);
    } else if (expect && expect < least_safe_expect(ring)) {
        buffer_printf(
            why,
            "it will found none: --expect %u of %zu seeds could found two rings; to found "
            "one, give at least --expect %u",
            expect, ring->seed_count, least_safe_expect(ring));
    } else if (expect && sole_seed_is_alias(ring)) {
        buffer_printf(
            why,
            "it will found none: %s may name other nodes too; with --expect 1, --join must "
            "give the founder's --advertise address, %s",
            ring->seeds->address, ring->config->advertise);
    } else {
        level = LOG_LEVEL_WARNING;
        buffer_printf(why, "%u other seeds answer and none offers one; %s", count_seeds(ring, 0),
                      expect
                          ? "one is founded when as many seeds as --expect says answer, all empty"
                          : "to found one, start a node without --join, or all with --expect");
    }
    ring_log_news(ring, level, "not in a ring yet: %s", ring_obstacle(ring));
}

static void hold_election(struct ring *ring)
{
    uint64_t old_ballot = ring->ballot;
    vote(ring);
    if (ring->ballot != old_ballot)
        handshake_greet_all(ring);
    if (ring->ballot && !ring->backed &&
        count_seeds(ring, ring->ballot) + 1 >= ring->config->expect)
        found(ring);
}

void founding_review(struct ring *ring)
{
    if (ring->shape.ring_id || ring->stopped)
        return;
    if (!ring->seed_count || may_vote(ring)) {
        if (ring->caller.address) {
            if (count_seeds(ring, 0) + 1 >= ring->config->expect)
                dial_seed(ring, &ring->caller, true);
        } else if (!solitude_listens(ring)) {
            (ring->seed_count ? hold_election : found)(ring);
        }
    }
    if (!ring->shape.ring_id && !ring->claimed && ring->awake_us >= WAITING_NOTICE_US)
        explain_wait(ring);
}

/* After set-aside, a node looks for its old ring first, and joins another only through --join. */
bool founding_may_join(const struct ring *ring, const struct link *link)
{
    uint64_t ring_id = link->hello.shape.ring_id, old_id = ring->predecessor.ring_id;
    if (!link->seed || !ring_id)
        return false;
    if (!old_id || old_id == ring_id)
        return true;
    return !link->seed->inherited && !ring->claimed && ring->awake_us >= WAITING_NOTICE_US;
}

/* The member that this node is, come back empty; 0 if there is none. */
static uint64_t former_self(const struct ring *ring)
{
    if (member_present(roster_find(&ring->roster, ring->predecessor.self)))
        return ring->predecessor.self;
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        if (member_present(member) && !strcmp(member->card.address, ring->config->advertise))
            return member->id;
    }
    return 0;
}

void founding_take_verdict(struct ring *ring, uint64_t id, enum ring_verdict verdict)
{
    if (verdict == RING_ACCEPTED) {
        ring->granted = id;
        ring->claim_due_us = 0;
    } else if (verdict != RING_POLLING && verdict != RING_NODE_IS_GONE) {
        bool answers = verdict == RING_NODE_IS_UP || verdict == RING_NODE_IS_CUT_OFF ||
                       verdict == RING_NODE_IS_SELF;
        ring->obstacle.size = 0;
        buffer_printf(&ring->obstacle,
                      "it is empty, and waits to take the place of node " RING_ID_FORMAT ": %s", id,
                      answers ? "that node still answers; if this lasts, the two have one "
                                "--advertise address or copies of one data directory"
                              : ring_verdict_text(verdict));
        ring_log_news(ring, LOG_LEVEL_WARNING, "not in a ring yet: %s", ring_obstacle(ring));
    }
}

bool founding_join(struct ring *ring, struct link *link, struct reader facts)
{
    /* Nothing reads the roster before the node has joined, which it does once this is saved. */
    bool sound = roster_merge(&ring->roster, facts);
    if (sound)
        roster_replay(&ring->roster, &link->hello.shape);
    if (!sound || !ring->roster.active) {
        roster_free(&ring->roster);
        return false;
    }
    uint64_t self = ring->shape.self, old = ring->config->router ? 0 : former_self(ring);
    if (old && old != ring->granted) {
        /* The facts are pulled anew for each claim, since that member may move or be removed. */
        roster_free(&ring->roster);
        ring->claimed = old;
        ring->claim_due_us = ring->awake_us + CLAIM_INTERVAL_US;
        poll_claim(link, old);
        return true;
    }
    ring->shape = link->hello.shape;
    ring->shape.self = self;
    if (ring->config->router) {
        membership_apply(ring);
    } else if (ring->roster.active >= RING_MEMBERS_MAX && !old) {
        ring_fatal(ring, "the ring has %d members and takes no more", RING_MEMBERS_MAX);
    } else {
        membership_propose(ring, old ? CHANGE_REPLACE : CHANGE_JOIN, self, old);
        membership_propose_card(ring);
    }
    return true;
}

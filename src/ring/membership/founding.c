#include "ring/membership/founding.h"

#include "base/random.h"
#include "ring/link/dial.h"
#include "ring/view/record.h"
#include "ring/wire/fields.h"

#define WAITING_NOTICE_US (3 * SECOND_US)
#define ASK_INTERVAL_US (100 * MILLISECOND_US)

static void adopt_predecessor(struct founding *founding)
{
    struct links *links = founding->links;
    struct ring_local *local = founding->local;
    struct ring_view view = {0};
    struct ring_identity identity = {0};
    const char *problem = record_decode(local->config->predecessor, &identity, &view);
    if (problem && !links->seed_count)
        local_fatal(local, "the ring record of the data set aside %s; name the ring with --join",
                    problem);
    size_t given = links->seed_count;
    for (size_t i = 0; !problem && i < view.member_count; i++) {
        const struct member *member = view.members[i];
        if (member_present(member) && member->id != identity.self && *member->info.address) {
            dial_add_seed(links, member->info.address);
            founding->predecessor = identity;
        }
    }
    for (size_t i = given; i < links->seed_count; i++)
        links->seeds[i].inherited = true;
    view_free(&view);
}

static struct ring_identity new_identity(const struct founding *founding, uint64_t ring_id)
{
    const struct ring_local *local = founding->local;
    return (struct ring_identity){ring_id, local->identity.self, local->identity.self,
                                  local->config->partitions, local->config->replicas};
}

bool founding_prepare(struct founding *founding)
{
    const struct ring_local *local = founding->local;
    if (local->config->predecessor.left && !local->config->router)
        adopt_predecessor(founding);
    return founding_check_options(founding);
}

bool founding_check_options(struct founding *founding)
{
    struct links *links = founding->links;
    struct ring_local *local = founding->local;
    const struct ring_config *config = local->config;
    struct ring_identity identity = new_identity(founding, 0);
    if (config->router && !links->seed_count)
        local_fatal(local, "a router needs --join");
    else if (!config->router && links->seed_count && !config->advertise)
        local_fatal(local, "a node needs --peer-listen to join a ring");
    else if (config->expect > 1 && config->expect > links->seed_count)
        local_fatal(local, "--expect %u needs that many addresses in --join, one for each node",
                    config->expect);
    else if (!config->router && !wire_identity_possible(&identity))
        local_fatal(local, "a ring has 1 to %d replicas and 1 to %d partitions", REPLICAS_MAX,
                    PARTITIONS_MAX);
    return !local->stopped;
}

void founding_free(struct founding *founding)
{
    buffer_free(&founding->obstacle);
}

static void found(struct founding *founding)
{
    struct ring_local *local = founding->local;
    uint64_t ring_id = 0;
    while (!ring_id)
        ring_id = random_next(&local->random);
    local->identity = new_identity(founding, ring_id);
    updates_propose(founding->membership->queue, CHANGE_JOIN, local->identity.self, 0);
    updates_propose_info(founding->membership->queue);
}

/* What a seed now says, if it is another node that keeps data. */
static const struct ring_hello *seed_hello(const struct founding *founding, const struct seed *seed)
{
    const struct link *link = seed->dialer.link;
    if (!link || !link->greeted || link->hello.router ||
        link->peer.id == founding->local->identity.self)
        return NULL;
    return &link->hello;
}

/* The distinct seeds that answer, this node aside; with a ballot, those that give it. */
static unsigned count_seeds(const struct founding *founding, uint64_t ballot)
{
    struct links *links = founding->links;
    unsigned count = 0;
    for (size_t i = 0; i < links->seed_count; i++) {
        const struct ring_hello *hello = seed_hello(founding, &links->seeds[i]);
        bool counts = hello && (!ballot || hello->ballot == ballot);
        for (size_t j = 0; counts && j < i; j++)
            counts = !seed_hello(founding, &links->seeds[j]) ||
                     links->seeds[j].id != hello->identity.self;
        count += counts;
    }
    return count;
}

static unsigned least_safe_expect(const struct founding *founding)
{
    return founding->links->seed_count == 1 ? 1 : (unsigned)(founding->links->seed_count + 3) / 2;
}

/* A name for several nodes can lead each of them to itself, and alone none would notice. */
static bool sole_seed_is_alias(const struct founding *founding)
{
    struct links *links = founding->links;
    return links->seed_count == 1 && links->seeds->self &&
           strcmp(links->seeds->address, text_or_empty(founding->local->config->advertise)) != 0;
}

static bool may_vote(const struct founding *founding)
{
    struct links *links = founding->links;
    const struct ring_local *local = founding->local;
    bool is_seed = false;
    for (size_t i = 0; i < links->seed_count; i++) {
        const struct ring_hello *hello = seed_hello(founding, &links->seeds[i]);
        if (hello && hello->identity.ring_id)
            return false;
        is_seed |= links->seeds[i].self;
    }
    return is_seed && local->config->expect >= least_safe_expect(founding) &&
           !sole_seed_is_alias(founding) && !local->config->router &&
           !founding->predecessor.ring_id;
}

static void vote(struct founding *founding)
{
    struct links *links = founding->links;
    struct ring_local *local = founding->local;
    if (founding->backed) {
        const struct ring_hello *hello = seed_hello(founding, founding->backed);
        if (!hello || (hello->candidate && hello->ballot == founding->ballot))
            return;
        founding->backed = NULL;
        founding->ballot = 0;
    }
    struct seed *lowest = NULL;
    for (struct seed *seed = links->seeds; seed < links->seeds + links->seed_count; seed++)
        if (seed_hello(founding, seed) && seed->id < (lowest ? lowest->id : local->identity.self))
            lowest = seed;
    if (!lowest) {
        if (!founding->ballot && count_seeds(founding, 0) + 1 >= local->config->expect)
            founding->ballot = random_next(&local->random) | 1;
    } else if (seed_hello(founding, lowest)->candidate) {
        founding->backed = lowest;
        founding->ballot = seed_hello(founding, lowest)->ballot;
    } else {
        founding->ballot = 0;
    }
}

const char *founding_obstacle(const struct founding *founding)
{
    return founding->obstacle.size && !founding->local->joined
               ? (const char *)founding->obstacle.bytes
               : "";
}

static void explain_wait(struct founding *founding)
{
    struct ring_local *local = founding->local;
    unsigned expect = local->config->expect;
    struct buffer *why = &founding->obstacle;
    enum log_level level = LOG_LEVEL_ERROR;
    why->size = 0;
    if (founding->old_peers->caller.address) {
        buffer_printf(why,
                      "it will found none, since %s is of a ring that has a member at this address",
                      founding->old_peers->caller.address);
    } else if (founding->predecessor.ring_id) {
        buffer_printf(why,
                      "it waits for a member of ring " RING_ID_FORMAT
                      ", which it was in before set-aside; to found a new ring instead, delete the "
                      "file `predecessor` in the data directory",
                      founding->predecessor.ring_id);
    } else if (expect && expect < least_safe_expect(founding)) {
        buffer_printf(
            why,
            "it will found none: --expect %u of %zu seeds could found two rings; to found "
            "one, give at least --expect %u",
            expect, founding->links->seed_count, least_safe_expect(founding));
    } else if (expect && sole_seed_is_alias(founding)) {
        buffer_printf(
            why,
            "it will found none: %s may name other nodes too; with --expect 1, --join must "
            "give the founder's --advertise address, %s",
            founding->links->seeds->address, local->config->advertise);
    } else {
        level = LOG_LEVEL_WARNING;
        buffer_printf(
            why, "%u other seeds answer and none offers one; %s", count_seeds(founding, 0),
            expect ? "one is founded when as many seeds as --expect says answer, all empty"
                   : "to found one, start a node without --join, or all with --expect");
    }
    local_log_once(local, level, "not in a ring yet: %s", founding_obstacle(founding));
}

static void hold_election(struct founding *founding)
{
    struct handshake *handshake = founding->membership->handshake;
    vote(founding);
    handshake->candidate = founding->ballot && !founding->backed;
    if (handshake->ballot != founding->ballot) {
        handshake->ballot = founding->ballot;
        handshake_greet_all(handshake);
    }
    if (handshake->candidate &&
        count_seeds(founding, founding->ballot) + 1 >= founding->local->config->expect)
        found(founding);
}

void founding_review(struct founding *founding)
{
    struct links *links = founding->links;
    const struct ring_local *local = founding->local;
    if (local->identity.ring_id || local->stopped)
        return;
    if (!links->seed_count || may_vote(founding)) {
        if (founding->old_peers->caller.address) {
            if (count_seeds(founding, 0) + 1 >= local->config->expect)
                dial_seed(links, &founding->old_peers->caller, true);
        } else if (!old_peers_awaited(founding->old_peers)) {
            (links->seed_count ? hold_election : found)(founding);
        }
    }
    if (!local->identity.ring_id && !founding->replacing && local->awake_us >= WAITING_NOTICE_US)
        explain_wait(founding);
}

/* After set-aside, a node looks for its old ring first, and joins another only through --join. */
static bool may_join(const struct founding *founding, const struct link *link)
{
    uint64_t ring_id = link->hello.identity.ring_id, old_id = founding->predecessor.ring_id;
    if (!link->seed || !ring_id)
        return false;
    if (!old_id || old_id == ring_id)
        return true;
    return !link->seed->inherited && !founding->replacing &&
           founding->local->awake_us >= WAITING_NOTICE_US;
}

bool founding_may_pull(const struct founding *founding, const struct link *link)
{
    const struct ring_local *local = founding->local;
    return !local->identity.ring_id && local->awake_us >= founding->ask_due_us &&
           may_join(founding, link);
}

/* The member that this node is, come back empty; 0 if there is none. */
static uint64_t former_self(const struct founding *founding)
{
    struct ring_local *local = founding->local;
    if (member_present(view_find(&local->view, founding->predecessor.self)))
        return founding->predecessor.self;
    for (size_t i = 0; i < local->view.member_count; i++) {
        const struct member *member = local->view.members[i];
        if (member_present(member) && !strcmp(member->info.address, local->config->advertise))
            return member->id;
    }
    return 0;
}

static void take_verdict(struct founding *founding, uint64_t id, enum ring_verdict verdict)
{
    if (verdict == RING_ACCEPTED) {
        founding->may_replace = id;
        founding->ask_due_us = 0;
    } else if (verdict != RING_POLLING && verdict != RING_NODE_IS_GONE) {
        bool answers = verdict == RING_NODE_IS_UP || verdict == RING_NODE_IS_CUT_OFF ||
                       verdict == RING_NODE_IS_SELF;
        founding->obstacle.size = 0;
        buffer_printf(&founding->obstacle,
                      "it is empty, and waits to take the place of node " RING_ID_FORMAT ": %s", id,
                      answers ? "that node still answers; if this lasts, the two have one "
                                "--advertise address or copies of one data directory"
                              : ring_verdict_text(verdict));
        local_log_once(founding->local, LOG_LEVEL_WARNING, "not in a ring yet: %s",
                       founding_obstacle(founding));
    }
}

bool founding_on_replace_reply(struct founding *founding, struct link *link, struct reader *in)
{
    struct replace_reply reply;
    if (!replace_reply_decode(in, &reply))
        return false;
    if (!founding->local->identity.ring_id && may_join(founding, link))
        take_verdict(founding, reply.id, reply.verdict);
    return true;
}

bool founding_join(struct founding *founding, struct link *link, struct reader updates)
{
    struct ring_local *local = founding->local;
    /* Nothing reads the view before the node has joined, which it does once this is saved. */
    bool sound = view_merge(&local->view, updates);
    if (sound)
        view_replay(&local->view, &link->hello.identity);
    if (!sound || !local->view.active) {
        view_free(&local->view);
        return false;
    }
    uint64_t self = local->identity.self, old = local->config->router ? 0 : former_self(founding);
    if (old && old != founding->may_replace) {
        /* Pulled anew for each request, since that member may move or be removed. */
        view_free(&local->view);
        founding->replacing = old;
        founding->ask_due_us = local->awake_us + ASK_INTERVAL_US;
        replace_request_encode(link_out(link), old);
        return true;
    }
    local->identity = link->hello.identity;
    local->identity.self = self;
    if (local->config->router) {
        membership_apply(founding->membership);
    } else if (local->view.active >= RING_MEMBERS_MAX && !old) {
        local_fatal(local, "the ring has %d members and takes no more", RING_MEMBERS_MAX);
    } else {
        updates_propose(founding->membership->queue, old ? CHANGE_REPLACE : CHANGE_JOIN, self, old);
        updates_propose_info(founding->membership->queue);
    }
    return true;
}

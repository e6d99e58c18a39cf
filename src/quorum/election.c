#include "quorum/election.h"

#include <stdlib.h>

#include "base/random.h"
#include "quorum/intent.h"
#include "quorum/replica.h"
#include "quorum/rollback.h"
#include "quorum/route.h"

#define RANK_DELAY_US (120 * MILLISECOND_US) /* each better candidate gets this head start */
#define RETRY_US (20 * MILLISECOND_US)
#define RETRY_MAX_US (400 * MILLISECOND_US)
#define POLL_TIMEOUT_US (500 * MILLISECOND_US)
#define PROMISE_TIMEOUT_US (3 * SECOND_US) /* it takes a sync */

#define ABSTAIN_US (300 * MILLISECOND_US)

/* How long a node with the only replica waits for the other members, and one that is no voter. */
#define ALONE_AFTER_US (2 * SECOND_US)
#define CANVASS_AFTER_US SECOND_US

enum ballot_kind {
    BALLOT_CANVASS, /* asks every member for its state, as this node's may be out of date */
    BALLOT_POLL,
    BALLOT_BINDING,
};

struct campaign {
    uint32_t epoch, round;
    bool canvass, binding;
    bool orphaned; /* every voter is written off, so every member is asked */
    uint64_t deadline_us;
    unsigned awaited, answered;
    struct state state; /* the latest that an answer showed */
    bool learned;       /* that is later than the one that it asked under */
    uint32_t highest_promise;
    uint64_t commit_at_us;
    struct buffer intents; /* the electors' latest list */
    uint64_t intents_stamp;
    uint32_t intents_version;
    unsigned count;
    struct ballot {
        struct contact *voter;
        uint32_t session;
        bool filled;
    } granted[STATE_SLOTS];
};

void election_abandon(struct partition *partition)
{
    if (partition->campaign)
        buffer_free(&partition->campaign->intents);
    free(partition->campaign);
    partition->campaign = NULL;
}

static unsigned written_off(const struct node *node, const struct state *state)
{
    unsigned mask = 0;
    FOR_EACH_BIT (slot, state_listed(state))
        mask |= (unsigned)ring_written_off(node->ring, state->ids[slot]) << slot;
    return mask;
}

/* The voters that still count. An empty set agrees to anything. */
static struct voters remaining_voters(const struct node *node, const struct state *state)
{
    struct voters voters = state_voters(state);
    unsigned gone = written_off(node, state);
    return (struct voters){voters.first & ~gone, voters.second & ~gone};
}

/*
 * The removed nodes of a set, if they are exactly half of it. The other half can make no majority,
 * yet it has a part in every one, and so has every acknowledged write.
 */
static unsigned removed_half(const struct node *node, const struct state *state, unsigned set)
{
    unsigned removed = 0;
    FOR_EACH_BIT (slot, set)
        removed |= (unsigned)ring_removed(node->ring, state->ids[slot]) << slot;
    return mask_count(removed) * 2 == mask_count(set) ? removed : 0;
}

static bool set_elects(const struct node *node, const struct state *state, unsigned set,
                       unsigned granted, unsigned filled)
{
    return mask_majority(set, granted & filled) || !(set & ~written_off(node, state) & ~granted) ||
           !(set & ~removed_half(node, state, set) & ~(granted & filled));
}

static bool elects(const struct node *node, const struct state *state, unsigned granted,
                   unsigned filled)
{
    struct voters voters = state_voters(state);
    return set_elects(node, state, voters.first, granted, filled) &&
           set_elects(node, state, voters.second, granted, filled);
}

static unsigned up_in(struct node *node, const struct state *state)
{
    unsigned up = 0;
    FOR_EACH_BIT (slot, voters_all(state_voters(state)))
        up |= (unsigned)contact_up(core_contact(node, state->ids[slot])) << slot;
    return up;
}

static void ask(struct partition *partition, struct contact *voter)
{
    struct campaign *campaign = partition->campaign;
    if (!contact_up(voter))
        return;
    size_t start = message_begin(voter, MESSAGE_CAMPAIGN, partition);
    buffer_put_u32(&voter->peer->out, campaign->epoch);
    buffer_put_u32(&voter->peer->out, campaign->round);
    buffer_put_u8(&voter->peer->out, campaign->binding);
    peer_end(voter->peer, start);
    campaign->awaited++;
}

static void ask_every_member(struct node *node, struct partition *partition)
{
    unsigned count = ring_member_count(node->ring);
    uint64_t *ids = must_calloc(count, sizeof *ids);
    count = ring_preference(node->ring, partition->index, ids, count);
    for (unsigned i = 0; i < count; i++)
        ask(partition, core_contact(node, ids[i]));
    free(ids);
}

static void stand(struct node *node, struct partition *partition, struct state state,
                  uint32_t above, enum ballot_kind kind)
{
    bool binding = kind == BALLOT_BINDING;
    election_abandon(partition);
    above = MAX(above, MAX(partition->promised, stamp_epoch(state.stamp)));
    if (above >= EPOCH_MAX)
        return;
    struct campaign *campaign = partition->campaign = must_calloc(1, sizeof *campaign);
    campaign->epoch = above + 1;
    campaign->round = (uint32_t)random_next(&node->random);
    campaign->binding = binding;
    campaign->orphaned = !voters_all(remaining_voters(node, &state));
    campaign->state = state;
    campaign->canvass = kind == BALLOT_CANVASS;
    campaign->deadline_us = node->now.steady_us + (binding ? PROMISE_TIMEOUT_US : POLL_TIMEOUT_US);
    core_review_at(node, partition, campaign->deadline_us);
    if (campaign->orphaned || campaign->canvass) {
        ask_every_member(node, partition);
        return;
    }
    FOR_EACH_BIT (slot, voters_all(state_voters(&state)))
        ask(partition, core_contact(node, state.ids[slot]));
}

/* How many live voters should stand before this node. */
static unsigned betters(struct node *node, const struct partition *partition,
                        const struct state *state)
{
    unsigned own = core_rank(node, partition, node->shape.self), count = 0;
    FOR_EACH_BIT (slot, up_in(node, state)) {
        uint64_t id = state->ids[slot];
        unsigned rank = core_rank(node, partition, id);
        const struct contact *contact = core_contact(node, id);
        if (contact != &node->self && !contact->stopping && !contact_unfit(contact))
            count += rank < own || (rank == own && id < node->shape.self) || node->self.stopping ||
                     contact_unfit(&node->self);
    }
    return count;
}

static void lose(struct node *node, struct partition *partition)
{
    election_abandon(partition);
    uint64_t waited_us = node->now.steady_us - partition->leaderless_since_us;
    uint64_t pause_us = MIN(RETRY_US + waited_us / 8, RETRY_MAX_US);
    partition->campaign_at_us = node->now.steady_us + pause_us +
                                random_below(&node->random, pause_us) +
                                betters(node, partition, latest_state(partition)) * RANK_DELAY_US;
    if (partition->voted_for == &node->self)
        partition->voted_for = NULL;
    core_review_at(node, partition, partition->campaign_at_us);
}

static bool hears_other(const struct partition *partition, const struct contact *candidate)
{
    const struct contact *favourite = contact_up(partition->primary)  ? partition->primary
                                      : contact_up(partition->source) ? partition->source
                                                                      : partition->voted_for;
    return contact_up(favourite) && favourite != candidate;
}

/*
 * A node that has just restarted has forgotten its tickets, and as an elector would leave the
 * writes in flight in doubt. It lets the others go first, if they can do without it.
 */
static bool abstains(const struct node *node, const struct partition *partition)
{
    bool unattached = partition->gap == (stamp_first(partition->promised) | STAMP_SEQUENCE_MAX);
    return node->now.steady_us - node->started_us < ABSTAIN_US && unattached &&
           partition->promised && mask_count(partition->accepted.owners) > 2;
}

/* It has not led the partition since its start, and by its own data needs nobody's vote. */
static bool unopposed(const struct node *node, const struct partition *partition,
                      const struct state *state)
{
    return !partition->epoch && ring_member_count(node->ring) > 1 &&
           voters_all(state_voters(state)) == 1u << state_slot(state, node->shape.self);
}

/* Whether enough members answer to tell an unopposed node, should its data be an old copy. */
static bool has_witnesses(const struct node *node, const struct partition *partition)
{
    unsigned members = ring_member_count(node->ring), up = ring_members_up(node->ring);
    /* It is one, and any single member may be the partition's only other owner. */
    if (partition->rolled_back)
        return up == members;
    return up * 2 > members ||
           (node->shape.replicas == 1 && node->now.steady_us - node->started_us >= ALONE_AFTER_US);
}

/* Everybody answers and nobody leads: those who know that they are voters may all be gone. */
static bool may_canvass(const struct node *node, const struct partition *partition)
{
    return node->self.room != ROOM_NONE &&
           node->now.steady_us - partition->leaderless_since_us >= CANVASS_AFTER_US &&
           ring_members_up(node->ring) == ring_member_count(node->ring) &&
           (core_rank(node, partition, node->shape.self) < REPLICAS_MAX ||
            state_slot(&partition->accepted, node->shape.self) != NO_SLOT);
}

static bool may_stand(struct node *node, const struct partition *partition,
                      const struct state *state)
{
    unsigned voters = voters_all(remaining_voters(node, state));
    if (node->self.room == ROOM_NONE ||
        (unopposed(node, partition, state) && !has_witnesses(node, partition)))
        return false;
    if (!voters)
        return core_rank(node, partition, node->shape.self) == 0 &&
               ring_members_up(node->ring) == ring_member_count(node->ring);
    unsigned up = up_in(node, state), working = up;
    FOR_EACH_BIT (slot, up)
        working &= ~((unsigned)core_contact(node, state->ids[slot])->stalled << slot);
    if (node->self.stalled && elects(node, state, working, working))
        return false;
    return (voters & (1u << state_slot(state, node->shape.self))) && elects(node, state, up, up);
}

void election_review(struct node *node, struct partition *partition)
{
    uint64_t now_us = node->now.steady_us;
    if (partition->campaign) {
        if (now_us >= partition->campaign->deadline_us ||
            (node->self.stalled && !may_stand(node, partition, &partition->campaign->state)))
            lose(node, partition);
        else
            core_review_at(node, partition, partition->campaign->deadline_us);
        return;
    }
    if (partition->voted_for &&
        (now_us >= partition->campaign_at_us || !contact_up(partition->voted_for) ||
         (partition->voted_for->stalled && !node->self.stalled))) {
        partition->voted_for = NULL;
        partition->campaign_at_us = 0;
    }
    if (partition->voted_for) {
        core_review_at(node, partition, partition->campaign_at_us);
        return;
    }
    if (abstains(node, partition)) {
        core_review_at(node, partition, node->started_us + ABSTAIN_US);
        return;
    }
    const struct state *state = latest_state(partition);
    bool eligible = may_stand(node, partition, state);
    if (hears_other(partition, NULL) || !(eligible || may_canvass(node, partition))) {
        partition->campaign_at_us = 0;
        return;
    }
    if (!partition->campaign_at_us)
        partition->campaign_at_us = now_us + betters(node, partition, state) * RANK_DELAY_US;
    bool unsure = !eligible || unopposed(node, partition, state) || written_off(node, state);
    if (now_us >= partition->campaign_at_us)
        stand(node, partition, *state, 0, unsure ? BALLOT_CANVASS : BALLOT_POLL);
    else
        core_review_at(node, partition, partition->campaign_at_us);
}

static void wait_for(struct node *node, struct partition *partition, struct contact *candidate,
                     uint64_t duration_us)
{
    election_abandon(partition);
    partition->voted_for = candidate;
    partition->campaign_at_us = node->now.steady_us + duration_us;
    core_review(node, partition);
}

void election_expect(struct node *node, struct partition *partition, struct contact *candidate)
{
    if (partition->lead)
        return;
    if (candidate != &node->self)
        wait_for(node, partition, candidate, POLL_TIMEOUT_US);
    else if (!partition->rolled_back && may_stand(node, partition, latest_state(partition)))
        stand(node, partition, *latest_state(partition), 0, BALLOT_BINDING);
}

static void promise(struct node *node, struct partition *partition, struct contact *candidate,
                    uint32_t epoch)
{
    replica_promise(partition, epoch);
    lead_step_down(node, partition);
    replica_detach(node, partition);
    route_lose(node, partition);
    replica_save(node, partition);
    if (candidate == &node->self)
        partition->voted_for = candidate;
    else
        wait_for(node, partition, candidate, PROMISE_TIMEOUT_US);
}

bool election_on_campaign(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    struct contact *candidate = delivery->from;
    uint32_t epoch = reader_u32(delivery->in), round = reader_u32(delivery->in);
    bool binding = reader_u8(delivery->in);
    if (delivery->in->failed || epoch > EPOCH_MAX)
        return false;

    /* A voter that takes no rows could not follow, and an elector must. */
    bool granted = node->self.room != ROOM_NONE && !abstains(node, partition);
    if (binding)
        granted &= epoch > partition->promised;
    else
        granted &= !partition->lead && !hears_other(partition, candidate);
    if (granted && binding)
        promise(node, partition, candidate, epoch);

    struct buffer *out = &candidate->peer->out;
    uint64_t vouched_until_us = MAX(partition->vouched_until_us, node->now.steady_us);
    size_t start = message_begin(candidate, MESSAGE_VOTE, partition);
    buffer_put_u32(out, round);
    buffer_put_u8(out, granted);
    buffer_put_u8(out, partition->filled);
    buffer_put_u32(out, partition->promised);
    buffer_put_u32(out, (uint32_t)(vouched_until_us - node->now.steady_us));
    state_encode(out, &partition->accepted);
    buffer_put_u32(out, partition->intents_version);
    intents_encode(out, partition);
    if (granted && binding)
        replica_end_after_journal(node, candidate, start, true);
    else
        peer_end(candidate->peer, start);
    return true;
}

/* Drops those who will never vote. If nobody is left, this node starts the partition anew. */
static void forget_the_gone(const struct node *node, struct state *state, unsigned electors)
{
    unsigned gone = written_off(node, state) | removed_half(node, state, state->owners) |
                    removed_half(node, state, state_voters(state).second);
    gone &= ~electors;
    /* States that only the lost had, and routes that came of them, must give way to this one. */
    if (written_off(node, state) && !voters_agree(state_voters(state), electors))
        state->configuration = MAX(state->configuration + 2, ring_version(node->ring) << 32);
    unsigned voters = voters_all(state_voters(state)) & ~gone;
    if (!voters) {
        state->ids[0] = node->shape.self;
        state_conclude(state, 1);
    } else if (state->phase == PHASE_JOINT && (state->owners & ~gone) && (state->future & ~gone)) {
        state->owners &= ~gone;
        state->future &= ~gone;
    } else if (gone) {
        state_conclude(state, voters);
    }
}

static void count_votes(struct node *node, struct partition *partition)
{
    struct campaign *campaign = partition->campaign;
    struct state state = campaign->state;
    unsigned voters = voters_all(remaining_voters(node, &state)), granted = 0, filled = 0;
    for (unsigned i = 0; i < campaign->count; i++) {
        const struct ballot *ballot = &campaign->granted[i];
        unsigned bit = (1u << state_slot(&state, ballot->voter->id)) & voters;
        granted |= ballot->voter->session == ballot->session ? bit : 0;
        filled |= ballot->filled ? bit : 0;
    }
    bool won = voters ? (granted & (1u << state_slot(&state, node->shape.self))) &&
                            elects(node, &state, granted, filled)
                      : campaign->orphaned && campaign->answered == campaign->awaited;
    won &= !campaign->canvass;
    bool filled_suffice = voters && voters_agree(state_voters(&state), granted & filled);
    if (filled_suffice)
        granted &= filled | 1u << state_slot(&state, node->shape.self);
    if (won && !campaign->binding && filled_suffice && partition->rolled_back) {
        lose(node, partition);
    } else if (won && !campaign->binding) {
        stand(node, partition, state, campaign->highest_promise, BALLOT_BINDING);
    } else if (won && partition->promised == campaign->epoch) {
        struct victory victory = {campaign->epoch, voters ? granted : 1, campaign->commit_at_us};
        intents_replace(node, partition,
                        reader_of(campaign->intents.bytes, campaign->intents.size));
        election_abandon(partition);
        forget_the_gone(node, &state, granted);
        lead_begin(node, partition, &state, &victory);
    } else if (campaign->answered == campaign->awaited) {
        /* An answer may have shown voters that were not asked. */
        if ((campaign->learned || campaign->canvass) && may_stand(node, partition, &state))
            stand(node, partition, state, campaign->highest_promise, BALLOT_POLL);
        else
            lose(node, partition);
    }
}

bool election_on_vote(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    uint32_t round = reader_u32(in);
    bool granted = reader_u8(in), filled = reader_u8(in);
    uint32_t promised = reader_u32(in);
    uint64_t wait_us = reader_u32(in);
    struct state state;
    bool valid = state_decode(in, &state);
    uint32_t intents_version = reader_u32(in);
    struct reader intents = intents_read(in);
    if (!valid || in->failed)
        return false;
    if (!rollback_meet(node, delivery->partition, &state))
        return true;
    struct campaign *campaign = delivery->partition->campaign;
    if (!campaign || campaign->round != round)
        return true;

    campaign->answered++;
    campaign->highest_promise = MAX(campaign->highest_promise, promised);
    if (state_supersedes(&state, &campaign->state) && (granted || !campaign->binding)) {
        campaign->state = state;
        campaign->learned = true;
    }
    if (granted && campaign->count < STATE_SLOTS) {
        campaign->granted[campaign->count++] =
            (struct ballot){delivery->from, delivery->from->session, filled};
        campaign->commit_at_us = MAX(campaign->commit_at_us, node->now.steady_us + wait_us);
    }
    if (granted &&
        (state.stamp != campaign->intents_stamp ? state.stamp > campaign->intents_stamp
                                                : intents_version > campaign->intents_version)) {
        campaign->intents_stamp = state.stamp;
        campaign->intents_version = intents_version;
        campaign->intents.size = 0;
        buffer_put(&campaign->intents, intents.next, intents.left);
    }
    count_votes(node, delivery->partition);
    return true;
}

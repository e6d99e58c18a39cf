#include "core/election/election.h"

#include <stdlib.h>

#include "base/random.h"
#include "core/election/rules.h"
#include "core/primary/lifecycle.h"
#include "core/replica/acks.h"
#include "core/replica/intents.h"
#include "core/replica/replica.h"
#include "core/replica/route.h"
#include "core/shared/contacts.h"
#include "ring/members.h"
#include "ring/ring.h"

#define RANK_DELAY_US (120 * MILLISECOND_US) /* each better candidate gets this head start */
#define RETRY_US (20 * MILLISECOND_US)
#define RETRY_MAX_US (400 * MILLISECOND_US)
#define PRE_VOTE_TIMEOUT_US (500 * MILLISECOND_US)
#define PROMISE_TIMEOUT_US (3 * SECOND_US) /* it takes a sync */

enum campaign_phase {
    CAMPAIGN_PROBE, /* asks every member for its state, as this node's may be out of date */
    CAMPAIGN_PRE_VOTE,
    CAMPAIGN_PREPARE,
};

struct campaign {
    uint32_t epoch, round;
    enum campaign_phase phase;
    bool orphaned; /* every voter is written off, so every member is asked */
    uint64_t deadline_us;
    unsigned awaited, answered;
    struct state_record state; /* the latest that an answer showed */
    bool learned;              /* that is later than the one that it asked under */
    uint32_t highest_promise;
    uint64_t commit_at_us;
    struct buffer intents; /* the electors' latest list */
    uint64_t intents_stamp;
    uint32_t intents_version;
    unsigned count;
    struct campaign_vote {
        struct contact *voter;
        uint32_t session;
        bool filled, lost_rows;
    } granted[STATE_SLOTS];
};

struct election {
    struct campaign *campaign; /* while this node stands */
    struct contact *voted_for; /* the candidate that it waits for */
    uint64_t campaign_at_us;   /* when it will stand; 0 if it has no plan to */
};

static struct election *election_of(const struct node *node, const struct partition *partition)
{
    return &node->elections[partition->index];
}

void elections_open(struct node *node)
{
    node->elections = must_calloc(node->identity.partitions, sizeof *node->elections);
}

void election_abandon(struct node *node, const struct partition *partition)
{
    struct election *election = election_of(node, partition);
    if (election->campaign) {
        buffer_free(&election->campaign->intents);
        state_release(&election->campaign->state);
    }
    free(election->campaign);
    election->campaign = NULL;
}

void elections_close(struct node *node)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        election_abandon(node, &node->partitions[i]);
    free(node->elections);
    node->elections = NULL;
}

bool election_pending(const struct node *node, const struct partition *partition)
{
    return election_of(node, partition)->voted_for != NULL;
}

void election_note_primary(struct node *node, const struct partition *partition)
{
    election_of(node, partition)->voted_for = NULL;
}

static void ask(struct node *node, struct partition *partition, struct contact *voter)
{
    struct campaign *campaign = election_of(node, partition)->campaign;
    if (!contact_up(voter))
        return;
    message_send_campaign(voter->peer, partition->index,
                          &(struct message_campaign){campaign->epoch, campaign->round,
                                                     campaign->phase == CAMPAIGN_PREPARE});
    campaign->awaited++;
}

/* Also one that is leaving: it has no place in the placement, but may have the only copy. */
static void ask_every_member(struct node *node, struct partition *partition)
{
    size_t count;
    struct ring_member *members = ring_members(node->ring, false, &count);
    for (size_t i = 0; i < count; i++)
        ask(node, partition, contacts_find(node, members[i].id));
    free(members);
}

static void stand(struct node *node, struct partition *partition, struct state_record state,
                  uint32_t above, enum campaign_phase phase)
{
    above = MAX(above, MAX(partition->replica.promised, stamp_epoch(state.stamp)));
    above = MAX(above, election_lost_epochs(node, &state));
    if (above >= EPOCH_MAX) {
        election_abandon(node, partition);
        return;
    }
    struct campaign *campaign = must_calloc(1, sizeof *campaign);
    state_hold(&campaign->state, &state); /* which may be that of the last campaign */
    election_abandon(node, partition);
    election_of(node, partition)->campaign = campaign;
    campaign->epoch = above + 1;
    campaign->round = (uint32_t)random_next(&node->random);
    campaign->phase = phase;
    campaign->orphaned = !voters_all(election_remaining_voters(node, &state));
    campaign->deadline_us = node->now.steady_us +
                            (phase == CAMPAIGN_PREPARE ? PROMISE_TIMEOUT_US : PRE_VOTE_TIMEOUT_US);
    partition_review_at(node, partition, campaign->deadline_us);
    if (campaign->orphaned || campaign->phase == CAMPAIGN_PROBE) {
        ask_every_member(node, partition);
        return;
    }
    FOR_EACH_BIT (slot, voters_all(state_voters(&state)))
        ask(node, partition, contacts_find(node, state.ids[slot]));
}

static void lose(struct node *node, struct partition *partition)
{
    struct election *election = election_of(node, partition);
    election_abandon(node, partition);
    uint64_t waited_us = node->now.steady_us - partition->route.leaderless_since_us;
    uint64_t pause_us = MIN(RETRY_US + waited_us / 8, RETRY_MAX_US);
    election->campaign_at_us =
        node->now.steady_us + pause_us + random_below(&node->random, pause_us) +
        election_betters(node, partition, partition_latest_state(partition)) * RANK_DELAY_US;
    if (election->voted_for == &node->self)
        election->voted_for = NULL;
    partition_review_at(node, partition, election->campaign_at_us);
}

static bool hears_other(const struct node *node, const struct partition *partition,
                        const struct contact *candidate)
{
    const struct contact *favourite =
        contact_up(partition->route.primary)    ? partition->route.primary
        : contact_up(partition->replica.source) ? partition->replica.source
                                                : election_of(node, partition)->voted_for;
    return contact_up(favourite) && favourite != candidate;
}

void election_review(struct node *node, struct partition *partition)
{
    struct election *election = election_of(node, partition);
    uint64_t now_us = node->now.steady_us;
    if (election->campaign) {
        if (now_us >= election->campaign->deadline_us ||
            (node->self.stalled &&
             !election_may_stand(node, partition, &election->campaign->state)))
            lose(node, partition);
        else
            partition_review_at(node, partition, election->campaign->deadline_us);
        return;
    }
    if (election->voted_for &&
        (now_us >= election->campaign_at_us || !contact_up(election->voted_for) ||
         (election->voted_for->stalled && !node->self.stalled))) {
        election->voted_for = NULL;
        election->campaign_at_us = 0;
    }
    if (election->voted_for) {
        partition_review_at(node, partition, election->campaign_at_us);
        return;
    }
    if (election_abstains(node, partition)) {
        partition_review_at(node, partition, node->started_us + ABSTAIN_US);
        return;
    }
    const struct state_record *state = partition_latest_state(partition);
    bool eligible = election_may_stand(node, partition, state);
    if (hears_other(node, partition, NULL) || !(eligible || election_may_probe(node, partition))) {
        election->campaign_at_us = 0;
        return;
    }
    if (!election->campaign_at_us)
        election->campaign_at_us =
            now_us + election_betters(node, partition, state) * RANK_DELAY_US;
    bool unsure = !eligible || election_unopposed(node, partition, state) ||
                  election_written_off(node, state);
    if (now_us >= election->campaign_at_us)
        stand(node, partition, *state, 0, unsure ? CAMPAIGN_PROBE : CAMPAIGN_PRE_VOTE);
    else
        partition_review_at(node, partition, election->campaign_at_us);
}

static void wait_for(struct node *node, struct partition *partition, struct contact *candidate,
                     uint64_t duration_us)
{
    struct election *election = election_of(node, partition);
    election_abandon(node, partition);
    election->voted_for = candidate;
    election->campaign_at_us = node->now.steady_us + duration_us;
    partition_review(node, partition);
}

void election_expect(struct node *node, struct partition *partition, struct contact *candidate)
{
    if (partition->primary)
        return;
    if (candidate != &node->self)
        wait_for(node, partition, candidate, PRE_VOTE_TIMEOUT_US);
    else if (!replica_rolled_back(partition) &&
             election_may_stand(node, partition, partition_latest_state(partition)))
        stand(node, partition, *partition_latest_state(partition), 0, CAMPAIGN_PREPARE);
}

void election_hand_over(struct node *node, struct partition *partition)
{
    uint64_t successor = primary_hand_over(partition);
    if (successor)
        election_expect(node, partition, contacts_find(node, successor));
}

static void promise(struct node *node, struct partition *partition, struct contact *candidate,
                    uint32_t epoch)
{
    replica_promise(partition, epoch);
    primary_step_down(partition);
    replica_detach(node, partition);
    route_lose(node, partition);
    replica_save(node, partition);
    if (candidate == &node->self)
        election_of(node, partition)->voted_for = candidate;
    else
        wait_for(node, partition, candidate, PROMISE_TIMEOUT_US);
}

bool election_on_campaign(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    const struct replica *replica = &partition->replica;
    struct contact *candidate = delivery->from;
    struct message_campaign campaign;
    if (!message_decode_campaign(delivery->in, &campaign))
        return false;

    /* A voter that takes no rows could not follow, and an elector must. */
    bool granted = node->self.room != ROOM_NONE && !election_abstains(node, partition);
    if (campaign.prepare)
        granted &= campaign.epoch > replica->promised;
    else
        granted &= !partition->primary && !hears_other(node, partition, candidate);
    bool promises = granted && campaign.prepare;
    if (promises)
        promise(node, partition, candidate, campaign.epoch);

    uint64_t now_us = node->now.steady_us;
    struct message_vote vote = {
        .round = campaign.round,
        .promised = replica->promised,
        .wait_us = (uint32_t)(MAX(replica->supported_until_us, now_us) - now_us),
        .intents_version = replica->intents.version,
        .granted = granted,
        .filled = replica_filled(partition),
        .lost_rows = replica_rolled_back(partition) ||
                     (node->config->memory_only && !replica_filled(partition)),
        .state = replica->accepted};
    message_send_vote(promises ? acks_after_journal(node, candidate, true) : candidate->peer,
                      partition->index, &vote, replica->intents.items, replica->intents.count);
    return true;
}

/* Moves the campaign to its next phase, or ends it, once its votes allow. */
static void count_votes(struct node *node, struct partition *partition)
{
    struct campaign *campaign = election_of(node, partition)->campaign;
    struct state_record state = campaign->state;
    unsigned voters = voters_all(election_remaining_voters(node, &state)), granted = 0, filled = 0;
    unsigned lost_rows = 0;
    for (unsigned i = 0; i < campaign->count; i++) {
        const struct campaign_vote *vote = &campaign->granted[i];
        unsigned bit = (1u << state_slot(&state, vote->voter->id)) & voters;
        granted |= vote->voter->session == vote->session ? bit : 0;
        filled |= vote->filled ? bit : 0;
        lost_rows |= vote->lost_rows ? bit : 0;
    }
    bool won = voters ? (granted & (1u << state_slot(&state, node->identity.self))) &&
                            election_elects(node, &state, granted, filled)
                      : campaign->orphaned && campaign->answered == campaign->awaited;
    won &= campaign->phase != CAMPAIGN_PROBE;
    bool filled_suffice = voters && voters_agree(state_voters(&state), granted & filled);
    if (filled_suffice)
        granted &= filled | 1u << state_slot(&state, node->identity.self);
    if (won && campaign->phase != CAMPAIGN_PREPARE && filled_suffice &&
        replica_rolled_back(partition)) {
        lose(node, partition);
    } else if (won && campaign->phase != CAMPAIGN_PREPARE) {
        stand(node, partition, state, campaign->highest_promise, CAMPAIGN_PREPARE);
    } else if (won && partition->replica.promised == campaign->epoch) {
        struct election_result result = {campaign->epoch, voters ? granted : 1,
                                         campaign->commit_at_us, filled_suffice};
        intents_replace(node, partition,
                        reader_of(campaign->intents.bytes, campaign->intents.size));
        campaign->state = (struct state_record){0}; /* `state` takes its lists over */
        election_abandon(node, partition);
        *election_of(node, partition) = (struct election){0};
        election_forget_the_gone(node, &state, granted);
        /* A majority has lost its rows, and stale ones are the best that is left. */
        if (!(granted & ~state.stale & ~lost_rows))
            state.stale = 0;
        primary_begin(node, partition, &state, &result);
        state_release(&state);
    } else if (campaign->answered == campaign->awaited) {
        /* An answer may have shown voters that were not asked. */
        if ((campaign->learned || campaign->phase == CAMPAIGN_PROBE) &&
            election_may_stand(node, partition, &state))
            stand(node, partition, state, campaign->highest_promise, CAMPAIGN_PRE_VOTE);
        else
            lose(node, partition);
    }
}

void election_take_vote(struct node *node, const struct delivery *delivery,
                        const struct message_vote *vote, struct reader intents)
{
    struct campaign *campaign = election_of(node, delivery->partition)->campaign;
    if (!campaign || campaign->round != vote->round)
        return;
    campaign->answered++;
    campaign->highest_promise = MAX(campaign->highest_promise, vote->promised);
    if (state_supersedes(&vote->state, &campaign->state) &&
        (vote->granted || campaign->phase != CAMPAIGN_PREPARE)) {
        state_hold(&campaign->state, &vote->state);
        campaign->learned = true;
    }
    if (vote->granted && campaign->count < STATE_SLOTS) {
        campaign->granted[campaign->count++] = (struct campaign_vote){
            delivery->from, delivery->from->session, vote->filled, vote->lost_rows};
        campaign->commit_at_us = MAX(campaign->commit_at_us, node->now.steady_us + vote->wait_us);
    }
    bool later_intents = vote->state.stamp != campaign->intents_stamp
                             ? vote->state.stamp > campaign->intents_stamp
                             : vote->intents_version > campaign->intents_version;
    if (vote->granted && later_intents) {
        campaign->intents_stamp = vote->state.stamp;
        campaign->intents_version = vote->intents_version;
        campaign->intents.size = 0;
        buffer_put(&campaign->intents, intents.next, intents.left);
    }
    count_votes(node, delivery->partition);
}

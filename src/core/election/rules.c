#include "core/election/rules.h"

#include "core/replica/replica.h"
#include "core/shared/contacts.h"
#include "ring/ring.h"

/* How long a node with the only replica waits for the other members. */
#define ALONE_AFTER_US (2 * SECOND_US)
/* How long a partition is leaderless before a node that is no voter probes. */
#define PROBE_AFTER_US SECOND_US
#define EPOCHS_PER_LOSS (1u << 16)

unsigned election_written_off(const struct node *node, const struct state_record *state)
{
    unsigned mask = 0;
    FOR_EACH_BIT (slot, state_listed(state))
        mask |= (unsigned)ring_written_off(node->ring, state->ids[slot]) << slot;
    return mask;
}

uint32_t election_lost_epochs(const struct node *node, const struct state_record *state)
{
    if (!election_written_off(node, state))
        return 0;
    return (uint32_t)MIN((uint64_t)ring_removed_count(node->ring) * EPOCHS_PER_LOSS, EPOCH_MAX / 2);
}

struct voters election_remaining_voters(const struct node *node, const struct state_record *state)
{
    struct voters voters = state_voters(state);
    unsigned gone = election_written_off(node, state);
    return (struct voters){voters.first & ~gone, voters.second & ~gone};
}

/*
 * The removed nodes of a set, if they are exactly half of it. The other half can make no majority,
 * yet it has a part in every one, and so has every acknowledged write.
 */
static unsigned removed_half(const struct node *node, const struct state_record *state,
                             unsigned set)
{
    unsigned removed = 0;
    FOR_EACH_BIT (slot, set)
        removed |= (unsigned)ring_removed(node->ring, state->ids[slot]) << slot;
    return mask_count(removed) * 2 == mask_count(set) ? removed : 0;
}

/*
 * A majority that has lost nothing elects; so do all that are not written off; so does half of a
 * set whose other half is removed.
 */
static bool set_elects(const struct node *node, const struct state_record *state, unsigned set,
                       unsigned granted, unsigned filled)
{
    return mask_majority(set, granted & filled) ||
           !(set & ~election_written_off(node, state) & ~granted) ||
           !(set & ~removed_half(node, state, set) & ~(granted & filled));
}

bool election_elects(const struct node *node, const struct state_record *state, unsigned granted,
                     unsigned filled)
{
    struct voters voters = state_voters(state);
    return set_elects(node, state, voters.first, granted, filled) &&
           set_elects(node, state, voters.second, granted, filled);
}

static unsigned up_in(struct node *node, const struct state_record *state)
{
    unsigned up = 0;
    FOR_EACH_BIT (slot, voters_all(state_voters(state)))
        up |= (unsigned)contact_up(contacts_find(node, state->ids[slot])) << slot;
    return up;
}

unsigned election_betters(struct node *node, const struct partition *partition,
                          const struct state_record *state)
{
    unsigned own = partition_rank(node, partition, node->identity.self), count = 0;
    FOR_EACH_BIT (slot, up_in(node, state)) {
        uint64_t id = state->ids[slot];
        unsigned rank = partition_rank(node, partition, id);
        const struct contact *contact = contacts_find(node, id);
        if (contact != &node->self && !contact->stopping && !contact_unfit(contact))
            count += rank < own || (rank == own && id < node->identity.self) ||
                     node->self.stopping || contact_unfit(&node->self);
    }
    return count;
}

bool election_abstains(const struct node *node, const struct partition *partition)
{
    bool unattached = partition->replica.missed_below == replica_epoch_end(partition);
    return node->now.steady_us - node->started_us < ABSTAIN_US && unattached &&
           partition->replica.promised && mask_count(partition->replica.accepted.owners) > 2;
}

bool election_unopposed(const struct node *node, const struct partition *partition,
                        const struct state_record *state)
{
    if (partition->route.epoch || ring_member_count(node->ring) == 1)
        return false;
    struct voters voters = state_voters(state);
    unsigned removed =
        removed_half(node, state, voters.first) | removed_half(node, state, voters.second);
    removed &= ~election_written_off(node, state);
    return (voters_all(voters) & ~removed) == 1u << state_slot(state, node->identity.self);
}

/* Whether enough members answer to tell an unopposed node, should its data be an old copy. */
static bool enough_members_answer(const struct node *node, const struct partition *partition)
{
    unsigned members = ring_member_count(node->ring), up = ring_members_up(node->ring);
    /*
     * Its data is known to be old, and any single member may be the partition's only other owner.
     */
    if (replica_rolled_back(partition))
        return up == members;
    return up * 2 > members || (ring_replicas(node->ring) == 1 &&
                                node->now.steady_us - node->started_us >= ALONE_AFTER_US);
}

bool election_may_probe(const struct node *node, const struct partition *partition)
{
    return node->self.room != ROOM_NONE &&
           node->now.steady_us - partition->route.leaderless_since_us >= PROBE_AFTER_US &&
           ring_members_up(node->ring) == ring_member_count(node->ring) &&
           (partition_rank(node, partition, node->identity.self) < REPLICAS_MAX ||
            state_slot(&partition->replica.accepted, node->identity.self) != NO_SLOT);
}

bool election_may_stand(struct node *node, const struct partition *partition,
                        const struct state_record *state)
{
    unsigned voters = voters_all(election_remaining_voters(node, state));
    if (node->self.room == ROOM_NONE ||
        (election_unopposed(node, partition, state) && !enough_members_answer(node, partition)))
        return false;
    if (!voters)
        return partition_rank(node, partition, node->identity.self) == 0 &&
               ring_members_up(node->ring) == ring_member_count(node->ring);
    unsigned up = up_in(node, state), working = up;
    FOR_EACH_BIT (slot, up)
        working &= ~((unsigned)contacts_find(node, state->ids[slot])->stalled << slot);
    if (node->self.stalled && election_elects(node, state, working, working))
        return false;
    return (voters & (1u << state_slot(state, node->identity.self))) &&
           election_elects(node, state, up, up);
}

void election_forget_the_gone(const struct node *node, struct state_record *state,
                              unsigned electors)
{
    unsigned gone = election_written_off(node, state) | removed_half(node, state, state->owners) |
                    removed_half(node, state, state_voters(state).second);
    gone &= ~electors;
    /* States that only the lost had, and routes that came of them, must give way to this one. */
    if (election_written_off(node, state) && !voters_agree(state_voters(state), electors))
        state->configuration = MAX(state->configuration + 2, ring_version(node->ring) << 32);
    unsigned voters = voters_all(state_voters(state)) & ~gone;
    if (!voters) {
        state->ids[0] = node->identity.self;
        state_conclude(state, 1);
    } else if (state->phase == PHASE_JOINT && (state->owners & ~gone) && (state->future & ~gone)) {
        state->owners &= ~gone;
        state->future &= ~gone;
    } else if (gone) {
        state_conclude(state, voters);
    }
}

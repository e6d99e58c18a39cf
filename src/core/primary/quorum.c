#include "core/primary/quorum.h"

struct entry_acks {
    unsigned written, synced;
    unsigned expected; /* written, or sent to a follower that still answers */
    unsigned memory_only;
    unsigned told; /* written, or told that the row was skipped, which ends its lease */
};

/*
 * A contact's acknowledgement speaks for this partition only because one sequence of offsets and
 * one ordered link cover all partitions: to have passed an offset is to have every entry before it,
 * and a follower that had left this stream would have said so first. A follower that was attached
 * after the entry never got it, whatever it has acknowledged.
 */
static struct entry_acks acks_of(const struct primary *primary, uint64_t offset, unsigned skipped)
{
    struct entry_acks acks = {0};
    FOR_EACH_BIT (slot, primary->remote | (1u << primary->self)) {
        const struct contact *contact = primary->followers[slot].contact;
        if (primary->followers[slot].first > offset)
            continue;
        acks.written |= (unsigned)(contact->to.written >= offset) << slot;
        acks.synced |= (unsigned)(contact->to.synced >= offset) << slot;
        acks.expected |= (unsigned)contact->peer->up << slot;
        acks.memory_only |= (unsigned)contact->memory_only << slot;
    }
    acks.told = acks.written;
    acks.written &= ~skipped;
    acks.synced &= ~skipped;
    acks.expected = (acks.expected & ~skipped) | acks.written;
    return acks;
}

/* Where some owners have no disk, those that have one make the syncs that the entry is due. */
static bool awaits_a_disk(const struct primary *primary, const struct replication_entry *entry,
                          struct entry_acks acks)
{
    unsigned disks = acks.expected & voters_all(entry->voters) & ~acks.memory_only;
    if (!disks || entry->durability < DURABILITY_ONE)
        return false;
    disks &= primary_working(primary) | acks.synced;
    unsigned due = entry->durability == DURABILITY_ONE
                       ? 1
                       : quorum_size(entry->write_quorum, mask_count(entry->voters.first));
    return mask_count(acks.synced & disks) < MIN(due, mask_count(disks));
}

/* The slots that count towards W under the entry's durability. */
static unsigned counted(const struct primary *primary, const struct replication_entry *entry,
                        struct entry_acks acks)
{
    unsigned voters = voters_all(entry->voters);
    if (acks.memory_only && awaits_a_disk(primary, entry, acks))
        return 0;
    if (entry->syncs || entry->durability == DURABILITY_QUORUM)
        return acks.synced & voters;
    if (entry->durability == DURABILITY_ONE && !(acks.synced & voters))
        return 0;
    return acks.written & voters;
}

static bool lease_holder_lacks(const struct primary *primary, unsigned written,
                               enum lease_holders holders)
{
    const struct node *node = primary->node;
    if (primary->leases_until_us <= node->now.steady_us)
        return false;
    FOR_EACH_BIT (slot, state_listed(&primary->partition->route.known) & ~written) {
        const struct follower *follower = &primary->followers[slot];
        if (follower->lease_until_us > node->now.steady_us &&
            (holders == HOLDERS_ALL || follower->leased_keys != node->self.leased_keys))
            return true;
    }
    return false;
}

bool quorum_may_commit(const struct primary *primary, struct replication_entry *entry)
{
    if (!entry->offset)
        return true;
    struct entry_acks acks = acks_of(primary, entry->offset, entry->skipped);
    unsigned have = counted(primary, entry, acks);
    if (!voters_agree(entry->voters, have) ||
        (entry->awaits_holders && lease_holder_lacks(primary, acks.told, entry->awaits_holders)))
        return false;
    if (entry->write_quorum == QUORUM_MAJORITY || entry->write_quorum == QUORUM_ALL)
        return true;

    unsigned needed = MIN(entry->write_quorum, mask_count(entry->voters.first));
    if (mask_count(have) >= needed)
        return true;
    if (mask_count(acks.expected & voters_all(entry->voters)) >= needed)
        return false;
    /* A majority has it, so it stands; but it is not what the client asked for. */
    entry->result.status = STATUS_IN_DOUBT;
    return true;
}

bool quorum_may_answer_early(const struct primary *primary, const struct replication_entry *entry)
{
    struct entry_acks acks = acks_of(primary, entry->offset, entry->skipped);
    return mask_count(counted(primary, entry, acks)) >= entry->write_quorum &&
           !lease_holder_lacks(primary, acks.told, entry->awaits_holders);
}

unsigned quorum_received(const struct primary *primary, uint64_t offset)
{
    unsigned slots = 0;
    FOR_EACH_BIT (slot, primary->remote) {
        const struct follower *follower = &primary->followers[slot];
        uint64_t received = MAX(follower->contact->to.received, follower->contact->to.written);
        slots |= (unsigned)(received >= MAX(offset, follower->first)) << slot;
    }
    return slots;
}

bool quorum_covered(const struct primary *primary, unsigned slots)
{
    const struct partition *partition = primary->partition;
    slots |= 1u << primary->self;
    return voters_agree(state_voters(&partition->replica.accepted), slots) &&
           partition->replica.accepted.changed <= partition->replica.committed &&
           !lease_holder_lacks(primary, slots, HOLDERS_ALL);
}

bool quorum_possible(const struct primary *primary)
{
    const struct replication_entry *entry = STAILQ_FIRST(&primary->entries);
    return !entry || !entry->offset ||
           voters_agree(entry->voters, acks_of(primary, entry->offset, entry->skipped).expected);
}

enum request_wait quorum_awaited(const struct primary *primary, const struct contact **peer)
{
    const struct replication_entry *entry = STAILQ_FIRST(&primary->entries);
    if (!entry)
        return WAIT_PEERS;
    struct entry_acks acks = acks_of(primary, entry->offset, entry->skipped);
    bool all_sync = entry->syncs || entry->durability == DURABILITY_QUORUM;
    unsigned done = all_sync ? acks.synced : acks.written;
    unsigned own_done = entry->durability == DURABILITY_ONE ? acks.synced : done;
    if (!(own_done & 1u << primary->self))
        return WAIT_DISK;
    FOR_EACH_BIT (slot, primary->remote & ~entry->skipped & ~done)
        *peer = primary->followers[slot].contact;
    return WAIT_PEERS;
}

bool quorum_old_leases_may_last(const struct primary *primary)
{
    return primary->node->now.steady_us < primary->commit_at_us &&
           (primary->partition->replica.accepted.owners &
            ~acks_of(primary, primary->state_offset, 0).written);
}

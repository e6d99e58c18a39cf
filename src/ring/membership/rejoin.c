#include "ring/membership/rejoin.h"

#define FOREIGN_GRACE_US (2 * SECOND_US)
#define FOREIGN_WINDOW_US (30 * SECOND_US)

static unsigned count_foreign_seeds(const struct rejoin *rejoin)
{
    unsigned count = 0;
    for (size_t i = 0; i < rejoin->links->seed_count; i++)
        count += rejoin->links->seeds[i].dialer.foreign;
    return count;
}

static unsigned count_other_seeds(const struct rejoin *rejoin)
{
    unsigned count = 0;
    for (size_t i = 0; i < rejoin->links->seed_count; i++)
        count += !rejoin->links->seeds[i].self;
    return count;
}

/* One that has had a peer address may be a founder whose seeds have yet to join it. */
static bool was_told_to_join(const struct rejoin *rejoin)
{
    const struct ring_local *local = rejoin->local;
    return local->view.member_count == 1 && local->config->advertise &&
           (*local_self(local)->info.address ? count_foreign_seeds(rejoin)
                                             : count_other_seeds(rejoin));
}

static bool give_way(struct rejoin *rejoin)
{
    struct ring_local *local = rejoin->local;
    if (!founding_check_options(rejoin->founding))
        return false;
    if (!local->host.discard || !local->host.discard(local->host.context, &local->identity)) {
        local_fatal(
            local, "this node holds items in a ring of its own, and cannot take them into the ring "
                   "that --join names. To keep them, start it without --join and --expect, and let "
                   "the other nodes join it; or save them with `ringctl backup`, to restore them "
                   "later. To join without them, " SET_ASIDE_ADVICE);
        return false;
    }
    local_log(local, LOG_LEVEL_INFO,
              "gave up ring " RING_ID_FORMAT
              ", which had no items and no other member, to join one",
              local->identity.ring_id);
    return true;
}

bool rejoin_resume(struct rejoin *rejoin)
{
    struct founding *founding = rejoin->founding;
    if (old_peers_awaited(founding->old_peers) || updates_pending(founding->membership->queue))
        return false;
    if (was_told_to_join(rejoin))
        return give_way(rejoin);
    membership_apply(founding->membership);
    return false;
}

/* Only just after its start, and only if it cannot find its own ring, does a member stop. */
static void check_seeds(struct rejoin *rejoin)
{
    struct ring_local *local = rejoin->local;
    unsigned foreign = count_foreign_seeds(rejoin);
    if (rejoin->links->ever_linked || local->awake_us > FOREIGN_WINDOW_US ||
        local->awake_us < FOREIGN_GRACE_US || !foreign || foreign < count_other_seeds(rejoin))
        return;
    const struct seed *seed = rejoin->links->seeds;
    while (!seed->dialer.foreign)
        seed++;
    local_fatal(local,
                "the data directory belongs to ring " RING_ID_FORMAT ", but the seed %s to "
                "another ring; correct --join or, to join that ring, " SET_ASIDE_ADVICE,
                local->identity.ring_id, seed->address);
}

static bool was_rebuilt(const struct rejoin *rejoin)
{
    const struct ring_local *local = rejoin->local;
    unsigned foreign = 0;
    for (size_t i = 0; i < local->view.member_count; i++) {
        const struct member *member = local->view.members[i];
        foreign += member_present(member) && member->link->dialer.foreign;
    }
    return foreign * 2 > local_member_count(local) ||
           count_foreign_seeds(rejoin) * 2 > count_other_seeds(rejoin);
}

void rejoin_tick(struct rejoin *rejoin)
{
    const struct ring_local *local = rejoin->local;
    if (!local->joined)
        return;
    if (rejoin->links->active_count)
        rejoin->linked_us = local->awake_us;
    if (local->restored)
        check_seeds(rejoin);
    rejoin->superseded = local->config->router &&
                         local->awake_us - rejoin->linked_us >= FOREIGN_GRACE_US &&
                         was_rebuilt(rejoin);
}

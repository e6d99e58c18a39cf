#include "core/primary/flush.h"

#include "core/primary/replication.h"
#include "core/replica/positions.h"
#include "core/shared/timekeeping.h"

/* Kills every row, and every degraded write born before `born`. */
static void flush_now(struct primary *primary, uint64_t born, struct primary_reply reply)
{
    struct state_record state = primary->partition->replica.accepted;
    state.flush_at_s = 0;
    state.horizon = primary->last_stamp + 1;
    state.born_floor = MAX(state.born_floor, MAX(born, state.born_ceiling + 1));
    replicate_state(primary, state, true, 0, reply);
}

void flush_partition(struct primary *primary, uint32_t at_s, struct primary_reply reply)
{
    if (primary_sole_voter(primary->partition))
        positions_note_lone_write(primary->node, primary->partition);
    struct state_record state = primary->partition->replica.accepted;
    state.flush_at_s = at_s;
    if (at_s > primary->node->now_s)
        replicate_state(primary, state, true, 0, reply);
    else
        flush_now(primary, primary->node->now_born, reply);
}

void flush_if_due(struct primary *primary)
{
    const struct state_record *state = &primary->partition->replica.accepted;
    if (state_flush_due(state, primary->node->now_s))
        flush_now(primary, timekeeping_born_at(primary->node, state->flush_at_s),
                  (struct primary_reply){0});
}

#include "core/primary/flush.h"

#include "core/primary/migration.h"
#include "core/primary/replication.h"
#include "core/replica/hint_watch.h"
#include "core/replica/positions.h"
#include "core/shared/timekeeping.h"

/* Kills every row, and every degraded write born before `born`. */
static void flush_now(struct primary *primary, uint64_t born, struct primary_reply reply)
{
    struct state_record state = primary->partition->replica.accepted;
    state.flush_at_s = 0;
    state.horizon = primary->last_stamp + 1;
    state_raise_born_floor(&state, MAX(born, state.born_ceiling + 1));
    replicate_state(primary, state, true, 0, reply);
}

void flush_partition(struct primary *primary, uint32_t at_s, struct primary_reply reply)
{
    if (primary_sole_voter(primary->partition))
        positions_note_lone_write(primary->node);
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

enum status flush_prefixes(struct primary *primary, struct reader names, struct primary_reply reply)
{
    struct node *node = primary->node;
    if (migration_running(node))
        return STATUS_MIGRATING;
    struct state_record state = primary->partition->replica.accepted;
    struct prefix_flush flush = {.stamp = primary->last_stamp + 1};
    /* By the ceiling, no later write is born so early that a flushed hint could beat it. */
    if (!hint_watch_clear(node))
        flush.born = state.born_ceiling = MAX(node->now_born, state.born_ceiling + 1);
    struct buffer list = {0};
    buffer_put(&list, state.flushes, (size_t)state.flush_count * PREFIX_FLUSH_BYTES);
    while (names.left && prefix_flushes_in(&list).count <= PREFIX_FLUSHES_MAX) {
        flush.name = prefix_name_decode(&names);
        prefix_flushes_add(&list, flush);
    }
    bool fits = !names.failed && prefix_flushes_valid(prefix_flushes_in(&list));
    if (fits) {
        if (primary_sole_voter(primary->partition))
            positions_note_lone_write(node);
        state_set_flushes(&state, &list);
        replicate_state(primary, state, true, 0, reply);
    }
    buffer_free(&list);
    return fits ? STATUS_OK : STATUS_TOO_MANY_FLUSHES;
}

void flush_forget_prefixes(struct primary *primary, uint64_t swept_stamp)
{
    struct state_record state = primary->partition->replica.accepted;
    struct buffer left = {0};
    for (size_t i = 0; i < state.flush_count; i++) {
        struct prefix_flush flush = prefix_flush_at(state_flushes(&state), i);
        if (flush.stamp > swept_stamp ||
            (flush.born && hint_watch_left(primary->node, primary->partition->index, flush.born) !=
                               HINTS_LEFT_NOWHERE))
            prefix_flush_encode(&left, &flush);
    }
    if (prefix_flushes_in(&left).count < state.flush_count) {
        state_set_flushes(&state, &left);
        replicate_state(primary, state, false, 0, (struct primary_reply){0});
    }
    buffer_free(&left);
}

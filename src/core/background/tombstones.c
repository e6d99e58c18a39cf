#include "core/background/tombstones.h"

#include <stdlib.h>

#include "core/primary/migration.h"
#include "core/primary/owners.h"
#include "core/replica/hint_watch.h"
#include "core/shared/retention.h"
#include "ring/ring.h"

/* Where eviction spares them, tombstones of this size may take one part in so many of a store. */
#define TOMBSTONE_BYTES 64
#define CAPACITY_SHARE 8

/* The tombstones that are to go next. */
struct tombstone_collection {
    uint64_t stamp;  /* those below this; 0 if none are chosen */
    uint64_t born;   /* none of them was born later */
    uint64_t offset; /* all were streamed by then */
    uint64_t chosen_us;
};

void tombstones_begin(struct primary *primary)
{
    primary->collection = must_calloc(1, sizeof *primary->collection);
}

void tombstones_end(struct primary *primary)
{
    free(primary->collection);
}

void tombstones_cancel_below(struct primary *primary, uint64_t floor)
{
    if (primary->collection->stamp <= floor)
        primary->collection->stamp = 0;
}

static uint64_t tombstones_of(const struct primary *primary)
{
    return store_summary(primary->node->store, primary->partition->index)->tombstones;
}

static uint64_t node_limit(const struct node *node)
{
    uint64_t capacity = node->retention->any_never ? store_capacity_bytes(node->store) : 0;
    return MIN(node->config->tombstone_limit,
               capacity ? capacity / CAPACITY_SHARE / TOMBSTONE_BYTES : UINT64_MAX);
}

/* Each of the partitions that a member owns on average has an equal share of the limit. */
static bool over_limit(const struct primary *primary)
{
    const struct node *node = primary->node;
    uint64_t members = ring_member_count(node->ring);
    uint64_t copies = node->identity.partitions * MIN(ring_replicas(node->ring), members);
    return tombstones_of(primary) * copies > node_limit(node) * members;
}

/* Those that are left must be a majority, so that every election finds one of them. */
static bool may_go_without(const struct primary *primary, unsigned lagging)
{
    const struct node *node = primary->node;
    const struct state_record *state = &primary->partition->replica.accepted;
    return over_limit(primary) && state->phase != PHASE_JOINT &&
           node->now.steady_us - primary->collection->chosen_us >= node->config->hint_age_us &&
           !(lagging & (1u << primary->self)) && voters_agree(state_voters(state), ~lagging);
}

/* False if the chosen tombstones must stay for now. */
static bool raise_floor(struct primary *primary, struct state_record *state)
{
    struct node *node = primary->node;
    struct tombstone_collection *collection = primary->collection;
    unsigned lagging =
        state_listed(state) & ~primary_durably_up_to_date(primary, collection->offset);
    enum hints_left hints = hint_watch_left(node, primary->partition->index, collection->born);
    if (hints == HINTS_LEFT_COMING || migration_running(node))
        return false;
    if (lagging || hints == HINTS_LEFT_AWAY) {
        if (!may_go_without(primary, lagging))
            return false;
        node->counters.forced_collections++;
        node->counters.hint_cutoffs += hints == HINTS_LEFT_AWAY;
    } else if (state->phase != PHASE_STABLE) {
        return false;
    }
    state->tombstones = collection->stamp;
    state_raise_born_floor(state, collection->born + 1);
    state->stale = (uint16_t)lagging;
    collection->stamp = 0;
    return true;
}

void tombstones_review(struct primary *primary)
{
    struct tombstone_collection *collection = primary->collection;
    struct state_record state = primary->partition->replica.accepted;
    unsigned compared = state.stale & primary_durably_up_to_date(primary, primary->state_offset);
    state.stale &= ~compared;
    bool unseals = migration_seal_expired(primary);
    state.sealed &= !unseals;
    if ((collection->stamp && raise_floor(primary, &state)) || compared || unseals)
        owners_propose(primary, &state, false);
    if (!collection->stamp && primary->last_row_stamp >= state.tombstones && tombstones_of(primary))
        *collection = (struct tombstone_collection){.stamp = primary->last_stamp + 1,
                                                    .born = primary_born(primary),
                                                    .offset = primary->last_offset,
                                                    .chosen_us = primary->node->now.steady_us};
}

#include "core/background/tombstones.h"

#include <stdlib.h>

#include "core/primary/owners.h"
#include "ring/ring.h"

/* The tombstones that are to go next. */
struct tombstone_collection {
    uint64_t stamp;  /* those below this; 0 if none are chosen */
    uint64_t born;   /* none of them was born later */
    uint64_t offset; /* all were streamed by then */
};

void tombstones_begin(struct primary *primary)
{
    primary->collection = must_calloc(1, sizeof *primary->collection);
}

void tombstones_end(struct primary *primary)
{
    free(primary->collection);
}

void tombstones_cancel(struct primary *primary)
{
    primary->collection->stamp = 0;
}

void tombstones_review(struct primary *primary)
{
    struct node *node = primary->node;
    struct partition *partition = primary->partition;
    struct state_record state = partition->replica.accepted;
    if (!primary->collection->stamp) {
        if (primary->last_row_stamp >= state.tombstones &&
            store_summary(node->store, partition->index)->tombstones) {
            primary->collection->stamp = primary->last_stamp + 1;
            primary->collection->born = primary_born(primary);
            primary->collection->offset = primary->last_offset;
        }
        return;
    }
    if (state.phase != PHASE_STABLE || ring_hint_floor(node->ring) <= primary->collection->born ||
        (state.owners & ~primary_durably_up_to_date(primary, primary->collection->offset)))
        return;
    state.tombstones = primary->collection->stamp;
    state.born_floor = MAX(state.born_floor, primary->collection->born + 1);
    primary->collection->stamp = 0;
    owners_propose(primary, &state, false);
}

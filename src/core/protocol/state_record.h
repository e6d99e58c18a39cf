/*
 * A partition's state record: who owns it, and which stamps are dead. It is replicated like a row,
 * under a stamp of its own, and is the first thing that a new primary writes.
 *
 * Owners change in three steps, each of them a record:
 *
 *   STABLE -> LEARNING (the future owners get every write and a copy of the rest, but no vote)
 *          -> JOINT    (everything needs a majority of the owners and one of the future owners)
 *          -> STABLE   (the future owners are the owners)
 */
#ifndef CORE_PROTOCOL_STATE_RECORD_H
#define CORE_PROTOCOL_STATE_RECORD_H

#include <sys/param.h>

#include "core/protocol/prefix_floor.h"
#include "core/protocol/prefix_flush.h"
#include "model/row.h"
#include "ring/api/limits.h"

/* A stamp is epoch:27 | sequence:36, so a later primary's stamps are all above an earlier one's. */
#define STAMP_SEQUENCE_BITS 36
#define STAMP_SEQUENCE_MAX ((UINT64_C(1) << STAMP_SEQUENCE_BITS) - 1)
#define EPOCH_MAX ((UINT32_C(1) << 27) - 1)

static inline uint32_t stamp_epoch(uint64_t stamp)
{
    return (uint32_t)(stamp >> STAMP_SEQUENCE_BITS);
}

static inline uint64_t stamp_first(uint32_t epoch)
{
    return (uint64_t)epoch << STAMP_SEQUENCE_BITS;
}

/* The stamp of an epoch's first record. Partitions start apart, so that tokens seldom coincide. */
static inline uint64_t stamp_opening(uint32_t epoch, uint32_t partition)
{
    return stamp_first(epoch) | (uint64_t)partition << 20;
}

/* A node keeps its slot for as long as it is listed. Sets of nodes are masks of slots. */
#define STATE_SLOTS (2 * REPLICAS_MAX)
#define NO_SLOT STATE_SLOTS /* its bit is in no mask */

#define FOR_EACH_BIT(slot, mask)                                                       \
    for (unsigned slot##_rest = (mask), slot; /* NOLINT(bugprone-macro-parentheses) */ \
         slot##_rest && ((slot) = (unsigned)__builtin_ctz(slot##_rest), true);         \
         slot##_rest &= slot##_rest - 1)

static inline unsigned mask_count(unsigned mask)
{
    unsigned count = 0;
    for (; mask; mask &= mask - 1)
        count++;
    return count;
}

enum state_phase {
    PHASE_STABLE,
    PHASE_LEARNING,
    PHASE_JOINT,
};

/* The two sets of which a majority is needed. They are the same except in PHASE_JOINT. */
struct voters {
    uint16_t first, second;
};

/* A view of its two lists, unless it is written only by state_hold. */
struct state_record {
    /* The stamp of the last record that changed what a read may answer, or began an epoch. */
    uint64_t changed;
    uint64_t horizon;    /* rows stamped below this are dead */
    uint64_t tombstones; /* tombstones stamped below this are forgotten */
    uint32_t flush_at_s; /* a delayed flush_all; 0 is none */
    uint16_t owners, future;
    uint16_t stale; /* slots that may have rows whose tombstones are forgotten */
    uint8_t phase;
    bool syncs;            /* an owner is away, so no write counts before its sync */
    bool sealed;           /* rows have gone during a migration, so no key counts as undecided */
    uint16_t flush_count;  /* of `flushes` */
    uint64_t born_ceiling; /* no offer born after this has been applied */
    uint64_t born_floor;   /* an offer born before this may have lost to a row that is gone */
    uint64_t never_floor;  /* the same for the keys that `floors` lists, if that has a lower one */
    uint64_t stamp;
    uint64_t ring_version; /* of the placement that `future` follows */
    /*
     * Counts the changes of voters. One is committed before the next is made, so no state that
     * descends from this one is more than one behind it. It is 0 while the founder is alone.
     */
    uint64_t configuration;
    uint64_t shared_born;   /* when the founder ceased to be alone */
    const uint8_t *flushes; /* see prefix_flush.h */
    const uint8_t *floors;  /* see prefix_floor.h */
    uint16_t floors_bytes;
    uint64_t ids[STATE_SLOTS];
};

/* What every partition is before its first record. */
struct state_record state_initial(uint64_t founder);
/* Assigns, and gives `held` lists of its own. It is all zeroes or from state_initial at first. */
void state_hold(struct state_record *held, const struct state_record *state);
void state_release(struct state_record *held);
unsigned state_slot(const struct state_record *state, uint64_t id);
/* Starts, redirects or calls off a move towards `ids`. False if that is the plan already. */
bool state_plan(struct state_record *state, const uint64_t *ids, unsigned count);
/* Leaves only `owners` listed, and no move. */
void state_conclude(struct state_record *state, unsigned owners);
void state_encode(struct buffer *out, const struct state_record *state);
bool state_decode(struct reader *in, struct state_record *state);
/* A state as release 0.1 stored it. `lone` if the ring has one member. */
bool state_decode_version_1(struct reader *in, uint64_t founder, bool lone,
                            struct state_record *state);

static inline struct reader state_floors(const struct state_record *state)
{
    return reader_of(state->floors, state->floors_bytes);
}

static inline void state_set_floors(struct state_record *state, struct reader list)
{
    state->floors_bytes = (uint16_t)list.left;
    state->floors = list.left ? list.next : NULL;
}

/* An offer of that key that was born before this may have lost to a row that is gone. */
static inline uint64_t state_born_floor(const struct state_record *state, const uint8_t *key,
                                        size_t size)
{
    uint64_t listed = prefix_floors_over(state_floors(state), key, size).born;
    return MIN(state->born_floor, MAX(state->never_floor, listed));
}

/* For every key. */
static inline void state_raise_born_floor(struct state_record *state, uint64_t born)
{
    if (born >= state->born_floor)
        state_set_floors(state, (struct reader){0});
    state->born_floor = MAX(state->born_floor, born);
    state->never_floor = MAX(state->never_floor, born);
}

static inline unsigned state_listed(const struct state_record *state)
{
    return state->owners | state->future;
}

static inline struct voters state_voters(const struct state_record *state)
{
    return (struct voters){state->owners,
                           state->phase == PHASE_JOINT ? state->future : state->owners};
}

static inline unsigned voters_all(struct voters voters)
{
    return voters.first | voters.second;
}

static inline bool state_sole_voter(const struct state_record *state, uint64_t id)
{
    return voters_all(state_voters(state)) == 1u << state_slot(state, id);
}

static inline bool mask_majority(unsigned set, unsigned mask)
{
    return !(set & ~mask) || mask_count(set & mask) * 2 > mask_count(set);
}

static inline bool voters_agree(struct voters voters, unsigned mask)
{
    return mask_majority(voters.first, mask) &&
           (voters.second == voters.first || mask_majority(voters.second, mask));
}

/* Whether `state` comes of a history that `other` has left behind, whatever their stamps. */
static inline bool state_obsolete(const struct state_record *state,
                                  const struct state_record *other)
{
    return state->configuration + 1 < other->configuration;
}

static inline bool state_supersedes(const struct state_record *state,
                                    const struct state_record *other)
{
    return state_obsolete(other, state) ||
           (state->stamp > other->stamp && !state_obsolete(state, other));
}

static inline bool state_keeps(const struct state_record *state, const struct row *row)
{
    return row->stamp >= state->horizon &&
           (!(row->marks & ROW_TOMBSTONE) || row->stamp >= state->tombstones);
}

/*
 * Whether a replica's row counts when the electors are reconciled. Below the floor a stale one's
 * does not: a majority of the owners had every row up to there, and one of them is an elector.
 */
static inline bool state_trusts(const struct state_record *state, unsigned slot, uint64_t stamp)
{
    return !(state->stale & (1u << slot)) || stamp >= state->tombstones;
}

static inline struct prefix_flushes state_flushes(const struct state_record *state)
{
    return (struct prefix_flushes){state->flushes, state->flush_count};
}

static inline void state_set_flushes(struct state_record *state, const struct buffer *list)
{
    state->flush_count = (uint16_t)prefix_flushes_in(list).count;
    state->flushes = state->flush_count ? list->bytes : NULL;
}

static inline bool state_flush_due(const struct state_record *state, uint32_t now_s)
{
    return state->flush_at_s && state->flush_at_s <= now_s;
}

#endif

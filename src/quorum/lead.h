/*
 * The primary of one partition for one epoch.
 *
 *   lead.c       its beginning and end, and its followers
 *   operation.c  evaluates commands, one key at a time
 *   commit.c     streams what they wrote, and commits it in order
 *   steward.c    the periodic work: attach, move, hand over, collect
 *
 * Invariants:
 * - Its stamps are above those of all earlier epochs, so a blind write needs no look at the key.
 * - Until the partition is settled, a key that it has not written is read from all its electors
 *   first, and written again if they differ. It takes rows from nobody else, ever: a row that only
 *   another replica has is an orphan, and is overwritten.
 * - Entries commit in order, and a pending entry is never given up short of stepping down.
 */
#ifndef QUORUM_LEAD_H
#define QUORUM_LEAD_H

#include "quorum/witness.h"

struct follower {
    struct contact *contact; /* NULL unless attached */
    uint64_t first;          /* the ordinal of the record that attached it */
    uint64_t attached;       /* that record's stamp */
    uint64_t attached_us;
    uint64_t lease_until_us, vouched_until_us;
    uint64_t leased_keys; /* the contact's, as of its lease */
    uint64_t missed;      /* writes that it is owed */
    uint64_t compare_at_us;
    struct comparison *comparison;
};

struct lead {
    struct node *node;
    struct partition *partition;
    uint64_t last_stamp, last_row_stamp;
    uint64_t last_ordinal, state_ordinal;
    STAILQ_HEAD(, pending) pendings;
    LIST_ENTRY(lead) committing;
    TAILQ_HEAD(, operation) waiting;
    uint32_t epoch, previous_epoch;
    uint32_t next_expiry_s; /* no row expires before this */
    unsigned self;          /* slot */
    unsigned remote;        /* slots of the attached followers, this node apart */
    unsigned in_step;       /* slots that have every row, durably up to their comparison */
    unsigned skipped;       /* slots that are being spared rows */
    unsigned unsettled;     /* slots of the electors that are still to be compared */
    unsigned early;         /* pendings that may be answered before they commit */
    unsigned chores;        /* waiting operations that no client asked for */
    bool established, retiring, sweeping;
    uint64_t leases_until_us; /* the latest of its followers' */
    uint64_t commit_at_us;    /* leases of earlier epochs have run out by then */
    struct follower followers[STATE_SLOTS];

    struct contact *electors[STATE_SLOTS]; /* this node apart */
    unsigned elector_count, elector_slots;
    uint64_t successor;
    uint64_t sweep_at_us, sweep_position;
    struct eviction *eviction;
    struct {
        uint64_t stamp, born, ordinal;
    } collection; /* tombstones below this may go once it is safe */
};

static inline struct lead *lead_of(const struct partition *partition, uint32_t epoch)
{
    struct lead *lead = partition->lead;
    return lead && lead->epoch == epoch && lead->established && !lead->retiring ? lead : NULL;
}

/* The birth of a value written now: no earlier than that of any offer applied before. */
static inline uint64_t lead_born(const struct lead *lead)
{
    return MAX(lead->partition->accepted.born_ceiling, lead->node->now_born);
}

#define USUAL_SLOTS 0x7 /* of three owners */

static inline void lead_prefetch(const struct lead *lead)
{
    if (lead) {
        cache_prefetch(lead);
        cache_prefetch(&lead->epoch);
        cache_prefetch(&lead->leases_until_us);
        FOR_EACH_BIT (slot, USUAL_SLOTS)
            cache_prefetch(&lead->followers[slot]);
    }
}

/* ---- lead.c ---- */

struct victory {
    uint32_t epoch;
    unsigned electors; /* slots */
    uint64_t commit_at_us;
};

void lead_begin(struct node *node, struct partition *partition, const struct state *state,
                const struct victory *victory);
/* Takes no more commands, and steps down in favour of `successor` once all are answered. */
void lead_retire(struct lead *lead, uint64_t successor);
/* Does nothing if the partition has no lead. */
void lead_step_down(struct node *node, struct partition *partition);
/* Frees the lead and tells nobody. */
void lead_close(struct lead *lead);
void lead_detach(struct lead *lead, unsigned slot);
/* The elector in `slot` has the same rows as this node. */
void lead_note_settled(struct lead *lead, unsigned slot);
/* NO_SLOT unless the contact is an attached follower. */
unsigned lead_slot(const struct lead *lead, const struct contact *contact);
/* The slots of this node and of the attached followers that answer. */
unsigned lead_up(const struct lead *lead);
/* Those in step that have also synced everything up to `ordinal`. */
unsigned lead_durably_in_step(const struct lead *lead, uint64_t ordinal);
/* Those of them whose disks have not stalled. */
unsigned lead_working(const struct lead *lead);
/* Whether this node is unfit to lead, and a majority is fit without it. */
bool lead_should_yield(const struct lead *lead);
/* ROOM_AMPLE, ROOM_FULL or ROOM_BACKLOGGED, for enough owners to make a majority and
 * `write_quorum`. */
enum room lead_room_for(const struct lead *lead, unsigned write_quorum);
/* The followers that are full, if a row can do without them. */
unsigned lead_spared(const struct lead *lead, unsigned write_quorum);
/* Those that were spared rows, and have room again. */
unsigned lead_resumable(const struct lead *lead);

static inline enum room lead_room(const struct lead *lead)
{
    return lead_room_for(lead, QUORUM_MAJORITY);
}

bool lead_on_reject(struct node *node, const struct delivery *delivery);

/* ---- commit.c ---- */

enum outcome {
    OUTCOME_ANSWERED,
    OUTCOME_BOUNCED,   /* this attempt did nothing: try the next primary */
    OUTCOME_UNDECIDED, /* it may have happened: the next primary can tell */
};

/* Where an answer goes. */
struct asker {
    struct contact *contact;
    uint64_t tag;
    uint32_t session;
    uint8_t attempt;
};

/* `result` is NULL unless the outcome is OUTCOME_ANSWERED. */
void asker_answer(struct node *node, const struct asker *asker, enum outcome outcome,
                  const struct result *result);

/* An entry's answer; either pointer being NULL means that nobody waits. */
struct answer {
    const struct asker *asker;
    const struct result *result;
};

/* `row->stamp` must be last_stamp + 1. With `may_be_early`, a W below a majority is honoured. */
void commit_row(struct lead *lead, const struct store_key *key, const struct row *row,
                struct policy policy, bool may_be_early, struct answer answer);
/* Writes a row that no client asked for, under a fresh stamp. NULL writes a tombstone. */
void commit_rewrite(struct lead *lead, const struct store_key *key, const struct row *row,
                    uint64_t tombstone_born, struct answer answer);
/* Stamps and writes the state, and attaches the slots in `attach` with it. */
void commit_state(struct lead *lead, struct state state, bool changes_reads, unsigned attach,
                  struct answer answer);
/* Streams the ticket of a refused set, so that no later primary runs it after its followers. */
void commit_refusal(struct lead *lead, struct answer answer);
/* Answers once all before it has committed and, unless `confirmed`, a majority has been heard. */
void commit_wait(struct lead *lead, bool confirmed, struct answer answer);
/* Ends this turn's stream to the followers with a mark. Returns the ordinal that it covers. */
uint64_t commit_ask_followers(struct lead *lead, unsigned mark_flags);
/* The slots that have received that much, or have since been attached with all that matters. */
unsigned commit_received(const struct lead *lead, uint64_t ordinal);
/* Whether those and this node are a majority and every lease holder, under a committed state. */
bool commit_covered(const struct lead *lead, unsigned slots);
/* False if the oldest entry needs a follower that is gone. */
bool commit_possible(const struct lead *lead);
/* Drops every pending entry; with `tell`, its asker hears that it is undecided. */
void commit_abandon(struct lead *lead, bool tell);
/* Ends this turn's records to `contact` with a mark. */
void commit_mark(struct node *node, struct contact *contact);
void commit_note_ack(struct node *node, struct contact *from, uint64_t written, uint64_t synced);
void commit_advance(struct node *node);
void commit_close(struct node *node);
bool commit_on_received(struct node *node, const struct delivery *delivery);
bool commit_on_ack(struct node *node, const struct delivery *delivery);

/* ---- operation.c ---- */

struct order {
    struct command command;
    struct store_key key;
    struct asker asker;
    struct policy policy;
    uint32_t epoch;
    uint32_t first_epoch; /* of an earlier attempt that may have happened, or 0 */
    uint64_t since;       /* that attempt's stamp would be above this */
    uint32_t client;
    uint8_t intent; /* the attempt under which it was granted one, or 0 */
    uint64_t place; /* among the commands on its key; set by operation_submit */
};

struct peeked;

/* True if it has run, and waits for its commit at most. */
bool operation_submit(struct node *node, struct order *order);
/* Runs the commands that waited for an intent on this hash. */
void operation_wake(struct lead *lead, uint64_t hash);
/* Settles a key, and writes it again if its stamp is below `rewrite_below`. */
void operation_chore(struct lead *lead, const struct store_key *key, uint64_t rewrite_below);
/* Tries again those that wait for room or a slice, and ends those that have waited too long. */
void operation_review(struct lead *lead);
/* Drops every waiting operation; with `tell`, its asker is bounced. */
void operation_abandon(struct lead *lead, bool tell);
void operation_on_peeked(struct node *node, const struct peeked *peeked);
bool operation_on_forward(struct node *node, const struct delivery *delivery);

/* ---- steward.c ---- */

void steward_review(struct lead *lead);
/* Kills every row written so far, if a delayed flush has come due. */
void steward_flush_if_due(struct lead *lead);
void steward_flush(struct lead *lead, uint32_t at_s, struct answer answer);
/* True if the owners, the primary and the replicas are all as they should be. */
bool steward_at_rest(const struct lead *lead);
/* Who could take over from a node that stops; 0 if nobody. */
uint64_t steward_stand_in(const struct lead *lead);

#endif

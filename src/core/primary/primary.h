/*
 * The primary of one partition for one epoch: its state, and questions about its followers. Only
 * this folder writes it.
 *
 *   NONE -> ELECTED -> SERVING <-> SOLE_VOTER
 *              |          '-----.-----'
 *              v                v
 *           ABORTING ------> RETIRING -> NONE      (ABORTING may also end at once)
 *
 * Invariants:
 * - Its stamps are above those of all earlier epochs, so a blind write needs no look at the key.
 * - Until the partition is reconciled, a key that it has not written is read from all its electors
 *   first, and written again if they differ. It takes rows from nobody else, ever: a row that only
 *   another replica has is an orphan, and is overwritten.
 * - Entries commit in order, and an entry is never given up short of stepping down.
 */
#ifndef CORE_PRIMARY_PRIMARY_H
#define CORE_PRIMARY_PRIMARY_H

#include "core/protocol/request_messages.h"
#include "core/replica/partition.h"

enum primary_state {
    PRIMARY_NONE,
    PRIMARY_ELECTED,    /* its first state record has not committed */
    PRIMARY_SERVING,    /* that has, so the epoch is established */
    PRIMARY_SOLE_VOTER, /* it serves, and needs nobody's word that it still leads */
    PRIMARY_ABORTING,   /* it is giving up an epoch that is not established */
    PRIMARY_RETIRING,   /* it takes no more commands, and steps down once all are answered */
    PRIMARY_STATES,
};

struct follower {
    struct contact *contact; /* NULL unless attached */
    uint64_t first;          /* the offset of the record that attached it */
    uint64_t attached;       /* that record's stamp */
    uint64_t attached_us;
    uint64_t streamed_after; /* it has been sent every row with a higher stamp */
    uint64_t lease_until_us, supported_until_us;
    uint64_t leased_keys; /* the contact's, as of its lease */
    uint64_t missed;      /* writes that it is owed */
};

struct primary {
    struct node *node;
    struct partition *partition;
    uint64_t last_stamp, last_row_stamp;
    uint64_t last_offset, state_offset;       /* of its last entry, and of its last state record */
    STAILQ_HEAD(, replication_entry) entries; /* not yet committed, oldest first */
    LIST_ENTRY(primary) committing;
    TAILQ_HEAD(, primary_operation) waiting;
    uint64_t expiring_writes; /* rows with a TTL that it has written */
    uint32_t epoch;
    uint32_t previous_epoch;  /* if the electors can say what became of its commands; else 0 */
    uint32_t next_expiry_s;   /* no row expires before this */
    unsigned self;            /* slot */
    unsigned remote;          /* slots of the attached followers, this node apart */
    unsigned up_to_date;      /* slots that have every row, durably up to their comparison */
    unsigned skipped;         /* slots that are being spared rows */
    unsigned unreconciled;    /* slots of the electors that are still to be compared */
    unsigned early;           /* entries that may be answered before they commit */
    unsigned rewrites;        /* waiting operations that no client asked for */
    uint64_t leases_until_us; /* the latest of its followers' */
    uint64_t commit_at_us;    /* leases of earlier epochs have run out by then */
    struct follower followers[STATE_SLOTS];

    struct contact *electors[STATE_SLOTS]; /* this node apart */
    unsigned elector_count, elector_slots;
    uint64_t stalled_offset; /* of the barrier that it sent on finding its disk stalled, or 0 */
    uint64_t successor;

    /* What the background tasks keep for this epoch. Each is its task's own. */
    struct anti_entropy *anti_entropy;
    struct expiry *expiry;
    struct tombstone_collection *collection;
    struct eviction *eviction; /* NULL unless one is under way */
};

/* All that a primary tells the parts above it. The node fills it in. */
struct primary_callbacks {
    /* To this node's own coordinator, in place of a message. */
    void (*result)(struct node *node, const struct message_result *message);
    void (*verdict)(struct node *node, struct contact *from, const struct partition *partition,
                    const struct message_verdict *message);

    /* To the background tasks. */
    void (*began)(struct primary *primary);
    /* From here on the follower is sent every row, and can be compared. */
    void (*follower_joined)(struct primary *primary, unsigned slot);
    /* It no longer is, so a comparison with it would prove nothing. */
    void (*follower_left)(struct primary *primary, unsigned slot);
    void (*stopped_serving)(struct primary *primary);
    void (*ended)(struct primary *primary);
};

/* What all the primaries of a node share. */
struct primaries {
    const struct primary_callbacks *callbacks;
    uint64_t offset;                 /* numbers the entries of all partitions in one sequence */
    LIST_HEAD(, primary) committing; /* those that have entries */
    STAILQ_HEAD(, replication_entry) spare_entries;
    bool commit_due;
};

static inline bool primary_sole_voter(const struct partition *partition)
{
    return partition->primary_state == PRIMARY_SOLE_VOTER;
}

static inline bool primary_serving(const struct partition *partition)
{
    return partition->primary_state == PRIMARY_SERVING || primary_sole_voter(partition);
}

static inline bool primary_established(const struct primary *primary)
{
    return primary_serving(primary->partition) ||
           primary->partition->primary_state == PRIMARY_RETIRING;
}

static inline bool primary_retiring(const struct primary *primary)
{
    return primary->partition->primary_state >= PRIMARY_ABORTING;
}

/* NULL unless this node serves the partition in that epoch. */
static inline struct primary *primary_of(const struct partition *partition, uint32_t epoch)
{
    return primary_serving(partition) && partition->primary->epoch == epoch ? partition->primary
                                                                            : NULL;
}

/* The birth of a value written now: no earlier than that of any offer applied before. */
static inline uint64_t primary_born(const struct primary *primary)
{
    return MAX(primary->partition->replica.accepted.born_ceiling, primary->node->now_born);
}

#define USUAL_SLOTS 0x7 /* of three owners */

static inline void primary_prefetch(const struct primary *primary)
{
    if (primary) {
        cache_prefetch(primary);
        cache_prefetch(&primary->epoch);
        cache_prefetch(&primary->leases_until_us);
        FOR_EACH_BIT (slot, USUAL_SLOTS)
            cache_prefetch(&primary->followers[slot]);
    }
}

/* Brings `next_expiry_s` forward to a row's expiry. */
static inline void primary_note_expiry(struct primary *primary, uint32_t expires_s)
{
    if (expires_s && expires_s < primary->next_expiry_s)
        primary->next_expiry_s = expires_s;
}

/* A node never leads a partition and follows another's stream of it. */
void primary_move(struct partition *partition, enum primary_state to);
/* The callbacks outlive the node. */
void primaries_open(struct node *node, const struct primary_callbacks *callbacks);
/* After replication_close. */
void primaries_close(struct node *node);
/* An entry may have become able to commit. */
void primaries_reconsider(struct node *node);
/* The second step of prefetching all that a command on this hash will touch. */
void primaries_prefetch(const struct node *node, uint64_t hash);
/* The caller is about to see every row, and to note each expiry. */
void primary_forget_expiries(struct primary *primary);
void primary_set_up_to_date(struct primary *primary, unsigned slot, bool up_to_date);
/* NO_SLOT unless the contact is an attached follower. */
unsigned primary_slot(const struct primary *primary, const struct contact *contact);
/* The slots of this node and of the attached followers that answer. */
unsigned primary_up(const struct primary *primary);
/* The followers that answer and are up to date are owed nothing. */
void primary_clear_missed(struct primary *primary);
/* The slots up to date that have also synced everything up to `offset`. */
unsigned primary_durably_up_to_date(const struct primary *primary, uint64_t offset);
/* The slots of primary_up whose disks have not stalled. */
unsigned primary_working(const struct primary *primary);
/* Whether writers may be waiting for an eviction on this node or a follower. */
bool primary_owner_evicting(const struct primary *primary);
/* Whether this node is unfit to lead, and a majority is fit without it. */
bool primary_should_yield(const struct primary *primary);
/*
 * ROOM_AMPLE, ROOM_FULL or ROOM_BACKLOGGED, for enough owners to make a majority and
 * `write_quorum`.
 */
enum room primary_room_for(const struct primary *primary, unsigned write_quorum);
/*
 * The followers that a row is not sent to, if it can do without them: those that are full, and
 * those that are down or have a sick disk, where it would have to wait for them.
 */
unsigned primary_spared(const struct primary *primary, const struct row *row,
                        unsigned write_quorum);
/* The followers that were spared rows, and can take them again. */
unsigned primary_resumable(const struct primary *primary);

#endif

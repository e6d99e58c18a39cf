/*
 * The primary's log: stamps a row or a state record, stores it, streams it to the followers and
 * queues an entry for commit.h. It writes the primary's stamps and entries, and each contact's
 * `to`.
 */
#ifndef CORE_PRIMARY_REPLICATION_H
#define CORE_PRIMARY_REPLICATION_H

#include "core/primary/primary.h"
#include "core/primary/proposal.h"

/* How far writes that were answered early may run ahead of their commit. */
#define EARLY_MAX 1024

/* Which lease holders must have an entry. */
enum lease_holders {
    HOLDERS_NONE,
    HOLDERS_UNLIKE, /* those that lease other keys than this node does, and so perhaps this one */
    HOLDERS_ALL,
};

/* A write, a state record or a mere answer that awaits its commit. */
struct replication_entry {
    STAILQ_ENTRY(replication_entry) next;
    uint64_t offset;      /* 0 if it needs no acknowledgement */
    uint64_t stamp;       /* the last that was given out, up to and including this entry */
    struct voters voters; /* as they were when it was made */
    uint8_t write_quorum, durability;
    uint16_t skipped; /* slots that were not sent its row */
    bool early, syncs;
    uint8_t awaits_holders;
    struct state_record *state; /* NULL unless it is a state record */
    struct reply_to reply_to;   /* no contact: nobody waits */
    struct result result;
};

/* Drops the oldest entry. */
void replication_pop(struct primary *primary);
/* Has this turn's stream to the followers end with a barrier. Returns the offset that it covers. */
uint64_t replication_ask_followers(struct primary *primary, unsigned barrier_flags);
/* Has the followers and this node sync all that they have been sent, and say so. */
void replication_ask_sync(struct primary *primary);
/*
 * `row->stamp` must be last_stamp + 1. `delta` is NULL, or makes the row of the one in RAM. With
 * `may_be_early`, a W below a majority is honoured.
 */
void replicate_row(struct primary *primary, const struct store_key *key, const struct row *row,
                   const struct delta *delta, struct policy policy, bool may_be_early,
                   struct primary_reply reply);
/* Writes a row that no client asked for, under a fresh stamp. NULL writes a tombstone. */
void replicate_rewrite(struct primary *primary, const struct store_key *key, const struct row *row,
                       uint64_t tombstone_born, struct primary_reply reply);
/* Stamps and writes the state, and attaches the slots in `attach_slots` with it. */
void replicate_state(struct primary *primary, struct state_record state, bool changes_reads,
                     unsigned attach_slots, struct primary_reply reply);
/*
 * Streams the request id of a refused set, so that no later primary runs it after the client's
 * next.
 */
void replicate_refusal(struct primary *primary, struct primary_reply reply);
/* Answers once all before it has committed and, unless `confirmed`, a majority has been heard. */
void replicate_wait(struct primary *primary, bool confirmed, struct primary_reply reply);
/* Makes the writes in flight that wait for some lease holders wait for all. */
void replication_await_all_holders(struct primary *primary);
/* Drops every entry; with `tell`, its coordinator hears that it is undecided. */
void replication_abandon(struct primary *primary, bool tell);
/* Ends this turn's stream to the contact with a barrier, if an entry has asked for one. */
void replication_send_barrier(struct node *node, struct contact *contact);
void replication_close(struct node *node);

#endif

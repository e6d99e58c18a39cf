/*
 * The replica: what a node keeps of each partition, and its end of each primary's stream.
 *
 * A primary attaches a replica with a state record, and then sends it every write in order. The
 * replica acknowledges marks, not records. Whenever it stops following a partition it says so with
 * a REJECT, which the link delivers before any later acknowledgement. So an acknowledged mark
 * means: "I have all that you sent before it, and I have promised no higher epoch."
 *
 * Two facts about the whole node are stored beside the partitions' states:
 *   loose    it has acknowledged writes before syncing them, so a reboot may have lost some;
 *   vouches  leases may rest on its word, so after a restart it must assume that some still do.
 */
#ifndef QUORUM_REPLICA_H
#define QUORUM_REPLICA_H

#include "quorum/witness.h"

enum mark_flag {
    MARK_DUE = 1 << 0,
    MARK_SYNC = 1 << 1,    /* sync now, and say when that is done */
    MARK_LOOSE = 1 << 2,   /* an acknowledgement before the sync will be relied on */
    MARK_RECEIPT = 1 << 3, /* say at once that it has come; alone, it asks for nothing else */
};

/* What a state record does to the follower that it is sent to. */
enum attachment {
    ATTACHMENT_KEPT,
    ATTACHMENT_NEW,
    ATTACHMENT_RESUMED, /* no more rows are skipped */
};

/* Loads the stored states. False if one cannot be read. */
bool replica_open(struct node *node);
void replica_save(struct node *node, const struct partition *partition);
/* The first leaves the sync to the flush interval. */
void replica_put_node(struct node *node);
void replica_save_node(struct node *node);

/* Not yet saved. */
void replica_promise(struct partition *partition, uint32_t epoch);
void replica_accept(struct node *node, struct partition *partition, const struct state *state);
/* Applies a committed state's floors, or gives the partition up if the state leaves it out. */
void replica_conform(struct node *node, struct partition *partition, const struct state *state);
/* Stops following the partition's stream, and tells the source. */
void replica_detach(struct node *node, struct partition *partition);
void replica_set_filled(struct node *node, struct partition *partition);

void replica_mark(struct node *node, struct contact *from, uint64_t ordinal, unsigned flags);
/* Holds back the frame begun at `start` until the journal, as it is now, is written or synced. */
void replica_end_after_journal(struct node *node, struct contact *to, size_t start, bool synced);
/* Acknowledges, and sends what was held, as far as the journal has come. */
void replica_acknowledge(struct node *node, struct contact *to);

bool replica_on_write(struct node *node, const struct delivery *delivery);
bool replica_on_refused(struct node *node, const struct delivery *delivery);
bool replica_on_skipped(struct node *node, const struct delivery *delivery);
bool replica_on_state(struct node *node, const struct delivery *delivery);
bool replica_on_mark(struct node *node, const struct delivery *delivery);
bool replica_on_committed(struct node *node, const struct delivery *delivery);

#endif

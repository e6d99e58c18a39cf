/*
 * The replica: stores its promise and its state record, and takes the stream of the primary that it
 * follows. It writes struct replica and the partition's rows.
 *
 * A primary attaches a replica with a state record, and then sends it every write in order. Whether
 * to follow a primary is for role/follow.h to decide.
 */
#ifndef CORE_REPLICA_REPLICA_H
#define CORE_REPLICA_REPLICA_H

#include "core/protocol/stream_messages.h"
#include "core/replica/partition.h"
#include "core/shared/delivery.h"

/* How long support for a primary lasts, and how long its giver honours it: see primary/lease.h. */
#define LEASE_US (350 * MILLISECOND_US)
#define LEASE_HONOURED(duration_us) ((duration_us) + (duration_us) / 5)
#define LEASE_HONOURED_US LEASE_HONOURED(LEASE_US)

/* Rows up to that stamp are known to be committed. */
static inline void replica_commit(struct partition *partition, uint64_t stamp)
{
    partition->replica.committed = MAX(partition->replica.committed, stamp);
}

/* 0 gives the lease up. */
static inline void replica_set_lease(struct partition *partition, uint64_t until_us)
{
    partition->replica.lease_until_us = until_us;
}

/* No primary that this replica helps to elect may commit before then. */
static inline void replica_support(struct partition *partition, uint64_t until_us)
{
    partition->replica.supported_until_us = until_us;
}

/* What `missed_below` is for a replica that may have missed anything of the epoch it promised. */
static inline uint64_t replica_epoch_end(const struct partition *partition)
{
    return stamp_first(partition->replica.promised) | STAMP_SEQUENCE_MAX;
}

void replica_save(struct node *node, const struct partition *partition);
/* Loads the node record and every replica's. False if one cannot be read. */
bool replicas_load(struct node *node);
/* Not yet saved. */
void replica_promise(struct partition *partition, uint32_t epoch);
void replica_accept(struct node *node, struct partition *partition,
                    const struct state_record *state);
/* Applies the floors of a committed state record that lists this node. */
void replica_set_floors(struct node *node, const struct partition *partition,
                        const struct state_record *state);
/* Drops all of a detached replica but `state`, from which a node that missed the move can learn. */
void replica_give_up(struct node *node, struct partition *partition,
                     const struct state_record *state);
/* Of a detached replica. Its rows stay, since the whole ring may have been restored. */
void replica_roll_back(struct node *node, struct partition *partition);
/* Before a new primary's state is accepted: drops rows that would bring the dead back. */
void replica_drop_stale_rows(struct node *node, struct partition *partition,
                             const struct state_record *state);
/* Tells a primary that this replica does not follow it from the stamp `attached`. */
void replica_reject(struct contact *to, const struct partition *partition, uint64_t attached);
/* Starts to follow the primary that sent `state`. The replica has promised its epoch. */
void replica_attach(struct node *node, struct partition *partition, struct contact *source,
                    const struct state_record *state);
/* Its primary, on this node or another, has gone. */
void replica_lose_primary(struct partition *partition);
/* Stops following the partition's stream, and tells the source. */
void replica_detach(struct node *node, struct partition *partition);
/* It has all the rows of its source or, on the primary, of the electors. */
void replica_set_up_to_date(struct node *node, struct partition *partition);
bool replica_on_write(struct node *node, const struct delivery *delivery);
/*
 * Makes the row before anything later from that node is handled, so that no acknowledgement covers
 * a row that it lacks. Without the base it stops following, and is compared.
 */
bool replica_on_delta(struct node *node, const struct delivery *delivery);
bool replica_on_refused(struct node *node, const struct delivery *delivery);
bool replica_on_skipped(struct node *node, const struct delivery *delivery);
/* Takes a state record of the stream, if it follows the sender. */
void replica_take_state(struct node *node, const struct delivery *delivery,
                        const struct message_state *message, struct reader intents);
bool replica_on_committed(struct node *node, const struct delivery *delivery);

#endif

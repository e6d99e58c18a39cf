/*
 * What a node stores about all its replicas together, and the journal positions that go with it.
 * It belongs to the journal, and to no partition. Only this folder writes it.
 */
#ifndef CORE_REPLICA_NODE_RECORD_H
#define CORE_REPLICA_NODE_RECORD_H

#include "core/replica/runs.h"

#define STORED_VERSION 2 /* of this record and of each replica's */

struct node_record {
    bool
        acks_unsynced; /* it has acknowledged writes before their sync, so a reboot may lose some */
    bool supports_leases; /* leases may rest on its word, even after a restart */
    struct runs runs;

    /* Journal positions; not stored. */
    uint64_t unsynced_acks_from; /* once this is synced, it may acknowledge before a sync */
    uint64_t support_from;       /* once this is synced, it may support a lease */
    uint64_t sync_wanted;
    uint64_t relied; /* of the last thing that others may count on */
    uint64_t time_saved, time_due_us;
};

void node_record_open(struct node *node);
void node_record_close(struct node *node);
/* Syncs all that the journal has, and has the disk watch wait for that. */
void node_record_sync(struct node *node);
/* Stores it, and leaves the sync to the flush interval. */
void node_record_put(struct node *node);
/* Stores and syncs it. */
void node_record_save(struct node *node);
unsigned stored_version_decode(struct reader *in);
/* False if it cannot be read. Says whether writes that were acknowledged unsynced may be gone. */
bool node_record_load(struct node *node, bool *lost_unsynced);
/* It may support a lease only once it is on disk that it does. The first call starts on that. */
bool node_record_may_support(struct node *node);
/* A draining node takes no row, so once this is synced it has lost nothing. */
void node_record_save_last(struct node *node);
/*
 * Renews the stored time if that is due, in one write with the turn's rows. Idle, it writes none.
 */
void node_record_keep_time(struct node *node);

#endif

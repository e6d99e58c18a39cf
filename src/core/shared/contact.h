/*
 * What a node keeps about another node, or about itself. All of it is for the pair of nodes, and
 * none for one partition. Each group of fields names the one part that writes it; contacts.c resets
 * them when a link ends.
 */
#ifndef CORE_SHARED_CONTACT_H
#define CORE_SHARED_CONTACT_H

#include <sys/queue.h>

#include "base/fifo.h"
#include "model/room.h"
#include "ring/api/peer.h"

/* The stream to it, by the offsets of struct primaries. Written by primary/. */
struct contact_stream_out {
    uint8_t barrier_flags; /* of the barrier that is to end this turn; 0 for none */
    uint64_t barrier;      /* the last that it was asked to acknowledge */
    uint64_t received, written, synced;
    uint64_t barrier_at_lease; /* `barrier` when it last asked for leases */
    bool shares_partition;
};

/* The stream from it. Written by replica/acks.c. */
struct contact_stream_in {
    struct fifo unwritten, unsynced; /* its barriers: journal position, and offset */
    uint64_t acked_written, acked_synced, sync_awaited;
    struct peer held;       /* messages to it that wait for the journal */
    struct fifo held_until; /* for each: journal position, and whether that must be synced */
};

/* See replica/runs.h. Written there and by replica/positions.c. */
struct contact_runs {
    uint64_t run, position; /* the last that it told */
    uint64_t announced;     /* the last position that it was told on this link */
    uint64_t announce_at_us;
    bool greeted;
};

TAILQ_HEAD(flow_queue, flow_waiter);

/* See shared/flow.h. The last two are written by coordinator/credit.c, and outlive the link. */
struct contact_flow {
    struct flow_queue waiting; /* for less backlog on the link */
    uint32_t told_window_bytes;
    uint32_t window_bytes; /* the lesser of both nodes' */
    size_t passed_bytes;   /* of small values, since the last waiter went on */
    size_t credit_bytes;
    struct fifo awaiting_credit; /* tags */
};

/* Written by shared/reservation.c. */
struct contact_reservation {
    uint8_t state; /* of this node's, at it; the rest is of its own, here */
    bool asking;
    uint32_t size, spare_size;
    uint64_t serial, asked_us;
};

/* Its last HINTED message. Written by replica/hint_watch.c. */
struct contact_hinted {
    uint64_t floor; /* 0 if there was none */
    struct buffer partitions;
};

/* Its messages that wait for this node's disk. Written by shared/pause.c. */
struct contact_paused {
    struct paused_message *first, *last;
    size_t bytes, largest_bytes, read_ahead_bytes;
    bool waits;
    bool malformed; /* one was, so the link ends with the next */
};

/* Contacts outlive their links, so pointers to them stay good. */
struct contact {
    LIST_ENTRY(contact) link;
    struct peer *peer; /* NULL while disconnected */
    uint64_t id;
    uint32_t session; /* changes when a link ends */
    uint64_t up_us;   /* when it last was up; 0 if not since this node's start */

    /* What it last said of itself. Written by replica/status.c. */
    uint64_t incarnation; /* differs on each start */
    uint64_t full_us;     /* when it last ceased to be full; 0 if it never was */
    uint8_t room;
    bool crowded;          /* its store wants no more items that are never evicted */
    bool large_backlogged; /* its store takes no large value for now */
    bool stopping;
    bool slow, stalled;   /* see replica/disk_watch.h */
    bool memory_only;     /* its syncs keep no row */
    uint64_t leased_keys; /* a digest of the rules by which it reads under a lease */

    uint64_t avoid_until_us; /* as a partner for reads; written by coordinator/read.c */

    struct contact_stream_out to;
    struct contact_stream_in from;
    struct contact_runs runs;
    struct contact_flow flow;
    struct contact_reservation reservation;
    struct contact_hinted hinted;
    struct contact_paused paused;
};

static inline bool contact_up(const struct contact *contact)
{
    return contact && contact->peer && contact->peer->up;
}

/* It answers, but had better not be primary. */
static inline bool contact_unfit(const struct contact *contact)
{
    return contact->stalled || contact->room == ROOM_FULL;
}

/*
 * Whether a node can follow a stream. Writers wait for a voter that is short of space, or are
 * refused; a future owner drops out instead.
 */
static inline bool room_follows(enum room room, bool voter)
{
    return room != ROOM_NONE && (voter || (room != ROOM_FULL && room != ROOM_EVICTING));
}

#endif

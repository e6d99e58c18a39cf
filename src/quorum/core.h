/*
 * The inside of a node, shared by src/quorum and src/repair. doc/design.md explains the protocol.
 *
 * A node plays three parts. As coordinator it sees a client's request through. As primary of a
 * partition it orders the writes. As replica it keeps rows and votes. It talks to itself, off the
 * hot paths, through a contact like any other, so that no part needs a case for "this node".
 *
 * A handler `x_on_y` takes a message, and returns false only if that is malformed.
 */
#ifndef QUORUM_CORE_H
#define QUORUM_CORE_H

#include <stdalign.h>
#include <sys/param.h>

#include "base/cache.h"
#include "base/check.h"
#include "base/fifo.h"
#include "quorum/message.h"
#include "quorum/node.h"
#include "quorum/state.h"

#define OPERATION_BUCKETS 1024
#define WITNESS_BUCKETS 256
#define RUNS_KEPT 32
#define EVENT_KINDS 8

/* Writers wait for voters, or are refused. A future owner that is out of space just drops out. */
static inline bool room_follows(enum room room, bool voter)
{
    return room != ROOM_NONE && (voter || (room != ROOM_FULL && room != ROOM_EVICTING));
}

/* Another node, or this one. Contacts outlive their links, so pointers to them stay good. */
struct contact {
    LIST_ENTRY(contact) link;
    struct peer *peer; /* NULL while disconnected */
    uint64_t id;
    uint64_t incarnation;
    uint32_t session; /* changes when a link ends */
    uint8_t room;
    bool stopping;
    bool stalled;            /* see disk_watch.h */
    bool memory_only;        /* its syncs keep no row */
    uint64_t leased_keys;    /* a digest of the rules by which it reads under a lease */
    uint64_t up_us;          /* when it last was up; 0 if not since this node's start */
    uint64_t avoid_until_us; /* as a partner for reads */

    /* See rollback.h. */
    uint64_t run, position; /* the last that it told */
    uint64_t announced;     /* the last position that it was told on this link */
    uint64_t announce_at_us;
    bool greeted;

    /* The stream of records to it, numbered by node->ordinal. */
    uint8_t mark_flags;
    uint64_t marked, received, written, synced;
    uint64_t marked_at_lease; /* `marked` when it last asked for leases */
    bool shares_partition;

    /* The stream from it: its marks, by journal position, and what was acknowledged. */
    struct fifo unwritten, unsynced;
    uint64_t acked_written, acked_synced, sync_awaited;
    struct buffer held; /* frames that wait for the journal, each after its position */
};

/* A request reads the first line, and the heads of the aligned fields: see core_prefetch. */
struct partition {
    uint64_t committed; /* rows up to this stamp are firm, if a majority has them */
    uint64_t lease_until_us;
    struct lead *lead;       /* while this node is, or is becoming, the primary */
    struct contact *source;  /* the primary whose stream this replica follows */
    struct contact *primary; /* of the route */
    uint32_t epoch;          /* likewise */
    uint32_t index;
    uint32_t promised;
    uint8_t own_slot; /* in `known` */
    bool sole;        /* this node leads it, and is its only voter */
    bool filled;      /* this replica has lost no write that it acknowledged */
    bool in_step;     /* it has been compared with `source`, and has missed nothing since */
    bool voter;       /* by `accepted` */
    uint8_t intent_capacity_log2;
    uint16_t intent_count;
    uint32_t intents_version; /* counts their changes under `accepted` from 1; 0 if unknown */
    alignas(CACHE_LINE_BYTES) struct intent *intents;
    uint64_t gap; /* it may have missed tickets and intents below this stamp */
    struct state accepted;

    /* The route: the last committed state that a primary announced. */
    alignas(CACHE_LINE_BYTES) struct state known;
    alignas(CACHE_LINE_BYTES) struct contact *listed[STATE_SLOTS]; /* of `known` */
    uint64_t leaderless_since_us;

    uint64_t attached;         /* the stamp at which `source` attached this replica */
    uint64_t vouched_until_us; /* leases that rest on its word last no longer */
    uint64_t born_clock;       /* of the last degraded write that entered here */
    uint32_t parked_copies;
    bool rolled_back; /* and not yet refilled */

    struct campaign *campaign;
    struct contact *voted_for;
    uint64_t campaign_at_us;
    uint64_t evict_asked_us;
};

/* This node's last runs, oldest first: see rollback.h. */
struct runs {
    struct run {
        uint64_t id, end;
    } list[RUNS_KEPT];
    unsigned count;
    uint64_t forgiven;   /* runs up to this are too old to tell, or were found lost */
    uint64_t saved;      /* the journal position at which the current one is stored */
    uint64_t alone_born; /* when the latest that took writes alone began to */
    uint64_t warn_at_us;
    bool wrote_alone, told_since_save;
};

struct disk_watch {
    struct table_watch {
        uint64_t steps, waited_us;
    } drain, loads;
    uint64_t written, synced; /* the journal positions that it waits for */
    uint64_t waited_us, allowed_us;
    uint64_t slow_us; /* of the slow waits just before */
    uint64_t ticked_us, slow_at_us, probe_at_us;
    bool busy; /* it waits for a sync */
};

/* Memory that a store callback will want. node_close frees what is left. */
struct errand {
    LIST_ENTRY(errand) link;
    struct node *node;
    struct blob *blobs[2];
    struct buffer buffers[3];
};

struct node {
    const struct node_config *config;
    struct node_host host;
    struct ring *ring;
    struct store *store; /* NULL on a router */
    struct admission *admission;
    struct ring_shape shape;
    struct partition *partitions; /* NULL until joined */

    struct instant now;
    uint64_t now_born;
    uint32_t now_s; /* ring time */
    int64_t lead_s; /* of that over Unix time */
    struct {
        uint64_t appended, next_us;
    } time_marked;
    uint64_t linked_us; /* when the latest link came up */
    uint64_t started_us, tick_at_us, report_at_us;
    uint64_t random, incarnation;
    uint64_t turn, joined_turn;
    bool starting; /* it has yet to hear of some primary, and may not be linked */
    STAILQ_HEAD(request_list, request) early; /* requests that wait for it to join */

    LIST_HEAD(, contact) contacts, absent_contacts; /* connected, and not */
    struct contact self;
    struct peer loopback;
    LIST_HEAD(, errand) errands;
    struct buffer scratch;

    struct coordinator *coordinator;
    struct pipelining *pipelining;
    struct request_list flushes; /* that wait for the next round */
    bool flushing;
    struct witness *witnesses[WITNESS_BUCKETS];
    LIST_HEAD(, locate) locates;
    struct hints *hints;

    /* As primary. */
    uint64_t ordinal;
    LIST_HEAD(, lead) committing; /* leads with entries pending */
    STAILQ_HEAD(, pending) spare_pendings;
    LIST_HEAD(, operation) operations[OPERATION_BUCKETS]; /* waiting, by hash, newest first */
    uint64_t arrivals; /* gives commands and intents their places */
    struct buffer grants;
    bool commit_due, grants_due;
    uint64_t *review_at_us; /* for each partition */
    bool review_due;
    TAILQ_HEAD(, comparison) queued_comparisons, active_comparisons;
    unsigned comparisons, sweeps;
    uint64_t serial; /* names this node's questions, other than requests */

    /* As replica. */
    bool loose, vouches; /* see replica.h */
    uint64_t ack_barrier, vouch_barrier, sync_wanted;
    uint64_t relied; /* the journal position of the last thing that others may count on */
    struct runs runs;
    struct disk_watch disk_watch;
    bool shows_orphans; /* some node's reads may show a write that did not commit */
    uint64_t lease_ask_at_us, leases_wanted_until_us;
    bool wants_leases;
    struct fifo copies_taken; /* size:32 | partition:32, and the tag */
    struct fifo evict_asks;   /* partition, and the bytes that it should free */

    uint64_t stopping_since_us; /* 0 while running */
    uint64_t handed_over_us;
    bool withdrawn, drained;

    struct histogram reads;
    uint64_t requests; /* see struct admission_signals */
    struct node_metrics counters;
    struct {
        uint64_t total, next_us;
    } logged[EVENT_KINDS];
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

static inline const struct state *latest_state(const struct partition *partition)
{
    return state_supersedes(&partition->known, &partition->accepted) ? &partition->known
                                                                     : &partition->accepted;
}

static inline void core_sync(struct node *node)
{
    node->sync_wanted = store_progress(node->store)->appended;
    store_sync(node->store);
}

/* Makes the contact if it is new. */
struct contact *core_contact(struct node *node, uint64_t id);
struct policy core_policy(const struct node *node, const uint8_t *key, size_t size);

static inline struct store_key core_key(const struct node *node, const uint8_t *bytes, uint8_t size,
                                        uint64_t hash)
{
    return (struct store_key){.bytes = bytes,
                              .size = size,
                              .hash = hash,
                              .partition = hash_partition(hash, node->shape.partitions)};
}

static inline struct store_key core_hash_key(const struct node *node, const uint8_t *bytes,
                                             uint8_t size)
{
    return core_key(node, bytes, size, key_hash(node->shape.ring_id, bytes, size));
}

static inline void core_prefetch_partition(const struct partition *partition)
{
    cache_prefetch(partition);
    cache_prefetch(&partition->intents);
}

/* The first step of prefetching all that a command on this hash will touch. */
static inline void core_prefetch(const struct node *node, uint32_t index, uint64_t hash)
{
    core_prefetch_partition(&node->partitions[index]);
    if (node->store)
        store_prefetch_bucket(node->store, index, hash);
}

/* store_get, less the rows that the accepted state has killed. An absent row has stamp 0. */
static inline enum store_answer core_get(const struct node *node, const struct store_key *key,
                                         struct row *row, struct store_use *use)
{
    enum store_answer answer = store_get(node->store, key, row, use);
    if (answer == STORE_FOUND && !state_keeps(&node->partitions[key->partition].accepted, row))
        answer = STORE_ABSENT;
    if (answer != STORE_FOUND)
        row->stamp = 0;
    return answer;
}

typedef void scan_done(void *context, const struct scanned_row *rows, size_t count, uint64_t next);

/* Scans what one reservation with admission control covers. */
static inline void core_scan(struct node *node, uint32_t partition, uint64_t from, uint64_t until,
                             bool values, scan_done *done, void *context)
{
    store_scan(node->store,
               &(struct store_scan){partition, from, until, admission_step_bytes(node->admission),
                                    values, done, context});
}

/* Gives back what a scan of `count` rows, of which `bytes` were passed on, left of its step. */
static inline void core_refund(struct node *node, size_t count, size_t bytes)
{
    admission_refund(node->admission, bytes + count * 128);
}

static inline struct store_key scanned_key(const struct scanned_row *scanned, uint32_t partition)
{
    return (struct store_key){.bytes = scanned->row.key,
                              .size = scanned->row.key_size,
                              .hash = scanned->hash,
                              .partition = partition};
}

static inline struct row tombstone_of(const struct store_key *key, uint64_t stamp, uint64_t born)
{
    return (struct row){.key = key->bytes,
                        .key_size = key->size,
                        .stamp = stamp,
                        .cas = stamp,
                        .born = born,
                        .marks = ROW_TOMBSTONE};
}

static inline bool row_alive(const struct row *row)
{
    return row->stamp && !(row->marks & ROW_TOMBSTONE);
}

/* Has the partition looked at, at the end of this turn or at the first tick from `at_us` on. */
static inline void core_review_at(struct node *node, const struct partition *partition,
                                  uint64_t at_us)
{
    uint64_t *review_at_us = &node->review_at_us[partition->index];
    *review_at_us = MIN(*review_at_us, at_us);
    node->review_due |= at_us <= node->now.steady_us;
}

static inline void core_review(struct node *node, const struct partition *partition)
{
    core_review_at(node, partition, 0);
}

void core_review_all(struct node *node);

/* The place of a node in a partition's desired owners, or REPLICAS_MAX. */
unsigned core_rank(const struct node *node, const struct partition *partition, uint64_t id);

/* `size` zeroed bytes that start with a struct errand. */
void *errand_new(struct node *node, size_t size);
void errand_free(struct errand *errand);

/* ---- Messages ---- */

struct delivery {
    struct contact *from;
    struct reader *in;
    struct reader whole;         /* the body, unread */
    struct store_key key;        /* of a keyed message */
    struct partition *partition; /* of a message that starts with a key or a partition */
    uint8_t type;
};

bool core_dispatch(struct node *node, struct contact *from, struct message *messages, size_t count);
/* Delivers the message again once `key` is in RAM, unless its link has ended by then. */
void core_park(struct node *node, const struct delivery *delivery, const struct store_key *key);

static inline void message_put_key(struct buffer *out, const uint8_t *key, uint8_t size)
{
    buffer_put_u8(out, size);
    buffer_put(out, key, size);
}

static inline void message_skip_key(const struct delivery *delivery)
{
    reader_bytes(delivery->in, 1u + delivery->key.size);
}

/* peer_begin for a message that starts with a partition. The contact must be connected. */
static inline size_t message_begin(struct contact *to, uint8_t type,
                                   const struct partition *partition)
{
    size_t start = peer_begin(to->peer, type);
    buffer_put_u16(&to->peer->out, (uint16_t)partition->index);
    return start;
}

#endif

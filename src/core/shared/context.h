/*
 * What every part of the core is handed: the host, the ring, the store, the time, the contacts, and
 * a pointer to each part's own state. No part's type is known here, so a part can reach only those
 * whose headers its folder may include.
 *
 * What belongs to one partition is in `partitions`, or in an array that a part keeps by the same
 * index. All else here is for the whole node.
 */
#ifndef CORE_SHARED_CONTEXT_H
#define CORE_SHARED_CONTEXT_H

#include "core/api/config.h"
#include "core/api/metrics.h"
#include "core/shared/admission.h"
#include "core/shared/contact.h"
#include "model/evaluate.h"
#include "store/store.h"

#define CARRIED_PERIODS 12

struct node {
    /* Written by node/ alone. */
    const struct node_config *config;
    struct ring_config ring_config;
    struct node_host host;
    struct ring *ring;
    struct store *store; /* NULL on a router */
    struct admission *admission;
    struct ring_identity identity;
    /*
     * The one call upwards that all parts share: handles messages as if `from` had just sent them.
     */
    bool (*dispatch)(struct node *node, struct contact *from, struct message *messages,
                     size_t count);
    struct instant now;
    uint64_t turn;
    uint64_t started_us;
    uint64_t linked_us; /* when the latest link came up */
    bool starting;      /* it has yet to hear of some primary, and may not be linked */
    bool draining;      /* it is stopping, and takes no more rows */

    /* Written by timekeeping.c. */
    uint64_t now_born;
    uint32_t now_s; /* ring time */
    int64_t lead_s; /* of that over Unix time */

    /* Written by contacts.c. A node talks to itself, off the hot paths, as it does to any other. */
    LIST_HEAD(, contact) contacts, absent_contacts; /* connected, and not */
    struct contact self;
    struct peer loopback;

    /* Written by replica/status.c and replica/route.c. */
    bool disk_stuck; /* it has stalled, and has kept the node waiting for long just now */
    bool wants_leases;
    bool reads_differ;  /* some rule has siblings, or differs from the default about leases */
    bool shows_orphans; /* some node's reads may show a write that did not commit */
    bool single_hints;  /* some node acknowledges a hint that only one member has */
    uint64_t route_changes;

    /* Written by primary/migration.c. */
    struct {
        bool reported;       /* some member's report says that it migrates */
        uint64_t hint_floor; /* the lowest of all members; 0 while one's is unknown */
        struct carried_period {
            uint64_t period;
            uint32_t count;
        } carried[CARRIED_PERIODS];
    } migration;

    /* Written by retention.c. */
    struct prefix_table *prefixes; /* of the rules */

    /* For any part to use. */
    uint64_t random;
    uint64_t serial; /* names this node's questions, other than requests */
    struct buffer scratch;
    LIST_HEAD(, continuation) continuations;
    uint64_t foreground_requests; /* see struct admission_signals */
    struct node_metrics counters;

    /* The parts. These exist from node_open on. */
    struct node_record *record;
    struct node_retention *retention;
    struct node_flow *flow;
    struct reservations *reservations;
    struct dedup *dedup;
    struct disk_watch *disk_watch;
    struct primaries *primaries;
    struct operations *operations;
    struct grants *grants;
    struct leases *leases;
    struct quotas *quotas;
    struct requests *requests;
    struct pipelining *pipelining;
    struct flush_rounds *flushes;
    struct submissions *submissions;
    struct locates *locates;
    struct comparisons *comparisons;
    struct expiry_sweeps *sweeps;
    struct quota_rounds *quota_rounds;
    struct node_life *life;

    /* These are NULL until the node has joined a ring. */
    struct partition *partitions;
    struct partition_reviews *reviews;
    struct hints *hints;
    struct hint_watch *hint_watch;
    struct election *elections;
    uint64_t *born_clocks;
    struct refills *refills;
    struct eviction_asks *eviction_asks;
    struct handoff *handoff;
};

static inline struct store_key context_key(const struct node *node, const uint8_t *bytes,
                                           uint8_t size, uint64_t hash)
{
    return (struct store_key){.bytes = bytes,
                              .size = size,
                              .hash = hash,
                              .partition = hash_partition(hash, node->identity.partitions)};
}

static inline struct store_key context_hash_key(const struct node *node, const uint8_t *bytes,
                                                uint8_t size)
{
    return context_key(node, bytes, size, key_hash(node->identity.ring_id, bytes, size));
}

typedef void scan_done(void *context, const struct scanned_row *rows, size_t count, uint64_t next);

/* Scans what one reservation with admission control covers, with the values up to that size. */
static inline void context_scan(struct node *node, uint32_t partition, uint64_t from,
                                uint64_t until, uint32_t value_max_bytes, scan_done *done,
                                void *context)
{
    store_scan(node->store,
               &(struct store_scan){partition, from, until, admission_step_bytes(node->admission),
                                    value_max_bytes != 0, done, context, value_max_bytes});
}

/* Gives back what a scan of `count` rows, of which `bytes` were passed on, left of its step. */
static inline void context_refund(struct node *node, size_t count, size_t bytes)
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

static inline enum command_class request_class(const struct command *command)
{
    return command->verb < VERB_OFFER ? command_class(command) : CLASS_CONDITIONAL;
}

/* NULL if the key has none. */
static inline const struct policy_rule *context_rule(const struct node *node, const uint8_t *key,
                                                     size_t size)
{
    size_t index = prefix_table_find(node->prefixes, key, size);
    return index == NO_PREFIX ? NULL : &node->config->rules[index];
}

static inline struct policy context_policy(const struct node *node, const uint8_t *key, size_t size)
{
    const struct policy_rule *rule = context_rule(node, key, size);
    return rule ? rule->policy : node->config->policy;
}

#endif

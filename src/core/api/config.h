/* What a host gives a node: its settings, and the calls by which it reaches the world. */
#ifndef CORE_API_CONFIG_H
#define CORE_API_CONFIG_H

#include "core/api/policy.h"
#include "core/api/request.h"
#include "ring/api/host.h"

#define NODE_TICK_MS 25 /* a host gives its node a turn at least this often */
#define NODE_HINT_AGE_MS 5000

struct budget;
struct eviction_observer;
struct store;

/* Memory that outlives the process but not the machine. All zeroes if there was none before. */
struct volatile_record {
    volatile uint64_t node, run, written, synced;
};

struct node_config {
    struct ring_config ring;
    struct policy policy;
    const struct policy_rule *rules; /* the longest matching prefix wins */
    size_t rule_count;
    struct budget *budget; /* the node reports its use of the shares for peers there */
    uint32_t
        large_value_bytes; /* a value above this moves by a transfer; at least BLOB_MIN_BYTES */
    uint32_t value_max_bytes;
    uint32_t admission_p99_ms;
    uint64_t hint_limit_bytes;
    /*
     * How old a degraded write may be on arrival: its journey, and the clocks' disagreement. So
     * tombstones stay at least this long, and a member that is silent for longer is away.
     */
    uint64_t hint_age_us;
    uint64_t tombstone_limit;
    bool memory_only;
    bool migrating; /* see primary/migration.h */
    /* Identifies this boot of the machine: on another, unsynced journal writes may be gone. */
    uint64_t boot_id;
    struct volatile_record *volatile_record;
    const struct eviction_observer *evictions; /* may be NULL */
};

struct node_host {
    struct ring_host ring;
    void *context;
    /* Once, in a turn, when the ring's identity is known; never on a router. The host closes it. */
    struct store *(*open_store)(void *context, const struct ring_identity *identity);
    /*
     * Exactly once for each request, inside a turn and perhaps inside its node_submit. The result
     * is valid only during the call (retain its blob to keep that). It must not call the node.
     */
    void (*complete)(void *context, struct request *request, const struct result *result);
    /*
     * Asked before the value of an answer is fetched or kept; `result` may have only its size. If
     * the host has no room, the request completes at once with only an `item_size`, and is for the
     * host to submit again. It must not call the node. NULL takes every value.
     */
    bool (*takes_value)(void *context, struct request *request, const struct result *result);
};

#endif

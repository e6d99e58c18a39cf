/* What a host gives a node: its settings, and the calls by which it reaches the world. */
#ifndef CORE_API_CONFIG_H
#define CORE_API_CONFIG_H

#include "core/api/policy.h"
#include "core/api/request.h"
#include "ring/api/host.h"

#define NODE_TICK_MS 25 /* a host gives its node a turn at least this often */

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
    uint32_t value_max_bytes;
    uint32_t admission_p99_ms;
    uint64_t hint_limit_bytes;
    bool memory_only;
    /* Identifies this boot of the machine: on another, unsynced journal writes may be gone. */
    uint64_t boot_id;
    struct volatile_record *volatile_record;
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
};

#endif

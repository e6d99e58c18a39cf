/* A client's command on its way through the node. */
#ifndef CORE_API_REQUEST_H
#define CORE_API_REQUEST_H

#include <stdalign.h>

#include "model/command.h"

#define NODE_REQUESTS_MAX 65536 /* in flight; more are answered STATUS_OVERLOADED */
#define REQUEST_PRIVATE_BYTES 200

enum request_wait {
    WAIT_ORDER,   /* for its client's earlier requests */
    WAIT_PRIMARY, /* for the partition to have one */
    WAIT_PEERS,
    WAIT_DISK, /* this node's */
    WAIT_KINDS,
};

/* Of a longer pause between two ticks, the rest is the host's to account for. */
#define REQUEST_WAIT_STEP_MAX_US 75000

/* What it was waiting for at each tick. The time since the last is left out. */
struct request_waits {
    uint32_t us[WAIT_KINDS];
    uint64_t
        peer; /* the one that it waited for most, if one had half of that time; else any or 0 */
    uint32_t peer_lead_us;
};

/* The host owns it, and keeps it, its key and its value in place until `complete`. */
struct request {
    struct command command;
    uint64_t hash; /* node_hash of the key */
    /* Its writes take effect in the order submitted, and so do all its commands on one key. */
    uint64_t client;
    struct request_waits waits; /* the node only adds to these */
    bool degraded;              /* set by the node: the answer was made without a primary */
    /* The coordinator's, and in need of no initial value. It is here to save an allocation. */
    alignas(uint64_t) unsigned char private_bytes[REQUEST_PRIVATE_BYTES];
};

#endif

/*
 * How a member or router is doing, as it tells all that it is linked to. Only operators read this:
 * unlike a report, it decides nothing in the ring.
 */
#ifndef RING_API_VITALS_H
#define RING_API_VITALS_H

#include <stdint.h>

#define VITALS_WINDOW_S 10
/* Of what a node tells only when asked; see ring_ask_details. */
#define RING_DETAILS_MAX_BYTES (64u << 10)

/* What only the node itself can see. Part of the peer protocol. */
enum node_symptom {
    SYMPTOM_STOPPING = 1 << 0,
    SYMPTOM_DISK_LOW = 1 << 1,
    /* These two say which limit a member with FAULT_DISK_FULL has reached, if not the disk's. */
    SYMPTOM_MEMORY_FULL = 1 << 2,
    SYMPTOM_AT_DISK_LIMIT = 1 << 3,
    SYMPTOM_NO_PRIMARY = 1 << 4,  /* for longer than an election takes */
    SYMPTOM_MEMBER_DOWN = 1 << 5, /* and not for a routine reason */
    SYMPTOM_RELAYED = 1 << 6,
    SYMPTOM_RING_SPLIT = 1 << 7,
    SYMPTOM_OTHER_RING = 1 << 8,
    SYMPTOM_OLD_SERVER_DOWN = 1 << 9,
    SYMPTOM_OLD_SERVER_OWED = 1 << 10,
    SYMPTOM_SLOW_READS = 1 << 11,
};

/* Of its own clients, in the last VITALS_WINDOW_S. Rows are X(name, the client metric). */
#define VITALS_TRAFFIC(X)     \
    X(requests, requests)     \
    X(hits, get_hits)         \
    X(misses, get_misses)     \
    X(bytes_read, bytes_read) \
    X(bytes_written, bytes_written)

/* Likewise. `errors` includes the next two. */
#define VITALS_FAILURES(X)          \
    X(errors, server_errors)        \
    X(space_errors, space_failed)   \
    X(origin_errors, origin_failed) \
    X(rejected_connections, rejected_connections)

/* `disk_free_bytes` is the lesser of what the filesystem and --disk-limit leave. */
#define VITALS_LEVELS(X) \
    X(connections, )     \
    X(read_p99_us, )     \
    X(ram_bytes, )       \
    X(ram_limit_bytes, ) \
    X(disk_bytes, )      \
    X(disk_free_bytes, )

#define VITALS_FIGURES(X) VITALS_TRAFFIC(X) VITALS_FAILURES(X) VITALS_LEVELS(X)
#define VITALS_FIELD(name, metric) uint64_t name;

struct ring_vitals {
    uint64_t symptoms; /* of enum node_symptom */
    uint64_t quorums;  /* bit K is set if some R or W of its policies is the number K */
    VITALS_FIGURES(VITALS_FIELD)
};

#endif

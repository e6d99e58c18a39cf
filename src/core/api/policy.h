/* The settings that a request carries from the node it entered by. */
#ifndef CORE_API_POLICY_H
#define CORE_API_POLICY_H

#include "model/row.h"

enum durability {
    DURABILITY_BUFFERED,
    DURABILITY_ONE_ASYNC,
    DURABILITY_ONE,
    DURABILITY_QUORUM,
};

/* What goes on without a majority of a key's owners. */
enum degrade {
    DEGRADE_WRITES,
    DEGRADE_NONE,
    DEGRADE_ALL,
};

#define QUORUM_MAJORITY 0
#define QUORUM_ALL 15 /* of writes: every lease holder, and at least a majority */

struct policy {
    uint8_t read_quorum;
    uint8_t write_quorum;
    uint8_t durability;
    bool siblings;
    uint8_t degrade;
};

struct policy_rule {
    uint8_t prefix[KEY_MAX_BYTES];
    uint8_t prefix_size;
    struct policy policy;
    uint32_t max_ttl_s; /* 0 is none */
    /* These two are for the members to agree on: see shared/retention.h. */
    bool never_evicted;
    uint64_t quota_bytes; /* 0 is none */
};

/* What a rule takes of RING_RETENTION_MAX_BYTES, beside its prefix, if any rule has either. */
#define POLICY_ANNOUNCED_BYTES 10

/* A request's R or W as a number, for `owners` owners. */
static inline unsigned quorum_size(unsigned setting, unsigned owners)
{
    if (setting == QUORUM_MAJORITY || setting == QUORUM_ALL)
        return owners / 2 + 1;
    return setting < owners ? setting : owners;
}

static inline bool policy_reads_by_lease(struct policy policy)
{
    return policy.read_quorum == 1 && policy.write_quorum == QUORUM_ALL;
}

#endif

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
};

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

/* What runs have exercised, so that a set of seeds that tests nothing does not pass. */
#ifndef SIM_COVERAGE_H
#define SIM_COVERAGE_H

#include "core/node/node.h"
#include "history.h"
#include "images.h"
#include "settings.h"

/* It is all uint64_t, so that it can be summed as an array. */
struct coverage {
    struct node_metrics nodes;
    uint64_t faults[FAULT_COUNT];
    uint64_t scenarios[SCENARIO_COUNT];
    uint64_t images[IMAGE_KIND_COUNT]; /* restored */
    uint64_t succeeded[OP_EVICTION];
    uint64_t fates[FATE_COUNT];
    uint64_t local_reads, disk_reads, rollbacks, no_space, removals;
    uint64_t turns, peer_bytes, simulated_ms;
};

void coverage_add(struct coverage *total, const struct coverage *part);
/* Prints every count. False if one of them is zero. */
bool coverage_report(const struct coverage *coverage);

#endif

/*
 * Which nodes should keep each partition. The result depends only on the sequence of calls, and is
 * part of the peer protocol: nodes that replay one history must arrive at one placement.
 *
 * After every call each partition's owners are spread over zones as evenly as the zones allow, each
 * node keeps its weighted share rounded up or down, and it comes first in one of every N of those,
 * rounded likewise. No more partitions move than that takes.
 */
#ifndef RING_PLACEMENT_PLACEMENT_H
#define RING_PLACEMENT_PLACEMENT_H

#include <stdint.h>

#define PLACEMENT_WEIGHT_MAX 1000000

struct placement;

struct placement *placement_new(uint32_t partitions, uint32_t replicas);
/* Accepts NULL. */
void placement_free(struct placement *placement);

/* Adds a node or changes it. Zones are compared for equality; the weight is above 0. */
void placement_set(struct placement *placement, uint64_t id, uint64_t zone, uint32_t weight);
void placement_remove(struct placement *placement, uint64_t id);
/* Partitions gain owners or lose some, and keep the others as far as the shares allow. */
void placement_set_replicas(struct placement *placement, uint32_t replicas);
/* Gives a placed node's partitions to one that is not placed. */
void placement_rename(struct placement *placement, uint64_t id, uint64_t new_id);

/* Owners, then stand-ins. Returns how many it gave: `max`, or all nodes. */
unsigned placement_preference(const struct placement *placement, uint32_t partition, uint64_t *ids,
                              unsigned max);

struct placement_load {
    uint32_t owned, first;
};

struct placement_load placement_load(const struct placement *placement, uint64_t id);
/* The others that own a partition with this node. `ids` has room for all nodes. */
unsigned placement_co_owners(const struct placement *placement, uint64_t id, uint64_t *ids);

#endif

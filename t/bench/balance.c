/*
 * Grows a ring to 300 equal nodes in one zone, and another in three. Prints how many of the rings
 * on the way had equal zones, and the furthest that a node of those was from its share.
 */
#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "ring/placement/placement.h"

#define PARTITIONS 1024
#define REPLICAS 3
#define NODES_MAX 300

static double furthest_from_share(const struct placement *placement, unsigned nodes)
{
    double share = (double)PARTITIONS * REPLICAS / nodes, furthest = 0;
    for (unsigned node = 1; node <= nodes; node++)
        furthest = fmax(furthest, fabs(placement_load(placement, random_mix(node)).owned - share));
    return furthest;
}

int main(void)
{
    unsigned rings = 0;
    double furthest = 0;
    for (unsigned zones = 1; zones <= 3; zones += 2) {
        struct placement *placement = placement_new(PARTITIONS, REPLICAS);
        for (unsigned nodes = 1; nodes <= NODES_MAX; nodes++) {
            placement_set(placement, random_mix(nodes), nodes % zones, 1000);
            if (nodes >= REPLICAS && nodes % zones == 0) {
                furthest = fmax(furthest, furthest_from_share(placement, nodes));
                rings++;
            }
        }
        placement_free(placement);
    }
    printf("%u %f\n", rings, furthest);
    return 0;
}

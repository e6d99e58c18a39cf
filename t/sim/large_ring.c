#include "large_ring.h"

#include "clients.h"
#include "health.h"
#include "machine.h"
#include "ring/members.h"

#define QUIET_US (4 * SECOND_US)

static uint64_t sum_ring_metric(const struct world *world, size_t offset)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < world->machine_count; i++) {
        struct ring_metrics metrics;
        ring_metrics(node_ring(world->machines[i]->node), &metrics);
        sum += ((const uint64_t *)&metrics)[offset / sizeof(uint64_t)];
    }
    return sum;
}

#define RING_TOTAL(name) sum_ring_metric(world, offsetof(struct ring_metrics, name))

static void report_balance(struct world *world)
{
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (unsigned i = 0; i < world->settings.nodes; i++) {
        struct node_metrics metrics;
        node_metrics(world->machines[i]->node, &metrics);
        least = metrics.partitions_owned < least ? metrics.partitions_owned : least;
        most = metrics.partitions_owned > most ? metrics.partitions_owned : most;
    }
    world_trace(world, 0, "each node owns %" PRIu64 " to %" PRIu64 " partitions", least, most);
    if (world->settings.zones == 1 && most > least + 1)
        world_fail(world, "the placement is uneven");
}

void large_ring_measure(struct world *world)
{
    uint64_t count = world->machine_count;
    uint64_t gossip_bytes = RING_TOTAL(gossip_bytes);
    world_trace(world, 0, "%" PRIu64 " nodes converged on %" PRIu64 " bytes of gossip each", count,
                gossip_bytes / count);
    report_balance(world);
    clients_stop(world);
    world_run(world, QUIET_US);
    uint64_t sent_bytes = RING_TOTAL(peer_bytes_sent);
    world_run(world, QUIET_US);
    world_trace(world, 0, "at rest each sends %" PRIu64 " bytes a second",
                (RING_TOTAL(peer_bytes_sent) - sent_bytes) * SECOND_US / QUIET_US / count);
    gossip_bytes = RING_TOTAL(gossip_bytes);
    clients_start(world);
    machine_start(machine_new(world, false));
    world_await(world, health_diverged, "one more has joined");
    world_trace(world, 0, "one more joined on %" PRIu64 " bytes of gossip each",
                (RING_TOTAL(gossip_bytes) - gossip_bytes) / count);
}

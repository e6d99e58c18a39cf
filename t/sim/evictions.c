/*
 * "Nothing is evicted unless every member asks for it". "An item is evicted only by a horizon that
 * passes its last write or use; a lone `--memory-only` node evicts item by item."
 */
#include "evictions.h"

#include <stdlib.h>

#include "core/replica/partition.h"
#include "health.h"
#include "machine.h"

#define GOSSIP_US SECOND_US

struct move {
    uint64_t time_us, horizon;
    uint32_t partition;
    struct move *earlier;
};

struct evictions {
    struct move *last;
    struct wish {
        bool evicts; /* as the other members may still believe */
        uint64_t unheard_us;
    } wishes[WORLD_MACHINES_MAX];
    bool asked;          /* by all members at once, at some time */
    uint64_t horizons[]; /* the highest that any node has accepted, for each partition */
};

struct evictions *evictions_new(const struct world *world)
{
    size_t size = sizeof(struct evictions) + world->settings.partitions * sizeof(uint64_t);
    return settings_evict(&world->settings) ? must_calloc(1, size) : NULL;
}

void evictions_free(struct world *world)
{
    for (struct move *move = world->evictions ? world->evictions->last : NULL, *earlier; move;
         move = earlier) {
        earlier = move->earlier;
        free(move);
    }
    free(world->evictions);
}

/* "A member that is out of reach counts as it last asked." */
static void watch_wish(const struct machine *machine)
{
    struct wish *wish = &machine->world->evictions->wishes[machine->index];
    uint64_t now_us = machine->world->now_us;
    wish->evicts |= machine->config.ring.evicts;
    if (wish->evicts && (machine->config.ring.evicts || !health_linked(machine)))
        wish->unheard_us = now_us;
    wish->evicts &= now_us - wish->unheard_us < GOSSIP_US;
}

static bool all_ask(const struct world *world)
{
    for (unsigned i = 0; i < world->machine_count; i++) {
        const struct machine *machine = world->machines[i];
        if (machine_is_member(machine) && machine->id && !machine->leaving &&
            !machine->config.ring.evicts && !world->evictions->wishes[i].evicts)
            return false;
    }
    return true;
}

static void watch_lone_node(struct machine *machine)
{
    static char every_key[] = HISTORY_EVERY_KEY;
    struct store_metrics metrics;
    store_metrics(machine->store, &metrics);
    uint64_t now_us = world_time_us(machine->world);
    if (metrics.evictions > machine->evicted_alone)
        history_add(&machine->world->history, &(struct operation){.key = every_key,
                                                                  .verb = OP_EVICTION,
                                                                  .fate = FATE_DOUBTFUL,
                                                                  .from_us = now_us,
                                                                  .until_us = now_us});
    machine->evicted_alone = metrics.evictions;
}

void evictions_watch(struct machine *machine)
{
    struct world *world = machine->world;
    struct evictions *evictions = world->evictions;
    if (!evictions || !machine->store)
        return;
    watch_wish(machine);
    evictions->asked = evictions->asked || all_ask(world);
    if (evictions->asked && machine->config.memory_only)
        watch_lone_node(machine);
    for (uint32_t partition = 0; partition < world->settings.partitions; partition++) {
        uint64_t horizon = machine->node->partitions[partition].replica.accepted.horizon;
        if (horizon <= evictions->horizons[partition])
            continue;
        evictions->horizons[partition] = horizon;
        if (!evictions->asked)
            continue;
        struct move *move = must_malloc(sizeof *move);
        *move = (struct move){world_time_us(world), horizon, partition, evictions->last};
        evictions->last = move;
    }
}

void evictions_permit(struct world *world, char *key)
{
    if (!world->evictions)
        return;
    uint32_t partition = world_partition_of(world, key);
    for (const struct move *move = world->evictions->last; move; move = move->earlier)
        if (move->partition == partition)
            history_add(&world->history, &(struct operation){.key = key,
                                                             .verb = OP_EVICTION,
                                                             .fate = FATE_DOUBTFUL,
                                                             .from_us = move->time_us,
                                                             .until_us = move->time_us,
                                                             .amount = move->horizon});
}

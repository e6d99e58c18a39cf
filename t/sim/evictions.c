/*
 * "Nothing is evicted unless every member asks for it". "An item is evicted only by a horizon that
 * passes its last write or use; a lone `--memory-only` node evicts item by item."
 */
#include "evictions.h"

#include <stdlib.h>

#include "core/primary/primary.h"
#include "health.h"
#include "machine.h"

#define GOSSIP_US SECOND_US
#define EVERY_PARTITION UINT32_MAX

struct move {
    uint64_t time_us, horizon; /* with no horizon, any item may have gone */
    uint32_t partition;
    unsigned classes; /* of the keys that it may take, a bit for each */
    struct move *earlier;
};

struct evictions {
    struct move *last;
    uint64_t founder;
    struct wish {
        bool evicts; /* as the other members may still believe */
        uint64_t unheard_us;
    } wishes[WORLD_MACHINES_MAX];
    bool asked; /* by all members at once, at some time */
    struct floors {
        uint64_t horizon, born; /* the highest that any node has accepted */
        bool evicting;          /* a primary has been, since `born` last rose */
    } floors[];                 /* for each partition */
};

struct evictions *evictions_new(const struct world *world)
{
    size_t size = sizeof(struct evictions) + world->settings.partitions * sizeof(struct floors);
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

/* "A key is never evicted if any member's policy for it says `evict=never`". */
static bool keeps_prefixed(const struct world *world)
{
    const struct machine *first = world->machines[0];
    if (world->settings.keeping != KEEPING_FIRST)
        return world->settings.keeping == KEEPING_ALL;
    if (first->id != world->evictions->founder || first->leaving || first->retired)
        return false;
    for (unsigned i = 0; i < world->machine_count; i++)
        if (world->machines[i]->store &&
            ring_removed(node_ring(world->machines[i]->node), first->id))
            return false;
    return true;
}

static void permit(struct world *world, uint32_t partition, uint64_t horizon, unsigned classes)
{
    struct move *move = must_malloc(sizeof *move);
    *move =
        (struct move){world_time_us(world), horizon, partition, classes, world->evictions->last};
    world->evictions->last = move;
}

static unsigned evictable_classes(const struct world *world)
{
    return keeps_prefixed(world) ? ~(1u << KEY_PREFIXED) : ~0u;
}

static void watch_lone_node(struct machine *machine)
{
    struct store_metrics metrics;
    store_metrics(machine->store, &metrics);
    if (metrics.evictions > machine->evicted_alone)
        permit(machine->world, EVERY_PARTITION, 0, evictable_classes(machine->world));
    machine->evicted_alone = metrics.evictions;
}

/* "At its quota a prefix evicts its own items, and no others." */
static void watch_quota(struct machine *machine)
{
    struct node_prefix prefix;
    node_prefix(machine->node, KEY_PREFIXED - 1, &prefix);
    if (prefix.evictions > machine->evicted_prefixed)
        permit(machine->world, EVERY_PARTITION, 0, 1u << KEY_PREFIXED);
    machine->evicted_prefixed = prefix.evictions;
}

/* "A ring that evicts may drop it before handoff": also by a purge, which moves no horizon. */
static void watch_floors(struct world *world, const struct partition *partition)
{
    struct floors *floors = &world->evictions->floors[partition->index];
    const struct state_record *state = &partition->replica.accepted;
    bool purged = floors->evicting && state->born_floor > floors->born;
    if (world->evictions->asked && (purged || state->horizon > floors->horizon))
        permit(world, partition->index, MAX(state->horizon, 1), evictable_classes(world));
    floors->horizon = MAX(floors->horizon, state->horizon);
    floors->born = MAX(floors->born, state->born_floor);
    floors->evicting =
        (floors->evicting && !purged) || (partition->primary && partition->primary->eviction);
}

void evictions_watch(struct machine *machine)
{
    struct world *world = machine->world;
    struct evictions *evictions = world->evictions;
    if (!evictions || !machine->store)
        return;
    evictions->founder = machine->node->identity.founder;
    watch_wish(machine);
    evictions->asked = evictions->asked || all_ask(world);
    if (evictions->asked && machine->config.memory_only)
        watch_lone_node(machine);
    if (world->settings.quota_kb)
        watch_quota(machine);
    for (uint32_t partition = 0; partition < world->settings.partitions; partition++)
        watch_floors(world, &machine->node->partitions[partition]);
}

/* "A node that `evict=never` items and hints alone have filled is full, as under guarantee 6." */
bool evictions_exhausted(const struct machine *machine)
{
    return machine->store && store_crowded(machine->store) &&
           machine->node->self.room == ROOM_FULL && !store_excess_bytes(machine->store);
}

void evictions_permit(struct world *world, char *key, enum key_class class)
{
    if (!world->evictions)
        return;
    uint32_t partition = world_partition_of(world, key);
    for (const struct move *move = world->evictions->last; move; move = move->earlier)
        if ((move->partition == partition || move->partition == EVERY_PARTITION) &&
            move->classes & (1u << class))
            history_add(&world->history, &(struct operation){.key = key,
                                                             .verb = OP_EVICTION,
                                                             .fate = FATE_DOUBTFUL,
                                                             .from_us = move->time_us,
                                                             .until_us = move->time_us,
                                                             .amount = move->horizon});
}

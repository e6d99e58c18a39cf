#include "ring/placement/placement.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "ring/api/limits.h"
#include "ring/placement/balance.h"
#include "ring/placement/shares.h"

_Static_assert(RING_MEMBERS_MAX < SLOT_UNIT, "rounded shares must add up to within one slot");

/* Gives it new slots, all unassigned. No other node may list any. */
static void open_slots(struct placement *placement, uint32_t replicas)
{
    uint32_t slots = placement->partitions * replicas;
    placement->replicas = replicas;
    placement->slots = must_calloc(slots, sizeof *placement->slots);
    placement->head_columns = must_calloc(placement->partitions, 1);
    struct placement_node *unassigned = &placement->nodes[UNASSIGNED];
    *unassigned =
        (struct placement_node){.count = slots, .capacity = slots, .heads = placement->partitions};
    unassigned->slots = must_calloc(slots, sizeof *unassigned->slots);
    for (uint32_t slot = 0; slot < slots; slot++) {
        unassigned->slots[slot] = slot;
        placement->slots[slot] =
            (struct placement_slot){.position = slot, .moved = placement->change};
    }
}

struct placement *placement_new(uint32_t partitions, uint32_t replicas)
{
    struct placement *placement = must_malloc(sizeof *placement);
    *placement = (struct placement){
        .partitions = partitions,
        .nodes = must_malloc(sizeof *placement->nodes),
        .entry_count = 1,
    };
    open_slots(placement, replicas);
    return placement;
}

void placement_free(struct placement *placement)
{
    if (!placement)
        return;
    for (uint32_t i = 0; i < placement->entry_count; i++)
        free(placement->nodes[i].slots);
    free(placement->nodes);
    free(placement->queue);
    free(placement->zones);
    free(placement->slots);
    free(placement->head_columns);
    free(placement);
}

/* With id 0, an unused entry. UNASSIGNED if there is none. */
static uint32_t find_node(const struct placement *placement, uint64_t id)
{
    for (uint32_t node = 1; node < placement->entry_count; node++)
        if (placement->nodes[node].id == id)
            return node;
    return UNASSIGNED;
}

static uint32_t add_node(struct placement *placement, uint64_t id)
{
    uint32_t node = find_node(placement, 0);
    if (node == UNASSIGNED) {
        node = placement->entry_count++;
        placement->nodes =
            must_realloc(placement->nodes, placement->entry_count * sizeof(struct placement_node));
        placement->queue =
            must_realloc(placement->queue, placement->entry_count * sizeof(uint32_t));
    }
    placement->nodes[node] = (struct placement_node){.id = id};
    placement->node_count++;
    return node;
}

static uint32_t zone_index(struct placement *placement, uint64_t zone)
{
    for (uint32_t i = 0; i < placement->zone_count; i++)
        if (placement->zones[i] == zone)
            return i;
    placement->zones = must_realloc(placement->zones, (placement->zone_count + 1) * sizeof zone);
    placement->zones[placement->zone_count] = zone;
    return placement->zone_count++;
}

/* The strictest rule under which every partition still finds all its owners. */
static struct zone_rule choose_rule(const struct placement *placement, const uint32_t *sizes)
{
    uint32_t filled = 0;
    for (uint32_t most = 1;; most++) {
        uint32_t large = 0, full = placement->width - filled;
        for (uint32_t zone = 0; zone < placement->zone_count; zone++)
            large += sizes[zone] >= most;
        if (large >= full)
            return (struct zone_rule){.most = most, .full = full, .rigid = large == full};
        filled += large;
    }
}

/* By weight among the zones as far as the rule allows, then by weight within each. */
static void divide_slots(struct placement *placement, const uint32_t *sizes)
{
    uint64_t column = (uint64_t)placement->partitions * SLOT_UNIT;
    uint64_t total = column * placement->width;
    struct share_part *zones = must_calloc(placement->zone_count, sizeof *zones);
    struct share_part *parts = must_calloc(placement->entry_count, sizeof *parts);
    uint64_t *zone_totals = must_calloc(placement->zone_count, sizeof *zone_totals);
    for (uint32_t i = 0; i < placement->entry_count; i++) {
        const struct placement_node *node = &placement->nodes[i];
        parts[i] = (struct share_part){.weight = node->weight, .most = column, .group = node->zone};
        zones[node->zone].weight += node->weight;
    }
    for (uint32_t i = 0; i < placement->zone_count; i++) {
        zones[i].least = column * MIN(sizes[i], placement->rule.most - 1);
        zones[i].most = column * MIN(sizes[i], placement->rule.most);
    }
    shares_divide(zones, placement->zone_count, &total, 1);
    for (uint32_t i = 0; i < placement->zone_count; i++)
        zone_totals[i] = zones[i].share;
    shares_divide(parts, placement->entry_count, zone_totals, placement->zone_count);
    for (uint32_t i = 0; i < placement->entry_count; i++)
        placement->nodes[i].share = (int64_t)parts[i].share;
    placement->nodes[UNASSIGNED].share = (int64_t)(column * placement->replicas - total);
    free(zones);
    free(parts);
    free(zone_totals);
}

/* Sets the width, the zone rule and the shares for so many replicas. There must be a node. */
static void plan(struct placement *placement, uint32_t replicas, bool rezoned)
{
    placement->width = MIN(replicas, placement->node_count);
    uint32_t *sizes = must_calloc(placement->zone_count, sizeof *sizes);
    for (uint32_t i = 1; i < placement->entry_count; i++)
        sizes[placement->nodes[i].zone] += placement->nodes[i].id != 0;
    struct zone_rule old = placement->rule;
    placement->rule = choose_rule(placement, sizes);
    divide_slots(placement, sizes);
    free(sizes);
    if (rezoned || old.most != placement->rule.most || old.full != placement->rule.full)
        balance_enforce_rule(placement);
}

static void rebalance(struct placement *placement, bool rezoned)
{
    if (placement->node_count) {
        plan(placement, placement->replicas, rezoned);
        balance_all(placement);
    }
    placement->change++;
}

void placement_set(struct placement *placement, uint64_t id, uint64_t zone, uint32_t weight)
{
    uint32_t index = find_node(placement, id);
    if (index == UNASSIGNED)
        index = add_node(placement, id);
    struct placement_node *node = &placement->nodes[index];
    uint32_t old_zone = node->zone;
    node->zone = zone_index(placement, zone);
    node->weight = weight;
    rebalance(placement, node->count && node->zone != old_zone);
}

void placement_remove(struct placement *placement, uint64_t id)
{
    uint32_t index = find_node(placement, id);
    if (index == UNASSIGNED)
        return;
    struct placement_node *node = &placement->nodes[index];
    while (node->count)
        balance_move(placement, node->slots[node->count - 1], UNASSIGNED);
    free(node->slots);
    *node = (struct placement_node){0};
    placement->node_count--;
    rebalance(placement, false);
}

/* Each partition's owners, which must fit, go to its first new slots in their order. */
static void replace_slots(struct placement *placement, uint32_t replicas)
{
    const struct placement old = *placement;
    free(placement->nodes[UNASSIGNED].slots);
    for (uint32_t i = 1; i < placement->entry_count; i++)
        placement->nodes[i].count = placement->nodes[i].heads = 0;
    open_slots(placement, replicas);
    for (uint32_t partition = 0; partition < placement->partitions; partition++) {
        uint32_t slot = partition * replicas;
        for (uint32_t i = 0; i < old.replicas; i++) {
            uint32_t column = (old.head_columns[partition] + i) % old.replicas;
            struct placement_slot held = old.slots[partition * old.replicas + column];
            if (held.node == UNASSIGNED)
                continue;
            balance_move(placement, slot, held.node);
            placement->slots[slot++].moved = held.moved;
        }
    }
    free(old.slots);
    free(old.head_columns);
}

void placement_set_replicas(struct placement *placement, uint32_t replicas)
{
    if (replicas == placement->replicas)
        return;
    if (replicas < placement->replicas && placement->node_count) {
        plan(placement, replicas, false);
        balance_shed(placement);
    }
    replace_slots(placement, replicas);
    rebalance(placement, false);
}

void placement_rename(struct placement *placement, uint64_t id, uint64_t new_id)
{
    uint32_t index = find_node(placement, id);
    CHECK(index != UNASSIGNED);
    placement->nodes[index].id = new_id;
}

/* Distinct nodes in the order first added. */
struct placement_listing {
    const struct placement *placement;
    uint64_t *ids;
    unsigned count, max;
    uint64_t seen[RING_MEMBERS_MAX / 64 + 1];
};

static void list_node(struct placement_listing *listing, uint32_t node)
{
    uint64_t id = listing->placement->nodes[node].id, bit = UINT64_C(1) << node % 64;
    if (id && listing->count < listing->max && !(listing->seen[node / 64] & bit)) {
        listing->seen[node / 64] |= bit;
        listing->ids[listing->count++] = id;
    }
}

static void list_owners(struct placement_listing *listing, uint32_t partition)
{
    const struct placement *placement = listing->placement;
    const struct placement_slot *slots = &placement->slots[partition * placement->replicas];
    for (uint32_t i = 0; i < placement->replicas; i++)
        list_node(listing,
                  slots[(placement->head_columns[partition] + i) % placement->replicas].node);
}

unsigned placement_preference(const struct placement *placement, uint32_t partition, uint64_t *ids,
                              unsigned max)
{
    struct placement_listing listing = {placement, ids, 0, MIN(max, placement->node_count), {0}};
    /* Stand-ins are the owners of the partitions that follow, then nodes that own nothing. */
    for (uint32_t i = 0; i < placement->partitions && listing.count < listing.max; i++)
        list_owners(&listing, (partition + i) % placement->partitions);
    for (uint32_t i = 1; i < placement->entry_count && listing.count < listing.max; i++)
        list_node(&listing, i);
    return listing.count;
}

struct placement_load placement_load(const struct placement *placement, uint64_t id)
{
    uint32_t index = find_node(placement, id);
    if (index == UNASSIGNED)
        return (struct placement_load){0};
    return (struct placement_load){placement->nodes[index].count, placement->nodes[index].heads};
}

unsigned placement_co_owners(const struct placement *placement, uint64_t id, uint64_t *ids)
{
    uint32_t index = find_node(placement, id);
    struct placement_listing listing = {placement, ids, 0, placement->node_count, {0}};
    listing.seen[index / 64] = UINT64_C(1) << index % 64;
    const struct placement_node *node = &placement->nodes[index];
    for (uint32_t i = 0; index != UNASSIGNED && i < node->count; i++)
        list_owners(&listing, node->slots[i] / placement->replicas);
    return listing.count;
}

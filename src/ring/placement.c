#include "ring/placement.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "ring/ring.h"
#include "ring/seating.h"
#include "ring/shares.h"

_Static_assert(RING_MEMBERS_MAX < SEAT_UNIT, "rounded shares must add up to within one seat");

struct placement *placement_new(uint32_t partitions, uint32_t replicas)
{
    uint32_t seats = partitions * replicas;
    struct placement *placement = must_malloc(sizeof *placement);
    *placement = (struct placement){
        .partitions = partitions,
        .replicas = replicas,
        .seats = must_calloc(seats, sizeof *placement->seats),
        .lead_columns = must_calloc(partitions, 1),
        .holders = must_malloc(sizeof *placement->holders),
        .holder_count = 1,
    };
    struct holder *nobody = &placement->holders[NOBODY];
    *nobody = (struct holder){.count = seats, .capacity = seats, .leads = partitions};
    nobody->seats = must_calloc(seats, sizeof *nobody->seats);
    for (uint32_t seat = 0; seat < seats; seat++)
        nobody->seats[seat] = placement->seats[seat].position = seat;
    return placement;
}

void placement_free(struct placement *placement)
{
    if (!placement)
        return;
    for (uint32_t i = 0; i < placement->holder_count; i++)
        free(placement->holders[i].seats);
    free(placement->holders);
    free(placement->queue);
    free(placement->zones);
    free(placement->seats);
    free(placement->lead_columns);
    free(placement);
}

/* With id 0, an unused entry. NOBODY if there is none. */
static uint32_t find_holder(const struct placement *placement, uint64_t id)
{
    for (uint32_t holder = 1; holder < placement->holder_count; holder++)
        if (placement->holders[holder].id == id)
            return holder;
    return NOBODY;
}

static uint32_t add_holder(struct placement *placement, uint64_t id)
{
    uint32_t holder = find_holder(placement, 0);
    if (holder == NOBODY) {
        holder = placement->holder_count++;
        placement->holders =
            must_realloc(placement->holders, placement->holder_count * sizeof(struct holder));
        placement->queue =
            must_realloc(placement->queue, placement->holder_count * sizeof(uint32_t));
    }
    placement->holders[holder] = (struct holder){.id = id};
    placement->nodes++;
    return holder;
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
    uint32_t seated = 0;
    for (uint32_t most = 1;; most++) {
        uint32_t large = 0, full = placement->width - seated;
        for (uint32_t zone = 0; zone < placement->zone_count; zone++)
            large += sizes[zone] >= most;
        if (large >= full)
            return (struct zone_rule){.most = most, .full = full, .rigid = large == full};
        seated += large;
    }
}

/* By weight among the zones as far as the rule allows, then by weight within each. */
static void divide_seats(struct placement *placement, const uint32_t *sizes)
{
    uint64_t column = (uint64_t)placement->partitions * SEAT_UNIT;
    uint64_t total = column * placement->width;
    struct claim *zones = must_calloc(placement->zone_count, sizeof *zones);
    struct claim *nodes = must_calloc(placement->holder_count, sizeof *nodes);
    uint64_t *zone_totals = must_calloc(placement->zone_count, sizeof *zone_totals);
    for (uint32_t i = 0; i < placement->holder_count; i++) {
        const struct holder *holder = &placement->holders[i];
        nodes[i] = (struct claim){.weight = holder->weight, .most = column, .group = holder->zone};
        zones[holder->zone].weight += holder->weight;
    }
    for (uint32_t i = 0; i < placement->zone_count; i++) {
        zones[i].least = column * MIN(sizes[i], placement->rule.most - 1);
        zones[i].most = column * MIN(sizes[i], placement->rule.most);
    }
    shares_divide(zones, placement->zone_count, &total, 1);
    for (uint32_t i = 0; i < placement->zone_count; i++)
        zone_totals[i] = zones[i].share;
    shares_divide(nodes, placement->holder_count, zone_totals, placement->zone_count);
    for (uint32_t i = 0; i < placement->holder_count; i++)
        placement->holders[i].share = (int64_t)nodes[i].share;
    placement->holders[NOBODY].share = (int64_t)(column * placement->replicas - total);
    free(zones);
    free(nodes);
    free(zone_totals);
}

static void rebalance(struct placement *placement, bool rezoned)
{
    placement->width = MIN(placement->replicas, placement->nodes);
    if (placement->nodes) {
        uint32_t *sizes = must_calloc(placement->zone_count, sizeof *sizes);
        for (uint32_t i = 1; i < placement->holder_count; i++)
            sizes[placement->holders[i].zone] += placement->holders[i].id != 0;
        struct zone_rule old = placement->rule;
        placement->rule = choose_rule(placement, sizes);
        divide_seats(placement, sizes);
        free(sizes);
        if (rezoned || old.most != placement->rule.most || old.full != placement->rule.full)
            seating_enforce_rule(placement);
        seating_balance(placement);
    }
    placement->change++;
}

void placement_set(struct placement *placement, uint64_t id, uint64_t zone, uint32_t weight)
{
    uint32_t index = find_holder(placement, id);
    if (index == NOBODY)
        index = add_holder(placement, id);
    struct holder *holder = &placement->holders[index];
    uint32_t old_zone = holder->zone;
    holder->zone = zone_index(placement, zone);
    holder->weight = weight;
    rebalance(placement, holder->count && holder->zone != old_zone);
}

void placement_remove(struct placement *placement, uint64_t id)
{
    uint32_t index = find_holder(placement, id);
    if (index == NOBODY)
        return;
    struct holder *holder = &placement->holders[index];
    while (holder->count)
        seating_move(placement, holder->seats[holder->count - 1], NOBODY);
    free(holder->seats);
    *holder = (struct holder){0};
    placement->nodes--;
    rebalance(placement, false);
}

void placement_rename(struct placement *placement, uint64_t id, uint64_t new_id)
{
    uint32_t index = find_holder(placement, id);
    CHECK(index != NOBODY);
    placement->holders[index].id = new_id;
}

/* Distinct nodes in the order first added. */
struct placement_listing {
    const struct placement *placement;
    uint64_t *ids;
    unsigned count, max;
    uint64_t seen[RING_MEMBERS_MAX / 64 + 1];
};

static void list_holder(struct placement_listing *listing, uint32_t holder)
{
    uint64_t id = listing->placement->holders[holder].id, bit = UINT64_C(1) << holder % 64;
    if (id && listing->count < listing->max && !(listing->seen[holder / 64] & bit)) {
        listing->seen[holder / 64] |= bit;
        listing->ids[listing->count++] = id;
    }
}

static void list_owners(struct placement_listing *listing, uint32_t partition)
{
    const struct placement *placement = listing->placement;
    const struct seat *seats = &placement->seats[partition * placement->replicas];
    for (uint32_t i = 0; i < placement->replicas; i++)
        list_holder(listing,
                    seats[(placement->lead_columns[partition] + i) % placement->replicas].holder);
}

unsigned placement_preference(const struct placement *placement, uint32_t partition, uint64_t *ids,
                              unsigned max)
{
    struct placement_listing listing = {placement, ids, 0, MIN(max, placement->nodes), {0}};
    /* Stand-ins are the owners of the partitions that follow, then nodes that own nothing. */
    for (uint32_t i = 0; i < placement->partitions && listing.count < listing.max; i++)
        list_owners(&listing, (partition + i) % placement->partitions);
    for (uint32_t i = 1; i < placement->holder_count && listing.count < listing.max; i++)
        list_holder(&listing, i);
    return listing.count;
}

struct placement_load placement_load(const struct placement *placement, uint64_t id)
{
    uint32_t index = find_holder(placement, id);
    if (index == NOBODY)
        return (struct placement_load){0};
    return (struct placement_load){placement->holders[index].count,
                                   placement->holders[index].leads};
}

unsigned placement_co_owners(const struct placement *placement, uint64_t id, uint64_t *ids)
{
    uint32_t index = find_holder(placement, id);
    struct placement_listing listing = {placement, ids, 0, placement->nodes, {0}};
    listing.seen[index / 64] = UINT64_C(1) << index % 64;
    const struct holder *holder = &placement->holders[index];
    for (uint32_t i = 0; index != NOBODY && i < holder->count; i++)
        list_owners(&listing, holder->seats[i] / placement->replicas);
    return listing.count;
}

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/random.h"
#include "ring/api/limits.h"
#include "ring/placement/placement.h"

#define NODES_MAX 301
#define ZONES_MAX 8

/* A placement, what was put into it, and its owners after the last step. Ids are indexes. */
struct table {
    struct placement *placement;
    unsigned partitions, replicas, nodes;
    unsigned zones[NODES_MAX], weights[NODES_MAX];
    uint64_t (*owners)[REPLICAS_MAX];
    unsigned owned[NODES_MAX], first[NODES_MAX];
    unsigned moved; /* replicas that the last step gave to a node that lacked them */
};

static struct table table_new(unsigned partitions, unsigned replicas)
{
    struct table table = {.placement = placement_new(partitions, replicas),
                          .partitions = partitions,
                          .replicas = replicas};
    table.owners = calloc(partitions, sizeof *table.owners);
    return table;
}

static void table_free(struct table *table)
{
    placement_free(table->placement);
    free(table->owners);
}

static bool lists(const uint64_t *ids, unsigned count, uint64_t id)
{
    for (unsigned i = 0; i < count; i++)
        if (ids[i] == id)
            return true;
    return false;
}

/* No zone has two owners more than one that still has a node to spare. */
static void check_spread(const struct table *table, const unsigned *sizes, const uint64_t *owners,
                         unsigned width)
{
    unsigned counts[ZONES_MAX] = {0}, most = 0;
    for (unsigned i = 0; i < width; i++)
        if (++counts[table->zones[owners[i]]] > most)
            most++;
    for (unsigned zone = 0; zone < ZONES_MAX; zone++)
        if (counts[zone] < sizes[zone] && counts[zone] + 1 < most)
            fail_msg("zone %u is passed over", zone);
}

static void count_owners(struct table *table)
{
    unsigned width = table->nodes < table->replicas ? table->nodes : table->replicas;
    unsigned sizes[ZONES_MAX] = {0};
    for (unsigned id = 0; id < NODES_MAX; id++) {
        sizes[table->zones[id]] += table->weights[id] != 0;
        table->owned[id] = table->first[id] = table->moved = 0;
    }
    for (unsigned partition = 0; partition < table->partitions; partition++) {
        uint64_t owners[REPLICAS_MAX] = {0};
        assert_int_equal(placement_preference(table->placement, partition, owners, width), width);
        for (unsigned i = 0; i < width; i++) {
            assert_true(table->weights[owners[i]] && !lists(owners, i, owners[i]));
            table->owned[owners[i]]++;
            table->moved += !lists(table->owners[partition], REPLICAS_MAX, owners[i]);
        }
        table->first[owners[0]]++;
        check_spread(table, sizes, owners, width);
        memcpy(table->owners[partition], owners, sizeof owners);
    }
    for (unsigned id = 1; id < NODES_MAX; id++) {
        assert_int_equal(placement_load(table->placement, id).owned, table->owned[id]);
        assert_int_equal(placement_load(table->placement, id).first, table->first[id]);
        assert_true(abs((int)(table->first[id] * width) - (int)table->owned[id]) < (int)width);
    }
}

/* A weight of 0 removes. */
static void step(struct table *table, unsigned id, unsigned zone, unsigned weight)
{
    table->nodes += (weight != 0) - (table->weights[id] != 0);
    table->zones[id] = zone;
    table->weights[id] = weight;
    if (weight)
        placement_set(table->placement, id, zone, weight);
    else
        placement_remove(table->placement, id);
    count_owners(table);
}

static void set_replicas(struct table *table, unsigned replicas)
{
    table->replicas = replicas;
    placement_set_replicas(table->placement, replicas);
    count_owners(table);
}

static void assert_weighted_shares(const struct table *table)
{
    int64_t total = 0, slots = (int64_t)table->partitions * table->replicas;
    for (unsigned id = 0; id < NODES_MAX; id++)
        total += table->weights[id];
    for (unsigned id = 0; id < NODES_MAX; id++)
        if (llabs(table->owned[id] * total - slots * table->weights[id]) >= total)
            fail_msg("node %u of %u owns %u", id, table->nodes, table->owned[id]);
}

static void grow_and_shrink(unsigned zones, unsigned nodes)
{
    struct table table = table_new(1024, 3);
    unsigned needed = 0, moved = 0;
    for (unsigned i = 1; i < 2 * nodes; i++) {
        unsigned id = i <= nodes ? i : 2 * nodes + 1 - i, before = table.owned[id];
        step(&table, id, id % zones, i <= nodes ? 1000 : 0);
        if (table.nodes >= 3 && table.nodes % zones == 0)
            assert_weighted_shares(&table);
        needed += table.owned[id] + (table.nodes >= 3 ? before : 0);
        moved += table.moved;
        if (zones <= 3 && i <= nodes)
            assert_int_equal(table.moved, table.owned[id]);
    }
    print_message("%u zones, 1 to %u nodes and back: %u moves, of which %u were unavoidable\n",
                  zones, nodes, moved, needed);
    assert_true(moved <= needed + needed / (zones <= 3 ? 100 : 10));
    table_free(&table);
}

static void equal_nodes_stay_within_one_of_their_share(void **state)
{
    (void)state;
    grow_and_shrink(1, 300);
    grow_and_shrink(3, 300);
    grow_and_shrink(2, 40);
    grow_and_shrink(5, 60);
}

static void weights_set_shares_up_to_every_partition(void **state)
{
    (void)state;
    struct table table = table_new(1024, 3);
    for (unsigned id = 1; id <= 8; id++)
        step(&table, id, 0, 500 + 250 * id);
    assert_weighted_shares(&table);
    unsigned before = table.owned[1];
    step(&table, 1, 0, 3000);
    assert_weighted_shares(&table);
    assert_int_equal(table.moved, table.owned[1] - before);
    step(&table, 1, 0, PLACEMENT_WEIGHT_MAX);
    assert_int_equal(table.owned[1], 1024);
    table_free(&table);
}

static void a_change_of_replicas_keeps_the_owners_that_it_can(void **state)
{
    (void)state;
    static const unsigned rings[][2] = {{5, 1}, {6, 3}, {20, 1}, {20, 5}, {60, 3}};
    static const unsigned steps[] = {5, 3, 1, 4, 2, 3};
    for (size_t ring = 0; ring < sizeof rings / sizeof *rings; ring++) {
        struct table table = table_new(1024, 3);
        for (unsigned id = 1; id <= rings[ring][0]; id++)
            step(&table, id, id % rings[ring][1], 1000);
        for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
            unsigned added = steps[i] > table.replicas ? 1024 * (steps[i] - table.replicas) : 0;
            set_replicas(&table, steps[i]);
            assert_weighted_shares(&table);
            assert_in_range(table.moved, added, added + 1024 * steps[i] / 25);
        }
        table_free(&table);
    }
}

static void stand_ins_list_every_node_once(void **state)
{
    (void)state;
    struct table table = table_new(4, 2);
    for (unsigned id = 1; id <= 20; id++)
        step(&table, id, 0, 1000);
    uint64_t ids[30];
    assert_int_equal(placement_preference(table.placement, 3, ids, 30), 20);
    assert_memory_equal(ids, table.owners[3], 2 * sizeof *ids);
    for (unsigned id = 1; id <= 20; id++)
        assert_true(lists(ids, 20, id));
    table_free(&table);
}

/* Within a zone, two nodes' counts are within one of shares that are as their weights. */
static void assert_fair_within_zones(const struct table *table, unsigned ids)
{
    for (unsigned a = 1; a <= ids; a++)
        for (unsigned b = 1; b <= ids; b++)
            if (table->weights[a] && table->weights[b] && table->zones[a] == table->zones[b] &&
                table->owned[a] < table->partitions)
                assert_true((table->owned[a] + 1) * table->weights[b] + table->weights[a] >=
                            table->owned[b] * table->weights[a]);
}

static void random_histories_keep_every_rule(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 150; seed++) {
        uint64_t random = seed;
        struct table table = table_new(1 + (unsigned)random_below(&random, seed % 3 ? 128 : 8),
                                       1 + (unsigned)random_below(&random, REPLICAS_MAX));
        unsigned zones = 1 + (unsigned)random_below(&random, ZONES_MAX);
        for (int i = 0; i < 40; i++) {
            unsigned id = 1 + (unsigned)random_below(&random, 14);
            bool remove = table.nodes > 1 && !random_below(&random, 3);
            step(&table, id, (unsigned)random_below(&random, zones),
                 remove ? 0 : 1 + (unsigned)random_below(&random, 4000));
            if (table.nodes && !random_below(&random, 5))
                set_replicas(&table, 1 + (unsigned)random_below(&random, REPLICAS_MAX));
            assert_fair_within_zones(&table, 14);
        }
        table_free(&table);
    }
}

static uint64_t hash_of_owners(uint64_t hash, const struct table *table)
{
    for (unsigned partition = 0; partition < table->partitions; partition++)
        for (unsigned i = 0; i < table->replicas; i++)
            hash = random_mix(hash + table->owners[partition][i]);
    return hash;
}

/* Nodes of different releases must agree: a change here needs a new peer protocol version. */
static void the_function_is_fixed(void **state)
{
    (void)state;
    struct table table = table_new(256, 3);
    for (unsigned id = 1; id <= 12; id++)
        step(&table, id, id % 4, 500 * (1 + id % 3));
    step(&table, 5, 0, 0);
    assert_int_equal(hash_of_owners(0, &table), 0xe390e1f0c7a90579);
    set_replicas(&table, 5);
    set_replicas(&table, 2);
    assert_int_equal(hash_of_owners(0, &table), 0xbc9e2a10edbc94c3);
    table_free(&table);
}

/* The hash is that of release 0.1.0, whose searches scanned every list anew. */
static void it_is_fixed_for_many_partitions_too(void **state)
{
    (void)state;
    uint64_t hash = 0;
    for (uint64_t seed = 0; seed < 10; seed++) {
        uint64_t random = seed;
        struct table table = table_new(seed ? 1500 : 16384, 2 + (unsigned)(seed + 1) % 4);
        for (int i = 0; i < 20; i++) {
            unsigned id = 1 + (unsigned)random_below(&random, 10);
            unsigned zone = (unsigned)random_below(&random, 1 + (seed + 3) % 5);
            bool remove = table.nodes > 1 && !random_below(&random, 4);
            step(&table, id, zone, remove ? 0 : 1 + (unsigned)random_below(&random, 4000));
            hash = hash_of_owners(hash, &table);
        }
        table_free(&table);
    }
    assert_int_equal(hash, 0xda5de791b79f96a5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_nodes_stay_within_one_of_their_share),
        cmocka_unit_test(weights_set_shares_up_to_every_partition),
        cmocka_unit_test(a_change_of_replicas_keeps_the_owners_that_it_can),
        cmocka_unit_test(stand_ins_list_every_node_once),
        cmocka_unit_test(random_histories_keep_every_rule),
        cmocka_unit_test(the_function_is_fixed),
        cmocka_unit_test(it_is_fixed_for_many_partitions_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Seeded runs with faults, and a large ring. Usage: ring_model_test [NODES [SEEDS]] */
#include <stdio.h>

#include "base/check.h"
#include "base/random.h"
#include "ring/view/view.h"
#include "unit/ring_rig.h"

static unsigned large_ring_nodes = 40, seed_count = 60;

static struct rig_node *any_node(struct rig *rig)
{
    return &rig->nodes[random_below(&rig->world.random, rig->count)];
}

static void swap_addresses(struct rig_node *a, struct rig_node *b)
{
    char address[sizeof a->address];
    rig_crash(a, false);
    rig_crash(b, true);
    memcpy(address, a->address, sizeof address);
    memmove(a->address, b->address, sizeof address);
    memcpy(b->address, address, sizeof address);
}

static void do_something(struct rig *rig, bool crashes, bool swaps)
{
    struct rig_node *node = any_node(rig), *other = any_node(rig);
    struct peer *peer = node->joined ? ring_peer(node->ring, other->id) : NULL;
    uint64_t choice = random_below(&rig->world.random, 12);
    if (!node->ring) {
        node->config.weight_milli = choice ? node->config.weight_milli : 1500;
        rig_start(node);
    } else if (choice == 0 && crashes) {
        rig_crash(node, random_below(&rig->world.random, 2));
    } else if (choice == 1) {
        node->side = !node->side;
    } else if (choice == 2) {
        node->frozen = !node->frozen;
    } else if (choice == 3 && swaps && node->disk.size && other->disk.size) {
        /* An empty node would take the place of the member whose address it is given. */
        swap_addresses(node, other);
    } else if (choice == 4 && peer) {
        rig_disconnect(peer);
    } else if (peer) {
        rig_send(node, other, random_below(&rig->world.random, 300), choice % 2);
    }
}

static void assert_one_ring(const struct rig *rig, uint64_t *ring_id)
{
    for (const struct rig_node *node = rig->nodes; node < rig->nodes + rig->count; node++) {
        if (node->fatal)
            rig_fail(rig, "a node stopped");
        if (node->joined && *ring_id)
            assert_int_equal(ring_identity(node->ring)->ring_id, *ring_id);
        else if (node->joined)
            *ring_id = ring_identity(node->ring)->ring_id;
    }
}

static void assert_one_link_for_each_pair(struct rig *rig)
{
    rig_run(rig, 7000);
    assert_true(rig_agrees(rig, rig->count));
    for (struct rig_node *node = rig->nodes; node < rig->nodes + rig->count; node++) {
        assert_int_equal(node->peers, rig->count - 1);
        assert_int_equal(network_connections(&node->host), rig->count - 1);
    }
}

/* Seeds found a ring with --expect, which is all of them or 4 of 5, and further nodes join. */
static void run_seed(uint64_t seed)
{
    struct rig *rig = rig_new(seed);
    unsigned seeds = seed % 2 ? 3 : 5,
             count = seeds + (unsigned)random_below(&rig->world.random, 4);
    unsigned expect = seed % 4 ? seeds : 4;
    rig->jitter_us = random_below(&rig->world.random, 40000);
    for (unsigned i = 0; i < count; i++) {
        struct rig_node *node = rig_add(rig, seeds == 3 ? "n0 n1 n2" : "n0 n1 n2 n3 n4");
        node->config.expect = expect;
        node->config.zone = i % 3 ? "a" : "b";
        node->host.bytes_per_ms = random_below(&rig->world.random, 4) ? 0 : 37;
    }
    uint64_t ring_id = 0;
    for (int i = 0; i < 150; i++) {
        /* Votes are not saved, so with fewer than all, many restarts in mid-election are unsafe. */
        unsigned joined = 0;
        for (unsigned k = 0; k < seeds; k++)
            joined += rig->nodes[k].disk.size != 0;
        do_something(rig, expect == seeds || joined >= expect, joined == seeds);
        rig_run(rig, random_below(&rig->world.random, i % 20 ? 60 : 1500));
        assert_one_ring(rig, &ring_id);
    }
    for (struct rig_node *node = rig->nodes; node < rig->nodes + count; node++) {
        node->side = node->frozen = false;
        if (!node->ring)
            rig_start(node);
    }
    rig_await(rig, count);
    assert_one_link_for_each_pair(rig);
    assert_one_ring(rig, &ring_id);
    rig_free(rig);
}

static uint64_t current_seed;

static void rings_converge_after_any_faults(void **state)
{
    (void)state;
    for (current_seed = 0; current_seed < seed_count; current_seed++)
        run_seed(current_seed);
}

static int name_failed_seed(void **state)
{
    (void)state;
    if (current_seed < seed_count)
        print_error("failed with seed %" PRIu64 "\n", current_seed);
    return 0;
}

static struct buffer random_update(uint64_t *random)
{
    struct buffer update = {0};
    struct view_change change = {.order = random_below(random, 30)};
    change.subject = 1 + random_below(random, 12);
    change.zone = random_below(random, 3);
    change.weight = 1 + (uint32_t)random_below(random, 3);
    change.kind = random_below(random, 2) ? CHANGE_JOIN : 1 + random_below(random, CHANGE_REPLICAS);
    change.other = change.kind == CHANGE_REPLACE ? change.subject % 12 + 1 : 0;
    struct member_info info = {change.weight,    change.zone ? "here" : "there",      "", "",
                               change.order % 2, reader_of("kept", change.weight - 1)};
    if (change.order % 4)
        view_put_change(&update, &change);
    else
        view_put_info(&update, change.subject, &info);
    if (!random_below(random, 8)) {
        size_t at = random_below(random, update.size);
        update.bytes[at] = (uint8_t)random_next(random);
    }
    return update;
}

static void assert_same_view(const struct ring_view *a, const struct ring_view *b,
                             uint32_t partitions)
{
    assert_int_equal(a->digest, b->digest);
    assert_int_equal(a->version, b->version);
    assert_int_equal(a->leaving, b->leaving);
    assert_int_equal(a->replicas, b->replicas);
    for (uint32_t partition = 0; partition < partitions; partition++) {
        uint64_t ids[2][40] = {{0}};
        assert_int_equal(placement_preference(a->placement, partition, ids[0], 40), a->active);
        assert_int_equal(placement_preference(b->placement, partition, ids[1], 40), a->active);
        assert_memory_equal(ids[0], ids[1], sizeof *ids);
    }
}

/* Senseless and damaged updates too: one view replays after each, the other once, backwards. */
static void any_updates_in_any_order_give_one_view(void **state)
{
    (void)state;
    const struct ring_identity identity = {.partitions = 16, .first_replicas = 3};
    for (uint64_t seed = 0; seed < 200; seed++) {
        uint64_t random = seed;
        struct buffer updates[40];
        struct ring_view stepwise = {0}, at_once = {0};
        for (size_t i = 0; i < COUNT_OF(updates); i++) {
            updates[i] = random_update(&random);
            view_merge(&stepwise, reader_of(updates[i].bytes, updates[i].size));
            view_replay(&stepwise, &identity);
        }
        for (size_t i = COUNT_OF(updates); i--;) {
            view_merge(&at_once, reader_of(updates[i].bytes, updates[i].size));
            buffer_free(&updates[i]);
        }
        view_replay(&at_once, &identity);
        assert_same_view(&stepwise, &at_once, identity.partitions);
        view_free(&stepwise);
        view_free(&at_once);
    }
}

/* For each node, on average. */
static struct ring_metrics traffic(const struct rig *rig)
{
    CHECK(rig->count);
    struct ring_metrics sum = {0};
    for (unsigned i = 0; i < rig->count; i++) {
        struct ring_metrics metrics = rig_metrics(&rig->nodes[i]);
        sum.gossip_bytes += metrics.gossip_bytes;
        sum.heartbeat_bytes += metrics.heartbeat_bytes;
    }
    sum.gossip_bytes /= rig->count;
    sum.heartbeat_bytes /= rig->count;
    return sum;
}

static void start_large_node(struct rig *rig)
{
    struct rig_node *node = rig_add(rig, rig->count ? "n0 n1 n2" : "");
    node->config.partitions = 1024;
    rig_start(node);
}

static void assert_balanced(const struct rig *rig)
{
    uint32_t least = UINT32_MAX, most = 0;
    for (unsigned i = 0; i < rig->count; i++) {
        uint32_t share = rig_member(rig->nodes, rig->nodes[i].id).share;
        least = share < least ? share : least;
        most = share > most ? share : most;
    }
    print_message("partitions on a node: %u to %u\n", least, most);
    assert_int_equal(least, 3 * 1024 / rig->count);
    assert_true(most <= least + 1);
}

static void a_large_ring_converges_cheaply(void **state)
{
    struct rig *rig = *state;
    while (rig->count < large_ring_nodes - 1)
        start_large_node(rig);
    uint64_t took_ms = rig_await(rig, rig->count);
    struct ring_metrics formed = traffic(rig);
    print_message("%u nodes started at once: %" PRIu64 " ms, %" PRIu64 " gossip bytes a node\n",
                  rig->count, took_ms, formed.gossip_bytes);
    start_large_node(rig);
    took_ms = rig_await(rig, rig->count);
    rig_run(rig, 1000);
    struct ring_metrics grown = traffic(rig);
    uint64_t join_bytes =
        (grown.gossip_bytes * rig->count - formed.gossip_bytes * (rig->count - 1)) / rig->count;
    print_message("one more: %" PRIu64 " ms, %" PRIu64 " gossip bytes a node\n", took_ms,
                  join_bytes);
    assert_true(took_ms < 1000 && join_bytes < 4000);
    assert_balanced(rig);

    rig_run(rig, 4000);
    struct ring_metrics idle = traffic(rig);
    uint64_t idle_bytes = (idle.heartbeat_bytes - grown.heartbeat_bytes) / 4;
    print_message("idle: %" PRIu64 " heartbeat bytes a second a node\n", idle_bytes);
    assert_int_equal(idle.gossip_bytes, grown.gossip_bytes);
    assert_true(idle_bytes < 80000);

    /* However seldom a link is pinged while idle, one in use is watched closely. */
    rig->nodes[5].frozen = true;
    for (unsigned i = 6; i < rig->count; i++)
        rig_send(&rig->nodes[i], &rig->nodes[5], 0, false);
    rig_run(rig, 560);
    for (unsigned i = 6; i < rig->count; i++)
        assert_false(rig_sees_up(&rig->nodes[i], &rig->nodes[5]));
}

int main(int argc, char **argv)
{
    if (argc > 1)
        large_ring_nodes = (unsigned)strtoul(argv[1], NULL, 10);
    if (argc > 2)
        seed_count = (unsigned)strtoul(argv[2], NULL, 10);
    if (large_ring_nodes < 8 || large_ring_nodes > RIG_NODES_MAX) {
        fprintf(stderr, "the large ring has 8 to %d nodes\n", RIG_NODES_MAX);
        return 2;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(rings_converge_after_any_faults, name_failed_seed),
        cmocka_unit_test(any_updates_in_any_order_give_one_view),
        RIG_TEST(a_large_ring_converges_cheaply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

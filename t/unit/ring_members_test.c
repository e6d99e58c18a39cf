/* Founding, joining, the operator's changes, and nodes that must be kept out. */
#include <stdio.h>

#include "unit/ring_rig.h"

#define PARTITIONS 64

static void a_lone_node_can_grow_later(void **state)
{
    struct rig_node *n = rig_add(*state, "");
    n->config.advertise = NULL;
    rig_start(n);
    rig_await(*state, 1);
    uint64_t id = n->id;
    rig_crash(n, false);
    n->config.advertise = n->address;
    rig_start(n);
    rig_start(rig_add(*state, "n0"));
    rig_await(*state, 2);
    assert_int_equal(ring_identity(n[1].ring)->founder, id);
    assert_string_equal(rig_member(&n[1], id).address, "n0");
    rig_crash(n, false);
    n->config.advertise = NULL;
    assert_null(rig_start(n)->ring);
    assert_true(rig_logged(n, "needs --peer-listen"));
}

static void nothing_is_acted_on_before_it_is_saved(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    rig_start(rig_add(*state, "n0"))->disk_stuck = true;
    rig_run(*state, 2000);
    assert_false(n[3].joined);
    assert_int_equal(ring_member_count(n[0].ring), 3);
    n[3].disk_stuck = false;
    n[1].disk_stuck = true;
    rig_run(*state, 2000);
    assert_int_equal(ring_member_count(n[0].ring), 4);
    assert_int_equal(ring_member_count(n[1].ring), 3);
    n[1].disk_stuck = false;
    assert_true(rig_await(*state, 4) < 30);
}

static void every_damaged_record_is_refused(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    rig_crash(n, false);
    for (size_t i = 0, size = n->disk.size; i < size; i++) {
        n->disk.bytes[i] ^= 0x10;
        assert_null(rig_start(n)->ring);
        n->disk.bytes[i] ^= 0x10;
        n->disk.size = i ? i : 1;
        assert_null(rig_start(n)->ring);
        n->disk.size = size;
    }
    assert_true(rig_logged(n, "is damaged") && rig_logged(n, "a format that this version"));
    rig_start(n);
    rig_await(*state, 2);
}

static void expect_waits_for_all_and_never_founds_twice(void **state)
{
    for (int i = 0; i < 3; i++)
        rig_add(*state, "unresolved n0 n1 n2")->config.expect = 3;
    struct rig_node *n = rig_start(((struct rig *)*state)->nodes);
    rig_start(&n[1]);
    rig_run(*state, 10000);
    assert_false(n[0].joined || n[1].joined);
    assert_true(rig_logged(n, "not in a ring yet"));
    rig_start(&n[2]);
    rig_await(*state, 3);
    uint64_t ring_id = ring_identity(n->ring)->ring_id;

    /* The first pod loses its volume and its way to the others, and more pods are added. */
    rig_crash(n, false);
    buffer_free(&n->disk);
    for (int i = 3; i < 5; i++)
        rig_add(*state, "unresolved n0 n1 n2")->config.expect = 3;
    rig_start(n)->side = rig_start(&n[3])->side = rig_start(&n[4])->side = 1;
    rig_run(*state, 20000);
    assert_false(n[0].joined || n[3].joined || n[4].joined);
    n[0].side = n[3].side = n[4].side = 0;
    rig_await(*state, 5);
    assert_int_equal(ring_identity(n->ring)->ring_id, ring_id);
}

/* With 2 of 3, the voter that forgets would found a second ring with the third seed. */
static void too_low_an_expect_joins_but_never_founds(void **state)
{
    struct rig_node *n = ((struct rig *)*state)->nodes;
    for (int i = 0; i < 3; i++) {
        rig_add(*state, "n0 n1 n2")->config.expect = 2;
        rig_start(&n[i]);
    }
    rig_run(*state, 10000);
    assert_false(n[0].joined || n[1].joined || n[2].joined);
    assert_true(rig_logged(n, "give at least --expect 3"));
    rig_crash(n, false);
    n->config.seed_count = n->config.expect = 0;
    rig_start(n);
    rig_await(*state, 3);
}

static void one_voter_that_forgets_founds_no_second_ring(void **state)
{
    struct rig_node *n = ((struct rig *)*state)->nodes;
    for (int i = 0; i < 4; i++)
        rig_add(*state, "n0 n1 n2 n3")->config.expect = 3;
    for (int i = 0; i < 3; i++)
        rig_start(&n[i]);
    while (!n[0].joined && !n[1].joined && !n[2].joined)
        rig_run(*state, 1);
    struct rig_node *founder = n[0].joined ? &n[0] : n[1].joined ? &n[1] : &n[2];
    struct rig_node *forgetful = founder == n ? &n[1] : &n[0];
    founder->side = 1;
    rig_crash(forgetful, false);
    rig_start(forgetful);
    rig_start(&n[3]);
    rig_run(*state, 20000);
    assert_int_equal(n[0].joined + n[1].joined + n[2].joined + n[3].joined, 1);
    founder->side = 0;
    rig_await(*state, 4);
}

static void a_name_for_several_nodes_founds_nothing(void **state)
{
    struct rig_node *n = rig_add(*state, "n0");
    n->config.advertise = "pod0";
    n->config.expect = 3;
    assert_null(rig_start(n)->ring);
    assert_true(rig_logged(n, "one for each node"));
    n->config.expect = 1;
    rig_start(n);
    rig_run(*state, 10000);
    assert_true(!n->joined && rig_logged(n, "n0 may name other nodes too"));
    rig_crash(n, false);
    n->config.advertise = n->address;
    rig_start(n);
    rig_add(*state, "n0")->config.expect = 1;
    rig_start(&n[1]);
    rig_await(*state, 2);
}

static void changed_addresses_zones_and_weights_spread(void **state)
{
    struct rig_node *n = rig_ring(*state, 5);
    uint64_t version = ring_version(n->ring);
    for (int i = 0; i < 5; i++) {
        rig_crash(&n[i], false);
        snprintf(n[i].address, sizeof n[i].address, i == 3 ? "n0" : "moved%d", i);
    }
    /* One seed that still leads to some member is enough. */
    n[0].seeds[n[0].config.seed_count++] = "n0";
    n[1].config.zone = "east";
    n[2].config.weight_milli = 2000;
    for (int i = 0; i < 5; i++)
        rig_start(&n[i]);
    rig_await(*state, 5);
    assert_true(ring_version(n->ring) > version);
    assert_string_equal(rig_member(&n[4], n[1].id).zone, "east");
    assert_int_equal(rig_member(&n[4], n[1].id).share, PARTITIONS);
    assert_in_range(rig_member(&n[4], n[2].id).share, 51, 52);
}

static void eviction_takes_every_member_up_or_not(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    for (int i = 0; i < 3; i++) {
        assert_false(ring_all_evict(n[0].ring) || ring_all_evict(n[2].ring));
        rig_crash(&n[i], false);
        n[i].config.evicts = true;
        rig_start(&n[i]);
        rig_await(*state, 3);
    }
    for (int i = 0; i < 3; i++)
        rig_crash(&n[i], false);
    rig_start(n);
    rig_await(*state, 3);
    assert_true(ring_all_evict(n->ring));
    rig_start(rig_add(*state, "n0"));
    rig_await(*state, 4);
    assert_false(ring_all_evict(n[0].ring) || ring_all_evict(n[3].ring));
}

static void a_leave_waits_for_partitions_and_hints(void **state)
{
    struct rig_node *n = rig_ring(*state, 4);
    assert_int_equal(ring_leave(n[3].ring, false), RING_ACCEPTED);
    assert_false(ring_changes_saved(n[3].ring));
    rig_run(*state, 3000);
    assert_int_equal(rig_member(n, n[3].id).state, MEMBER_LEAVING);
    assert_int_equal(rig_member(n, n[3].id).share, 0);
    assert_int_equal(ring_leave(n[2].ring, false), RING_BELOW_REPLICAS);
    n[3].report = (struct ring_report){.hints = 1};
    rig_run(*state, 3000);
    assert_true(rig_agrees(*state, 4));
    n[3].report = (struct ring_report){.leaderless = true};
    rig_run(*state, 3000);
    assert_true(rig_agrees(*state, 4));

    /* It crashes with the end of its leave saved, and nobody told. */
    n[3].report.leaderless = false;
    n[3].side = 1;
    rig_run(*state, 2000);
    assert_false(ring_has_left(n[3].ring));
    rig_crash(&n[3], false);
    rig_start(&n[3])->side = 0;
    rig_await(*state, 3);
    assert_true(n[3].fatal && rig_logged(&n[3], "has left the ring"));
    assert_int_equal(rig_member(n, n[3].id).state, MEMBER_LEFT);

    n[2].report.partitions_owned = 0;
    assert_int_equal(ring_leave(n[2].ring, true), RING_ACCEPTED);
    rig_run(*state, 1200);
    assert_true(ring_has_left(n[2].ring) && !n[2].fatal);
    assert_int_equal(ring_member_count(n->ring), 2);
}

static void a_leave_outlasts_the_disk_of_the_first_to_hear_of_it(void **state)
{
    struct rig_node *n = rig_ring(*state, 4);
    assert_int_equal(ring_leave(n[3].ring, false), RING_ACCEPTED);
    rig_run(*state, 100);
    rig_crash(&n[0], false);
    rig_crash(&n[1], false);
    n[3].report.partitions_owned = 0;
    rig_run(*state, 3000);
    assert_int_equal(rig_member(&n[2], n[3].id).state, MEMBER_LEFT);
    assert_false(ring_has_left(n[3].ring));
    rig_crash(&n[2], false);
    rig_start(&n[0]);
    rig_start(&n[1]);
    rig_run(*state, 1000);
    assert_true(ring_has_left(n[3].ring));
    assert_int_equal(ring_member_count(n->ring), 3);
}

static void concurrent_leaves_keep_one_member(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    assert_int_equal(ring_leave(n[0].ring, true), RING_ACCEPTED);
    assert_int_equal(ring_leave(n[1].ring, true), RING_ACCEPTED);
    rig_run(*state, 500);
    assert_true(rig_agrees(*state, 2));
    assert_int_equal(rig_member(n, n[0].id).share + rig_member(n, n[1].id).share, PARTITIONS);
    struct rig_node *last = rig_member(n, n->id).share ? &n[0] : &n[1];
    assert_int_equal(ring_leave(last->ring, true), RING_LAST_MEMBER);
}

static void removal_is_guarded_and_final(void **state)
{
    struct rig_node *n = rig_ring(*state, 4);
    assert_int_equal(ring_remove(n->ring, n[3].id, true), RING_NODE_IS_UP);
    assert_int_equal(ring_remove(n->ring, n->id, true), RING_NODE_IS_SELF);
    assert_int_equal(ring_remove(n->ring, 5, true), RING_UNKNOWN_NODE);
    rig_crash(&n[3], false);
    rig_run(*state, 10);
    n[2].needs = n[3].id;
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[3].id, true)), RING_NODE_IS_NEEDED);
    n[2].needs = 0;
    n[1].report.faults = FAULT_DISK_STALLED;
    rig_run(*state, 200);
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[3].id, true)), RING_NO_MAJORITY);
    n[1].report.faults = FAULT_DISK_FULL;
    rig_run(*state, 200);
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[3].id, false)), RING_ACCEPTED);
    rig_await(*state, 3);
    rig_crash(&n[2], false);
    rig_run(*state, 10);
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[2].id, false)),
                     RING_BELOW_REPLICAS);
    assert_int_equal(ring_remove(n[1].ring, n[3].id, true), RING_NODE_IS_GONE);
    assert_false(ring_written_off(n[1].ring, n[3].id));
    assert_int_equal(ring_write_off(n->ring, n[3].id), RING_ACCEPTED);
    assert_int_equal(RIG_VERDICT(*state, ring_write_off(n->ring, n[2].id)), RING_ACCEPTED);
    rig_await(*state, 2);
    assert_true(ring_written_off(n[1].ring, n[2].id) && ring_written_off(n[1].ring, n[3].id));

    /* Its record lists four members, so it takes three to stop it. */
    rig_start(&n[3]);
    rig_run(*state, 1000);
    char line[80];
    snprintf(line, sizeof line, "refused node " RING_ID_FORMAT " at n3: it was removed", n[3].id);
    assert_true(rig_logged(n, line) && rig_logged(&n[3], "says that this node was removed"));
    assert_int_equal(n[3].peers, 0);
}

static void taking_out_one_of_two_that_are_down_needs_force(void **state)
{
    struct rig_node *n = rig_ring(*state, 7);
    for (int i = 4; i < 7; i++)
        rig_crash(&n[i], false);
    rig_run(*state, 10);
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[6].id, false)),
                     RING_ANOTHER_IS_DOWN);
    assert_int_equal(RIG_VERDICT(*state, ring_replace(n->ring, n[6].id, false)),
                     RING_ANOTHER_IS_DOWN);
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[6].id, true)), RING_ACCEPTED);
    rig_await(*state, 6);
    assert_int_equal(RIG_VERDICT(*state, ring_replace(n->ring, n[5].id, true)), RING_ACCEPTED);
    rig_await(*state, 5);
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[4].id, false)), RING_ACCEPTED);
    rig_await(*state, 4);
}

static void a_removed_node_stops_on_the_word_of_a_majority(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    rig_crash(&n[2], false);
    rig_run(*state, 10);
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[2].id, true)), RING_ACCEPTED);
    rig_await(*state, 2);
    rig_start(&n[2]);
    rig_await(*state, 2);
    assert_true(n[2].fatal && rig_logged(&n[2], "was removed from the ring"));
    assert_null(ring_conflict(n->ring));
}

static void a_node_that_others_hear_is_not_taken_out(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    rig_disconnect(ring_peer(n->ring, n[2].id));
    ring_flush(n->ring);
    n[2].frozen = true; /* for less time than it takes the third to notice */
    assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[2].id, true)),
                     RING_NODE_IS_CUT_OFF);
    assert_int_equal(RIG_VERDICT(*state, ring_write_off(n->ring, n[2].id)), RING_NODE_IS_CUT_OFF);
}

static void a_minority_that_writes_the_rest_off_harms_none_of_them(void **state)
{
    struct rig_node *n = rig_ring(*state, 3), *router = rig_add(*state, "n0 n1");
    router->config.router = true;
    rig_start(router);
    rig_await(*state, 3);
    n->side = 1;
    rig_run(*state, 6000);
    for (int i = 1; i < 3; i++) {
        assert_int_equal(RIG_VERDICT(*state, ring_remove(n->ring, n[i].id, true)),
                         RING_NO_MAJORITY);
        assert_int_equal(RIG_VERDICT(*state, ring_write_off(n->ring, n[i].id)), RING_ACCEPTED);
    }
    /* Each side grows, and the majority's newcomer knows nothing against the minority. */
    struct rig_node *with_few = rig_add(*state, "n0 n1"), *with_most = rig_add(*state, "n1");
    rig_start(with_few)->side = 1;
    rig_start(with_most);
    rig_run(*state, 1000);
    rig_crash(with_most, false);
    n[1].frozen = n[2].frozen = true;
    n->side = with_few->side = 0;
    rig_crash(router, false);
    rig_start(with_most);
    rig_run(*state, 500);
    n[1].frozen = n[2].frozen = false;
    rig_run(*state, 30000);
    assert_true(n[1].ring && n[2].ring && n->ring && with_few->ring);
    assert_int_equal(ring_members_up(n[1].ring), 3);
    assert_int_equal(ring_member_count(with_most->ring), 4);
    assert_int_equal(ring_member_count(n->ring), 2);
    assert_true(ring_conflict(n->ring)->of_this_ring && ring_conflict(n[1].ring)->of_this_ring);
}

static void a_router_stays_with_members_that_a_minority_wrote_off(void **state)
{
    struct rig_node *n = rig_ring(*state, 3), *router = rig_add(*state, "n0");
    router->config.router = true;
    rig_start(router);
    rig_await(*state, 3);
    n->side = 1;
    rig_run(*state, 1500);
    for (int i = 1; i < 3; i++)
        assert_int_equal(RIG_VERDICT(*state, ring_write_off(n->ring, n[i].id)), RING_ACCEPTED);
    /* The majority's view gets the higher version. */
    for (int i = 0; i < 2; i++)
        rig_start(rig_add(*state, "n1"));
    rig_run(*state, 500);
    n->side = 0;
    for (int i = 0; i < 10000; i++) {
        rig_send(n, router, 0, false);
        rig_run(*state, 1);
    }
    assert_int_equal(router->frames, 0);
    assert_true(rig_sees_up(router, &n[1]) && rig_sees_up(router, &n[2]));
    assert_false(rig_sees_up(router, n));
}

static void wipe(struct rig_node *node)
{
    rig_crash(node, false);
    buffer_free(&node->disk);
}

static void take_placement(const struct rig_node *node, uint64_t (*owners)[3], uint64_t renamed)
{
    for (uint32_t partition = 0; partition < PARTITIONS; partition++) {
        ring_preference(node->ring, partition, owners[partition], 3);
        for (int i = 0; i < 3; i++)
            if (owners[partition][i] == renamed)
                owners[partition][i] = 0;
    }
}

static void a_replacement_gets_exactly_the_old_places(void **state)
{
    uint64_t before[PARTITIONS][3], after[PARTITIONS][3], found = 0;
    struct rig_node *n = rig_ring(*state, 6);
    uint64_t old = n[2].id;
    take_placement(&n[1], before, old);
    wipe(&n[2]);
    strcpy(n[2].address, "elsewhere");
    rig_start(&n[2]);
    rig_await(*state, 7);
    assert_int_equal(ring_find_member(n[2].ring, "n2", &found), RING_ACCEPTED);
    assert_int_equal(found, old);
    assert_int_equal(RIG_VERDICT(*state, ring_replace(n[2].ring, found, false)), RING_ACCEPTED);
    rig_await(*state, 6);
    take_placement(&n[1], after, n[2].id);
    assert_memory_equal(before, after, sizeof before);

    /* The founder, which has no seeds, sets its data aside. */
    old = n->id;
    take_placement(&n[1], before, old);
    rig_crash(n, false);
    n->predecessor = n->disk;
    n->disk = (struct buffer){0};
    rig_start(n);
    rig_await(*state, 6);
    take_placement(&n[1], after, n->id);
    assert_memory_equal(before, after, sizeof before);
    assert_int_equal(rig_member(&n[1], old).state, MEMBER_REMOVED);
}

static void an_empty_founder_is_found_by_its_peers_whenever_it_starts(void **state)
{
    uint64_t before[PARTITIONS][3], after[PARTITIONS][3];
    struct rig_node *n = rig_ring(*state, 4);
    for (unsigned away_ms = 0; away_ms < 12000; away_ms += 777) {
        take_placement(&n[1], before, n->id);
        /* Its machine may also vanish, and leave links and dials unanswered. */
        rig_crash(n, away_ms % 2);
        buffer_free(&n->disk);
        rig_run(*state, away_ms);
        rig_start(n);
        rig_await(*state, 4);
        take_placement(&n[1], after, n->id);
        assert_memory_equal(before, after, sizeof before);
    }
}

static void an_empty_member_waits_until_it_can_be_refilled(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    uint64_t old = n[2].id;
    wipe(&n[2]);
    rig_crash(&n[1], false);
    rig_start(&n[2]);
    n->needs = old;
    rig_run(*state, 5000);
    assert_true(!n[2].joined && strstr(ring_obstacle(n[2].ring), "no caught-up majority"));
    assert_int_equal(rig_member(n, old).state, MEMBER_ACTIVE);
    rig_start(&n[1]);
    n->needs = 0;
    rig_await(*state, 3);
    assert_int_equal(ring_replaced(n[2].ring), old);
}

static void a_node_set_aside_joins_another_ring_only_through_its_seeds(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    for (int i = 0; i < 2; i++)
        rig_crash(&n[i], false);
    buffer_free(&n->disk);
    n[1].predecessor = n[1].disk;
    n[1].disk = (struct buffer){0};
    n[1].config.seed_count = 0;
    rig_start(&n[0]);
    rig_start(&n[1]);
    rig_run(*state, 10000);
    assert_true(!n[1].joined && rig_logged(&n[1], "delete the file `predecessor`"));
    rig_crash(&n[1], false);
    n[1].config.seed_count = 1;
    rig_start(&n[1]);
    rig_await(*state, 2);
}

static void an_old_record_is_brought_up_to_date_before_it_is_used(void **state)
{
    struct rig_node *n = rig_ring(*state, 1);
    struct buffer alone = {0};
    buffer_put(&alone, n->disk.bytes, n->disk.size);
    for (int i = 0; i < 2; i++)
        rig_start(rig_add(*state, "n0"));
    rig_await(*state, 3);
    wipe(n);
    n->disk = alone;
    rig_run(*state, 10000);
    for (rig_start(n); !n->joined;)
        rig_run(*state, 1);
    assert_int_equal(ring_member_count(n->ring), 3);
    rig_await(*state, 3);

    struct buffer of_three = {0};
    buffer_put(&of_three, n->disk.bytes, n->disk.size);
    rig_start(rig_add(*state, "n1"));
    rig_await(*state, 4);
    wipe(n);
    n->disk = of_three;
    rig_start(n)->disk_stuck = true;
    rig_run(*state, 2000);
    assert_int_equal(n->peers, 0);
    n->disk_stuck = false;
    rig_await(*state, 4);
}

static void restart_with_seeds(struct rig_node *node)
{
    rig_crash(node, false);
    node->config.advertise = node->address;
    node->config.seed_count = node->config.expect = 3;
    rig_start(node);
}

/* Lone nodes, with a peer address or without, are given --join at about the same time. */
static void lone_nodes_without_items_make_one_ring(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 32; seed++) {
        struct rig *rig = rig_new(seed);
        for (unsigned i = 0; i < 3; i++) {
            struct rig_node *node = rig_add(rig, "n0 n1 n2");
            node->config.seed_count = 0;
            node->config.advertise = seed >> i & 1 ? node->address : NULL;
            rig_start(node);
        }
        rig_run(rig, 2000);
        for (unsigned i = 0; i < 3; i++) {
            restart_with_seeds(&rig->nodes[i]);
            rig_run(rig, seed / 8 * 450);
        }
        rig_await(rig, 3);
        for (unsigned i = 0; i < 3; i++)
            assert_false(rig->nodes[i].fatal);
        rig_free(rig);
    }
}

static void a_lone_node_with_items_joins_nothing(void **state)
{
    struct rig_node *n = rig_add(*state, "n0 n1 n2");
    n->config.seed_count = 0;
    n->config.advertise = NULL;
    n->report.items = 1;
    rig_start(n);
    rig_await(*state, 1);
    restart_with_seeds(n);
    while (n->ring) {
        assert_false(n->joined);
        rig_run(*state, 1);
    }
    assert_true(n->disk.size && rig_logged(n, "start it without --join"));
}

static void a_router_follows_a_ring_that_is_rebuilt(void **state)
{
    struct rig_node *n = rig_ring(*state, 3), *router = rig_add(*state, "nowhere n0");
    router->config.router = true;
    rig_start(router);
    rig_await(*state, 3);
    for (int i = 0; i < 3; i++)
        wipe(&n[i]);
    for (int i = 0; i < 3; i++)
        rig_start(&n[i]);
    rig_await(*state, 3);
    assert_int_equal(ring_identity(router->ring)->ring_id, ring_identity(n->ring)->ring_id);
}

static void a_clone_stops_and_the_original_does_not(void **state)
{
    struct rig_node *n = rig_ring(*state, 3), *clone = rig_add(*state, "n0");
    uint64_t version = ring_version(n->ring);
    buffer_put(&clone->disk, n[1].disk.bytes, n[1].disk.size);
    rig_start(clone);
    rig_run(*state, 1000);
    assert_true(clone->fatal && rig_logged(clone, "is a clone"));
    assert_int_equal(rig_metrics(&n[1]).links_broken, 0);
    assert_int_equal(ring_version(n->ring), version);

    /* Also when the clone gets there first. */
    n[1].side = 1;
    rig_run(*state, 1000);
    rig_start(clone);
    rig_run(*state, 7000);
    assert_int_equal(ring_members_up(clone->ring), 3);
    n[1].side = 0;
    rig_run(*state, 3000);
    assert_true(clone->fatal && !n[1].fatal);
    rig_await(*state, 3);
    assert_string_equal(rig_member(n, n[1].id).address, "n1");
}

static void a_restart_after_a_power_cut_is_no_clone(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    rig_crash(&n[1], true);
    rig_start(&n[1]);
    assert_true(rig_await(*state, 3) < 600);
}

static void another_ring_is_refused_and_harms_nobody(void **state)
{
    struct rig_node *n = rig_ring(*state, 3), *foreign = rig_add(*state, "n1");
    foreign->config.seed_count = 0;
    rig_start(foreign);
    struct rig_node *fellow = rig_start(rig_add(*state, "n3"));
    rig_run(*state, 2000);
    rig_crash(fellow, false);
    rig_crash(foreign, false);
    foreign->config.seed_count = 1;
    rig_start(foreign);
    rig_await(*state, 3);
    assert_true(foreign->fatal && rig_logged(foreign, "to another ring"));
    assert_true(rig_logged(&n[1], "at n3: it belongs to another ring"));

    /* The only seed loses its disk and founds a ring of its own, while the others are down. */
    for (int i = 0; i < 3; i++)
        rig_crash(&n[i], false);
    buffer_free(&n->disk);
    rig_start(n);
    rig_run(*state, 2000);
    for (int i = 1; i < 3; i++)
        rig_start(&n[i]);
    rig_run(*state, 40000);
    assert_false(ring_conflict(n->ring)->of_this_ring || ring_conflict(n[1].ring)->of_this_ring);
    assert_true(rig_sees_up(&n[1], &n[2]) && !n->fatal);
    assert_int_equal(ring_member_count(n->ring), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_lone_node_can_grow_later),
        RIG_TEST(nothing_is_acted_on_before_it_is_saved),
        RIG_TEST(every_damaged_record_is_refused),
        RIG_TEST(expect_waits_for_all_and_never_founds_twice),
        RIG_TEST(too_low_an_expect_joins_but_never_founds),
        RIG_TEST(one_voter_that_forgets_founds_no_second_ring),
        RIG_TEST(a_name_for_several_nodes_founds_nothing),
        RIG_TEST(changed_addresses_zones_and_weights_spread),
        RIG_TEST(eviction_takes_every_member_up_or_not),
        RIG_TEST(a_leave_waits_for_partitions_and_hints),
        RIG_TEST(a_leave_outlasts_the_disk_of_the_first_to_hear_of_it),
        RIG_TEST(concurrent_leaves_keep_one_member),
        RIG_TEST(removal_is_guarded_and_final),
        RIG_TEST(taking_out_one_of_two_that_are_down_needs_force),
        RIG_TEST(a_removed_node_stops_on_the_word_of_a_majority),
        RIG_TEST(a_node_that_others_hear_is_not_taken_out),
        RIG_TEST(a_minority_that_writes_the_rest_off_harms_none_of_them),
        RIG_TEST(a_router_stays_with_members_that_a_minority_wrote_off),
        RIG_TEST(a_replacement_gets_exactly_the_old_places),
        RIG_TEST(an_empty_founder_is_found_by_its_peers_whenever_it_starts),
        RIG_TEST(an_empty_member_waits_until_it_can_be_refilled),
        RIG_TEST(a_node_set_aside_joins_another_ring_only_through_its_seeds),
        RIG_TEST(an_old_record_is_brought_up_to_date_before_it_is_used),
        RIG_TEST(lone_nodes_without_items_make_one_ring),
        RIG_TEST(a_lone_node_with_items_joins_nothing),
        RIG_TEST(a_router_follows_a_ring_that_is_rebuilt),
        RIG_TEST(a_clone_stops_and_the_original_does_not),
        RIG_TEST(a_restart_after_a_power_cut_is_no_clone),
        RIG_TEST(another_ring_is_refused_and_harms_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Links through a third member. The rig checks that no frame comes after a gap, or out of order. */
#include "base/random.h"
#include "unit/ring_rig.h"

static struct rig_node *settled_ring(struct rig *rig, unsigned count)
{
    struct rig_node *n = rig_ring(rig, count);
    rig_run(rig, 1500);
    return n;
}

static struct rig_node *relay_of(const struct rig_node *node, const struct rig_node *other)
{
    uint64_t id = rig_member(node, other->id).relayed_by;
    for (unsigned i = 0; id && i < node->rig->count; i++)
        if (node->rig->nodes[i].id == id)
            return &node->rig->nodes[i];
    return NULL;
}

/* Cuts the link while it is in use. Returns the milliseconds for which `other` was down. */
static unsigned cut(struct rig_node *node, const struct rig_node *other)
{
    unsigned down_ms = 0;
    node->cut_from = other;
    for (unsigned i = 0; i < 800; i++) {
        rig_send(node, other, 0, false);
        rig_run(node->rig, 1);
        down_ms += !rig_sees_up(node, other);
    }
    assert_non_null(relay_of(node, other));
    return down_ms;
}

static void a_cut_link_goes_through_another_member_until_it_is_mended(void **state)
{
    struct rig_node *n = settled_ring(*state, 5);
    assert_in_range(cut(&n[0], &n[1]), 0, 20);
    assert_ptr_equal(relay_of(&n[0], &n[1]), relay_of(&n[1], &n[0]));
    uint64_t broken = rig_metrics(&n[0]).links_broken;
    rig_run(*state, 30000);
    assert_true(rig_agrees(*state, 5));
    assert_int_equal(rig_metrics(&n[0]).links_broken, broken);
    assert_int_equal(rig_metrics(&n[0]).peer_links_relayed, 1);
    assert_true(rig_logged(&n[1], "directly; linked to it through node"));

    n[0].cut_from = NULL;
    rig_run(*state, 1000);
    assert_true(rig_agrees(*state, 5));
    assert_int_equal(rig_metrics(&n[0]).links_broken, broken + 1);
    assert_null(relay_of(&n[1], &n[0]));
}

/* A member pings an idle router seldom, so it is the last to know. Ids decide who chooses. */
static void a_router_is_relayed_too(void **state)
{
    struct rig_node *n = rig_ring(*state, 5), *router = rig_add(*state, "n0");
    router->config.router = true;
    router->config.advertise = NULL;
    rig_start(router);
    for (unsigned i = 0; i < 5; i++) {
        router->cut_from = NULL;
        rig_run(*state, 4000);
        assert_in_range(cut(router, &n[i]), 0, 20);
    }
}

static void a_node_that_starts_behind_a_cut_finds_a_way(void **state)
{
    struct rig_node *n = settled_ring(*state, 3);
    rig_crash(&n[0], false);
    n[0].cut_from = &n[1];
    rig_start(&n[0]);
    assert_in_range(rig_await(*state, 3), 0, 1200);
}

static void a_relayed_peer_is_found_dead_as_soon_as_any(void **state)
{
    struct rig_node *n = settled_ring(*state, 5);
    cut(&n[0], &n[1]);
    n[1].frozen = true;
    rig_run(*state, 550);
    assert_false(rig_sees_up(&n[0], &n[1]));
    n[1].frozen = false;
    rig_await(*state, 5);
    rig_crash(&n[1], false);
    rig_run(*state, 4);
    assert_null(ring_peer(n[0].ring, n[1].id));
}

static void another_member_takes_over_from_a_lost_relay(void **state)
{
    struct rig_node *n = settled_ring(*state, 5);
    cut(&n[0], &n[1]);
    for (int silently = 0; silently < 2; silently++) {
        struct rig_node *lost = relay_of(&n[0], &n[1]);
        rig_crash(lost, silently);
        rig_run(*state, 1200);
        assert_true(rig_sees_up(&n[0], &n[1]) && relay_of(&n[0], &n[1]) != lost);
    }
}

static void a_pause_or_a_restart_causes_no_detour(void **state)
{
    struct rig_node *n = settled_ring(*state, 5);
    for (unsigned pause_ms = 400; pause_ms < 1200; pause_ms += 37) {
        n[pause_ms % 5].frozen = true;
        rig_run(*state, pause_ms);
        n[pause_ms % 5].frozen = false;
        rig_run(*state, 300);
    }
    for (unsigned i = 0; i < 5; i++)
        assert_int_equal(rig_metrics(&n[i]).links_broken, 0);
    for (unsigned i = 0; i < 20; i++) {
        rig_crash(&n[i % 5], false);
        rig_run(*state, 1500 + i * 31);
        rig_start(&n[i % 5]);
        rig_await(*state, 5);
    }
    for (unsigned i = 0; i < 5; i++)
        assert_false(rig_logged(&n[i], "through node"));
}

static void a_long_frame_waits_at_its_sender(void **state)
{
    struct rig_node *n = settled_ring(*state, 3);
    cut(&n[0], &n[1]);
    rig_run(*state, 100);
    unsigned frames = n[1].frames;
    uint64_t broken = rig_metrics(&n[0]).links_broken;
    n[1].host.bytes_per_ms = 20000;
    rig_send(&n[0], &n[1], 40 << 20, false);
    for (unsigned i = 0; i < 2500; i++) {
        rig_run(*state, 1);
        assert_in_range(rig_metrics(&n[2]).peer_backlog_bytes, 0, 3 << 20);
        assert_true(rig_sees_up(&n[0], &n[1]) && rig_sees_up(&n[1], &n[0]));
    }
    assert_int_equal(n[1].frames, frames + 1);
    assert_int_equal(rig_metrics(&n[0]).links_broken, broken);
}

static void order_holds_while_cuts_and_legs_come_and_go(void **state)
{
    struct rig *rig = *state;
    struct rig_node *n = settled_ring(rig, 5);
    rig->jitter_us = 8000;
    uint64_t relayed = 0;
    for (unsigned i = 0; i < 100000; i++) {
        struct rig_node *a = &n[random_below(&rig->world.random, 5)];
        struct rig_node *b = &n[random_below(&rig->world.random, 5)];
        struct peer *peer = ring_peer(a->ring, b->id);
        if (i % 700 == 0)
            a->cut_from = a == b ? NULL : b;
        else if (i % 211 == 0 && peer)
            rig_disconnect(peer);
        rig_send(a, b, i % 100 ? 10 : 200000, false);
        rig_run(rig, 1);
        relayed += relay_of(a, b) != NULL;
    }
    assert_true(relayed > 10000);
    for (unsigned i = 0; i < 5; i++)
        n[i].cut_from = NULL;
    rig_run(rig, 8000);
    assert_true(rig_agrees(rig, 5));
    for (unsigned i = 0; i < 5; i++) {
        assert_int_equal(rig_metrics(&n[i]).peer_links_relayed, 0);
        assert_false(rig_logged(&n[i], "malformed"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_cut_link_goes_through_another_member_until_it_is_mended),
        RIG_TEST(a_router_is_relayed_too),
        RIG_TEST(a_node_that_starts_behind_a_cut_finds_a_way),
        RIG_TEST(a_relayed_peer_is_found_dead_as_soon_as_any),
        RIG_TEST(another_member_takes_over_from_a_lost_relay),
        RIG_TEST(a_pause_or_a_restart_causes_no_detour),
        RIG_TEST(a_long_frame_waits_at_its_sender),
        RIG_TEST(order_holds_while_cuts_and_legs_come_and_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Links and failure detection. */
#include "base/check.h"
#include "unit/ring_rig.h"

static void a_closed_link_is_down_at_once_and_soon_back(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    rig_crash(&n[2], false);
    rig_run(*state, 3);
    assert_null(ring_peer(n[0].ring, n[2].id));
    rig_run(*state, 20000);
    rig_start(&n[2]);
    assert_true(rig_await(*state, 3) < 30);
    rig_disconnect(ring_peer(n[0].ring, n[1].id));
    assert_int_equal(n[0].peers, 2);
    rig_run(*state, 30);
    assert_true(rig_await(*state, 3) < 60);
    assert_true(rig_logged(&n[0], "a test"));
}

static void silence_is_down_in_half_a_second_and_closed_later(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    rig_run(*state, 1000);
    n[2].frozen = true;
    rig_run(*state, 350);
    assert_true(rig_sees_up(&n[0], &n[2]));
    rig_run(*state, 200);
    assert_false(rig_sees_up(&n[0], &n[2]));
    rig_run(*state, 3000);
    n[2].frozen = false;
    assert_true(rig_await(*state, 3) < 10);
    assert_int_equal(rig_metrics(&n[0]).links_broken, 0);
    assert_int_equal(rig_metrics(&n[2]).peer_suspicions, 0);
    n[2].frozen = true;
    rig_run(*state, 5500);
    assert_null(ring_peer(n[0].ring, n[2].id));
    n[2].frozen = false;
    rig_await(*state, 3);
}

static void freeze_for(struct rig_node *node, uint64_t milliseconds)
{
    node->frozen = true;
    rig_run(node->rig, milliseconds);
    node->frozen = false;
    rig_run(node->rig, 200);
}

static void a_peer_that_has_been_late_gets_longer_for_a_while(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    freeze_for(&n[2], 390);
    freeze_for(&n[2], 700);
    freeze_for(&n[2], 1200);
    assert_int_equal(rig_metrics(&n[0]).peer_suspicions, 0);
    freeze_for(&n[2], 1700);
    assert_int_equal(rig_metrics(&n[0]).peer_suspicions, 1);
    rig_run(*state, 10000);
    freeze_for(&n[2], 550);
    assert_int_equal(rig_metrics(&n[0]).peer_suspicions, 2);
}

static void a_node_that_has_been_late_gives_its_peers_longer(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    freeze_for(&n[0], 300);
    freeze_for(&n[2], 700);
    assert_int_equal(rig_metrics(&n[0]).peer_suspicions, 0);
    assert_int_equal(rig_metrics(&n[1]).peer_suspicions, 1);
}

static void a_pause_with_pings_in_flight_suspects_nobody(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    n[2].deaf = true;
    rig_run(*state, 150);
    n[2].frozen = true;
    rig_run(*state, 3000);
    n[2].frozen = n[2].deaf = false;
    rig_await(*state, 3);
    assert_int_equal(rig_metrics(&n[2]).peer_suspicions, 0);
}

static void turns_that_do_not_read_the_links_suspect_nobody(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    n[2].reader_held = true;
    rig_run(*state, 2000);
    n[2].reader_held = false;
    rig_await(*state, 3);
    assert_int_equal(rig_metrics(&n[2]).peer_suspicions, 0);
}

static void one_way_traffic_is_down_on_both_sides(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    n[1].deaf = true;
    for (int i = 0; i < 60; i++) {
        rig_send(&n[1], &n[0], 10, false);
        rig_run(*state, 10);
    }
    assert_int_equal(n[0].frames, 60);
    assert_false(rig_sees_up(&n[0], &n[1]) || rig_sees_up(&n[1], &n[0]));
}

static void a_long_frame_counts_as_life(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    n[1].host.bytes_per_ms = 1000;
    rig_send(&n[0], &n[1], 7000000, false);
    rig_run(*state, 7100);
    assert_int_equal(n[1].frames, 1);
    assert_int_equal(rig_metrics(&n[0]).peer_suspicions + rig_metrics(&n[1]).peer_suspicions, 0);
}

static void a_heartbeat_flushes_lazy_frames(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    rig_run(*state, 10);
    rig_send(&n[0], &n[1], 0, true);
    rig_run(*state, 5);
    assert_int_equal(n[1].frames, 0);
    rig_run(*state, 130);
    assert_int_equal(n[1].frames, 1);
}

static void backlog_closes_only_the_link_of_a_silent_peer(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    n[1].host.bytes_per_ms = 1000;
    rig_send(&n[0], &n[1], 2 * RING_BACKLOG_MAX_BYTES, false);
    rig_run(*state, 1000);
    rig_send(&n[0], &n[1], 0, false);
    rig_run(*state, 1);
    assert_true(rig_sees_up(&n[0], &n[1]));

    n[1].host.bytes_per_ms = 0;
    rig_run(*state, 200);
    n[1].deaf = true;
    rig_run(*state, 600);
    rig_send(&n[0], &n[1], 2 * RING_BACKLOG_MAX_BYTES, false);
    rig_run(*state, 1);
    assert_int_equal(n[0].peers, 0);
    assert_int_equal(rig_metrics(&n[0]).links_overflowed, 1);
}

static void malformed_frames_cost_only_the_link(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    static const uint8_t frames[][8] = {
        {3, 0, 0, 0, 0},  {3, 0, 0, 0, 1},     {3, 0, 0, 0, 3},  {3, 0, 0, 0, 4},  {3, 0, 0, 0, 5},
        {3, 0, 0, 0, 6},  {3, 0, 0, 0, 7},     {3, 0, 0, 0, 8},  {3, 0, 0, 0, 9},  {3, 0, 0, 0, 10},
        {3, 0, 0, 0, 11}, {3, 0, 0, 0, 12},    {3, 0, 0, 0, 13}, {3, 0, 0, 0, 14}, {3, 0, 0, 0, 31},
        {3, 0, 0, 0, 99}, {0, 0, 0, 0xff, 32},
    };
    for (size_t i = 0; i < COUNT_OF(frames); i++) {
        struct peer *peer = ring_peer(n[0].ring, n[1].id);
        buffer_put(&peer->out, frames[i], sizeof frames[i]);
        peer->urgent = true;
        rig_run(*state, 200);
        assert_int_equal(rig_metrics(&n[1]).links_broken, i + 1);
        rig_await(*state, 2);
    }
}

static void another_protocol_version_is_explained(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    struct peer *peer = ring_peer(n[0].ring, n[1].id);
    size_t start = peer_begin(peer, 1);
    buffer_put(&peer->out, "RCRP\x09\x00", 6);
    peer_end(peer, start);
    rig_run(*state, 30);
    assert_true(rig_logged(&n[1], "peer protocol version 9 and this node version "));
}

static uint64_t lowest_hint_floor(const struct ring *ring)
{
    uint64_t floor = UINT64_MAX;
    struct member_report member;
    for (size_t cursor = 0; ring_next_report(ring, &cursor, &member);)
        floor = member.report.hint_floor < floor ? member.report.hint_floor : floor;
    return floor;
}

static void reports_and_settings_reach_all(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    n[0].report.hint_floor = 70;
    n[1].report.hint_floor = 50;
    rig_run(*state, 200);
    assert_int_equal(lowest_hint_floor(n[0].ring), 50);
    rig_add(*state, "n0")->config.settings = "durability=quorum";
    n[2].config.zone = "far";
    n[2].report = (struct ring_report){.hint_floor = 60, .hints = 6, .faults = FAULT_DISK_FULL};
    rig_start(&n[2]);
    rig_await(*state, 3);
    rig_run(*state, 200);
    assert_string_equal(rig_member(&n[1], n[2].id).settings, "durability=quorum");
    assert_int_equal(rig_member(&n[1], n[2].id).report.hints, 6);
    assert_int_equal(rig_member(&n[1], n[2].id).report.faults, FAULT_DISK_FULL);
    assert_true(ring_peer(n[0].ring, n[1].id)->near && !ring_peer(n[0].ring, n[2].id)->near);

    rig_crash(&n[1], false);
    rig_run(*state, 6000);
    assert_int_equal(lowest_hint_floor(n[0].ring), 50);
    rig_crash(&n[0], false);
    rig_start(&n[0]);
    rig_await(*state, 3);
    rig_run(*state, 200);
    assert_int_equal(lowest_hint_floor(n[0].ring), 0);
    assert_int_equal(RIG_VERDICT(*state, ring_write_off(n[0].ring, n[1].id)), RING_ACCEPTED);
    rig_await(*state, 2);
    assert_int_equal(lowest_hint_floor(n[0].ring), 60);
}

static void a_router_follows_the_ring_without_joining(void **state)
{
    struct rig_node *n = rig_ring(*state, 2), *router = rig_add(*state, "nowhere n0");
    router->config.router = true;
    router->config.advertise = NULL;
    rig_start(router);
    rig_await(*state, 2);
    assert_int_equal(rig_metrics(&n[1]).routers, 1);
    rig_crash(&n[0], false);
    struct rig_node *late = rig_start(rig_add(*state, "n1"));
    assert_true(rig_await(*state, 3) < 200);
    rig_send(router, late, 0, false);
    rig_run(*state, 5);
    assert_int_equal(late->frames, 1);
    assert_int_equal(ring_leave(router->ring, true), RING_NOT_MEMBER);
}

static void a_router_finds_a_member_soon_after_its_power_cut(void **state)
{
    struct rig_node *n = rig_ring(*state, 3), *router = rig_add(*state, "n0");
    router->config.router = true;
    router->config.advertise = NULL;
    rig_start(router);
    rig_await(*state, 3);
    for (unsigned i = 0; i < 6; i++) {
        struct rig_node *victim = &n[i % 3];
        rig_crash(victim, true);
        rig_send(router, victim, 0, false);
        rig_run(*state, 600 + i * 500);
        rig_start(victim);
        assert_true(rig_await(*state, 3) < 700);
    }

    /* A member that only paused keeps its link. */
    uint64_t broken = rig_metrics(router).links_broken;
    n[1].frozen = true;
    rig_run(*state, 3000);
    assert_false(rig_sees_up(router, &n[1]));
    n[1].frozen = false;
    rig_run(*state, 1000);
    assert_true(rig_agrees(*state, 3));
    assert_int_equal(rig_metrics(router).links_broken, broken);
}

static uint64_t heartbeat_bytes_in_ten_seconds(struct rig *rig, struct rig_node *node, bool busy)
{
    struct ring_vitals vitals = {.requests = 10000000,
                                 .hits = 9000000,
                                 .misses = 500000,
                                 .bytes_read = 1u << 30,
                                 .bytes_written = UINT64_C(1) << 33,
                                 .connections = 20000,
                                 .read_p99_us = 900,
                                 .ram_bytes = UINT64_C(1) << 36,
                                 .ram_limit_bytes = UINT64_C(1) << 36,
                                 .disk_bytes = UINT64_C(1) << 40,
                                 .disk_free_bytes = UINT64_C(1) << 40};
    uint64_t before = rig_metrics(node).heartbeat_bytes;
    for (int i = 0; i < 100; i++) {
        vitals.requests += busy;
        ring_publish_vitals(node->ring, &vitals);
        rig_run(rig, 100);
    }
    return rig_metrics(node).heartbeat_bytes - before;
}

static void vitals_are_small_and_go_only_when_they_change(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    heartbeat_bytes_in_ten_seconds(*state, &n[0], false);
    uint64_t idle = heartbeat_bytes_in_ten_seconds(*state, &n[0], false);
    uint64_t busy = heartbeat_bytes_in_ten_seconds(*state, &n[0], true);
    /* Ten of 57 bytes, give or take a few heartbeats. */
    assert_in_range(busy - idle, 250, 900);
    assert_int_equal(rig_member(&n[1], n[0].id).vitals.disk_bytes, UINT64_C(1) << 40);
    assert_true(rig_member(&n[1], n[0].id).vitals.requests > 10000080);
}

static void a_symptom_goes_at_once_and_outlasts_the_link(void **state)
{
    struct rig_node *n = rig_ring(*state, 2);
    ring_publish_vitals(n[0].ring, &(struct ring_vitals){.requests = 1});
    rig_run(*state, 200);
    ring_publish_vitals(
        n[0].ring, &(struct ring_vitals){.symptoms = SYMPTOM_STOPPING, .disk_bytes = UINT64_MAX});
    rig_run(*state, 30);
    rig_crash(&n[0], false);
    rig_run(*state, 6000);
    struct ring_member stopped = rig_member(&n[1], n[0].id);
    assert_true(!stopped.up && stopped.vitals.symptoms == SYMPTOM_STOPPING);
    assert_true(stopped.vitals.disk_bytes == UINT64_MAX);
}

static void details_go_only_to_those_who_ask(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    assert_false(ring_details_wanted(n[2].ring));
    ring_ask_details(n[0].ring);
    rig_run(*state, 50);
    assert_true(ring_details_wanted(n[2].ring));
    ring_answer_details(n[2].ring, &(struct buffer){(uint8_t *)"abc", 3, 3});
    ring_ask_details(n[0].ring);
    rig_run(*state, 50);
    assert_false(ring_details_wanted(n[2].ring));
    for (int i = 0; i < 2; i++) {
        struct ring_details details;
        size_t cursor = 0;
        while (ring_next_details(n[i].ring, &cursor, &details)) {
            bool answered = i == 0 && details.id == n[2].id;
            assert_int_equal(details.bytes.left, answered ? 3 : 0);
            assert_int_equal(details.age_us < SECOND_US, answered);
        }
        assert_int_equal(cursor, 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_closed_link_is_down_at_once_and_soon_back),
        RIG_TEST(silence_is_down_in_half_a_second_and_closed_later),
        RIG_TEST(a_peer_that_has_been_late_gets_longer_for_a_while),
        RIG_TEST(a_node_that_has_been_late_gives_its_peers_longer),
        RIG_TEST(a_pause_with_pings_in_flight_suspects_nobody),
        RIG_TEST(turns_that_do_not_read_the_links_suspect_nobody),
        RIG_TEST(one_way_traffic_is_down_on_both_sides),
        RIG_TEST(a_long_frame_counts_as_life),
        RIG_TEST(a_heartbeat_flushes_lazy_frames),
        RIG_TEST(backlog_closes_only_the_link_of_a_silent_peer),
        RIG_TEST(malformed_frames_cost_only_the_link),
        RIG_TEST(another_protocol_version_is_explained),
        RIG_TEST(reports_and_settings_reach_all),
        RIG_TEST(vitals_are_small_and_go_only_when_they_change),
        RIG_TEST(a_symptom_goes_at_once_and_outlasts_the_link),
        RIG_TEST(details_go_only_to_those_who_ask),
        RIG_TEST(a_router_follows_the_ring_without_joining),
        RIG_TEST(a_router_finds_a_member_soon_after_its_power_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

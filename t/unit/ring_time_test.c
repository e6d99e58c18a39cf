/* Ring time, Unix time and births, under wall clocks that step and steady clocks that drift. */
#include "model/row.h"
#include "unit/ring_rig.h"

#define YEAR_MS (365 * 86400 * INT64_C(1000))
#define YEAR_US (YEAR_MS * 1000)
#define HOUR_MS 3600000

/* How far a clock of the node is from the true time. */
static int64_t error_ms(const struct rig_node *node, uint64_t reading_us)
{
    return ((int64_t)(reading_us - rig_now(node).wall_us) + node->skew_us) / 1000;
}

static int64_t time_error_ms(const struct rig_node *node)
{
    return error_ms(node, ring_time_us(node->ring, rig_now(node)));
}

static int64_t unix_error_ms(const struct rig_node *node)
{
    return error_ms(node, ring_unix_time_us(node->ring, rig_now(node)));
}

static int64_t birth_error_ms(const struct rig_node *node)
{
    return error_ms(node, (ring_birth(node->ring, rig_now(node)) - BORN_ERA) * BORN_TICK_US);
}

/* A crash loses the time since the node's last turn, which the rig gives it every 25 ms. */
#define assert_near(value_ms, wanted_ms) assert_in_range((value_ms) - (wanted_ms) + 60, 0, 120)

static void assert_all_near(const struct rig *rig, int64_t time_ms)
{
    for (const struct rig_node *node = rig->nodes; node < rig->nodes + rig->count; node++)
        if (node->ring)
            assert_near(time_error_ms(node), time_ms);
}

static void reboot(struct rig_node *node, int64_t skew_us)
{
    rig_crash(node, false);
    node->boot_id++;
    node->skew_us = skew_us;
    rig_start(node);
}

static void stop_all_for_an_hour(struct rig *rig)
{
    for (unsigned i = 0; i < rig->count; i++)
        rig_crash(&rig->nodes[i], false);
    rig->world.now_us += HOUR_MS * MILLISECOND_US;
}

static void unix_time_is_the_median(void **state)
{
    struct rig_node *n = rig_ring(*state, 1);
    n[0].skew_us = 9000000;
    assert_near(unix_error_ms(&n[0]), 9000);
    rig_start(rig_add(*state, "n0"));
    rig_await(*state, 2);
    assert_near(unix_error_ms(&n[0]), 0);
    rig_start(rig_add(*state, "n0"))->skew_us = 600000;
    rig_await(*state, 3);
    for (int i = 0; i < 3; i++)
        assert_near(unix_error_ms(&n[i]), 600);
    assert_int_equal(ring_time_lead_s(n[0].ring), -1);
    assert_in_range(rig_member(&n[1], n[0].id).clock_offset_us, 8390000, 8410000);
    assert_in_range(rig_metrics(&n[0]).clock_skew_us, 8390000, 8410000);
    rig_run(*state, 1100);
    assert_true(rig_logged(&n[1], "s ahead of the median"));

    /* Neither a step of its own clock nor the loss of the others moves it. */
    n[0].skew_us = YEAR_US;
    assert_near(unix_error_ms(&n[0]), 600);
    rig_crash(&n[1], false);
    rig_crash(&n[2], true);
    rig_run(*state, 60000);
    assert_near(unix_error_ms(&n[0]), 600);
}

static void steps_of_all_wall_clocks_move_only_unix_time(void **state)
{
    struct rig *rig = *state;
    struct rig_node *n = rig_ring(rig, 1);
    for (int64_t years = -1; years <= 2; years++) {
        for (unsigned i = 0; i < rig->count; i++)
            n[i].skew_us = years * YEAR_US;
        rig_run(rig, 1500);
        assert_all_near(rig, 0);
        assert_near(birth_error_ms(&n[0]), 0);
        assert_int_equal(ring_time_lead_s(n[0].ring), -years * YEAR_MS / 1000);
        rig_start(rig_add(rig, "n0"))->skew_us = years * YEAR_US;
        rig_await(rig, rig->count);
    }
}

static void a_ring_without_marks_starts_at_the_median(void **state)
{
    struct rig *rig = *state;
    struct rig_node *n = rig_ring(rig, 3);
    stop_all_for_an_hour(rig);
    n[0].skew_us = -YEAR_US;
    for (int i = 0; i < 3; i++) {
        n[i].time_record.size = 0;
        rig_start(&n[i]);
    }
    rig_await(rig, 3);
    assert_all_near(rig, 0);
}

static void newcomers_and_routers_take_the_time_of_the_ring(void **state)
{
    struct rig_node *n = rig_ring(*state, 1);
    rig_add(*state, "n0")->skew_us = -YEAR_US;
    rig_add(*state, "n0")->skew_us = YEAR_US;
    rig_add(*state, "n0")->skew_us = YEAR_US;
    n[3].config.router = true;
    n[3].config.advertise = NULL;
    for (int i = 1; i < 4; i++)
        rig_start(&n[i]);
    rig_await(*state, 3);
    assert_all_near(*state, 0);
    for (int i = 0; i < 4; i++) {
        assert_near(birth_error_ms(&n[i]), 0);
        assert_near(unix_error_ms(&n[i]), 0);
    }
}

static void one_running_node_keeps_the_time_for_all(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    reboot(&n[0], YEAR_US);
    reboot(&n[1], YEAR_US);
    n[2].side = 1;
    rig_run(*state, 300);
    n[2].side = 0;
    rig_await(*state, 3);
    rig_run(*state, 3000);
    assert_all_near(*state, 0);
}

static void a_restart_without_a_reboot_needs_no_wall_clock(void **state)
{
    struct rig_node *n = rig_ring(*state, 1);
    stop_all_for_an_hour(*state);
    n[0].skew_us = YEAR_US;
    rig_start(&n[0]);
    rig_await(*state, 1);
    assert_all_near(*state, 0);
}

static void downtime_is_the_least_that_the_wall_clocks_claim(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    stop_all_for_an_hour(*state);
    reboot(&n[0], YEAR_US);
    rig_run(*state, 3000);
    reboot(&n[1], 0);
    rig_run(*state, 3000);
    assert_all_near(*state, 0);
    assert_near(birth_error_ms(&n[0]), 0);

    /* The slow clock's mark is the oldest, and still time does not go back to it. */
    stop_all_for_an_hour(*state);
    reboot(&n[1], 0);
    reboot(&n[2], -YEAR_US);
    rig_run(*state, 3000);
    assert_all_near(*state, -HOUR_MS);
}

static void time_goes_on_from_a_clock_that_was_ahead(void **state)
{
    struct rig_node *n = rig_add(*state, "");
    n->config.advertise = NULL;
    n->skew_us = YEAR_US;
    rig_start(n);
    rig_await(*state, 1);
    uint64_t born = ring_birth(n->ring, rig_now(n));
    reboot(n, 0);
    rig_await(*state, 1);
    assert_all_near(*state, YEAR_MS);
    assert_true(ring_birth(n->ring, rig_now(n)) > born);
    assert_near(unix_error_ms(n), 0);

    reboot(n, 200 * YEAR_US);
    rig_await(*state, 1);
    assert_in_range(time_error_ms(n), 2 * YEAR_MS, 3 * YEAR_MS);
}

static void a_birth_that_was_used_is_never_given_again(void **state)
{
    struct rig_node *n = rig_ring(*state, 3);
    n[0].side = 1;
    reboot(&n[0], YEAR_US);
    rig_run(*state, 1000);
    uint64_t born = ring_birth(n[0].ring, rig_now(&n[0]));
    ring_birth_seen(n[0].ring, born);
    n[0].side = 0;
    rig_await(*state, 3);
    rig_run(*state, 300);
    assert_all_near(*state, 0);
    for (int i = 0; i < 3; i++)
        assert_true(ring_birth(n[i].ring, rig_now(&n[i])) > born);
}

static void clocks_of_different_rates_stay_together(void **state)
{
    struct rig_node *n = rig_add(*state, "");
    rig_add(*state, "n0")->drift_percent = 9;
    rig_add(*state, "n0")->drift_percent = -9;
    for (int i = 0; i < 3; i++)
        rig_start(&n[i]);
    rig_await(*state, 3);
    rig_run(*state, 1000);
    int64_t start_ms = time_error_ms(&n[0]);
    rig_run(*state, 60000);
    assert_all_near(*state, start_ms);
    assert_near(birth_error_ms(&n[2]), birth_error_ms(&n[1]));

    rig_crash(&n[0], false);
    rig_run(*state, 60000);
    assert_all_near(*state, time_error_ms(&n[2]));
}

static void slow_answers_do_not_make_time_creep(void **state)
{
    struct rig *rig = *state;
    struct rig_node *n = rig_ring(rig, 2);
    rig->jitter_us = 150 * MILLISECOND_US;
    rig_run(rig, 300000);
    assert_all_near(rig, 0);
    assert_near(birth_error_ms(&n[1]), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(unix_time_is_the_median),
        RIG_TEST(steps_of_all_wall_clocks_move_only_unix_time),
        RIG_TEST(a_ring_without_marks_starts_at_the_median),
        RIG_TEST(newcomers_and_routers_take_the_time_of_the_ring),
        RIG_TEST(one_running_node_keeps_the_time_for_all),
        RIG_TEST(a_restart_without_a_reboot_needs_no_wall_clock),
        RIG_TEST(downtime_is_the_least_that_the_wall_clocks_claim),
        RIG_TEST(time_goes_on_from_a_clock_that_was_ahead),
        RIG_TEST(a_birth_that_was_used_is_never_given_again),
        RIG_TEST(clocks_of_different_rates_stay_together),
        RIG_TEST(slow_answers_do_not_make_time_creep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "admin/report_problems.h"

static struct ring_member members[3];
static struct report_situation situation;

static int make_healthy(void **state)
{
    (void)state;
    static const struct options options;
    static const struct ring_identity identity = {.partitions = 8, .replicas = 3};
    for (unsigned i = 0; i < 3; i++)
        members[i] = (struct ring_member){.id = i + 1,
                                          .address = "host:1",
                                          .settings = "a=1 b=2",
                                          .self = i == 0,
                                          .up = true,
                                          .clock_known = true,
                                          .share = 8,
                                          .report.partitions_owned = 8};
    situation = (struct report_situation){
        .options = &options,
        .identity = &identity,
        .members = {members, 3},
        .readings.node = {.members = 3, .members_up = 3, .ready = 1, .settled = 1}};
    return 0;
}

/* `words` are from the first problem, or NULL if there must be none. */
static void expect(const char *health, bool settled, const char *words)
{
    json_t *report = report_problems(&situation);
    assert_string_equal(json_string_value(json_object_get(report, "health")), health);
    assert_int_equal(json_is_true(json_object_get(report, "settled")), settled);
    json_t *first = json_array_get(json_object_get(report, "problems"), 0);
    if (words)
        assert_non_null(strstr(json_string_value(json_object_get(first, "what")), words));
    else
        assert_null(first);
    json_decref(report);
}

static void a_clock_is_reported_beyond_the_limit(void **state)
{
    (void)state;
    members[1].clock_offset_us = RING_SKEW_WARNING_US;
    expect("healthy", true, NULL);
    members[1].clock_offset_us = -90500000;
    expect("unhealthy", true, "node 0000000000000002 (host:1) is 90.5 s behind");
}

static void the_worst_comes_first(void **state)
{
    (void)state;
    members[2].settings = "a=1 b=22";
    expect("healthy", true, "has b=22 where this node has b=2.");
    members[1].report.partitions_owned = 3;
    expect("settling", false, "5 on the node");
    situation.readings.store.disk_low = 1;
    expect("unhealthy", false, "nearly full");
    situation.readings.store.disk_full = 1;
    expect("unhealthy", false, "refuses writes");
}

static void hints_for_a_dead_node_are_not_waited_for(void **state)
{
    (void)state;
    members[0].report.hints = 7;
    expect("settling", false, "7 writes");
    members[1].up = false;
    members[1].address = "\033[2J";
    situation.readings.node.members_up = 2;
    expect("unhealthy", true, "(\\x1b[2J) does not answer");
}

static void a_fault_of_any_member_is_named(void **state)
{
    (void)state;
    static const char *const words[] = {"hung", "full disk", "back in time", "history"};
    for (unsigned bit = 0; bit < 4; bit++) {
        members[2].report.faults = 1u << bit;
        expect("unhealthy", true, words[bit]);
        expect("unhealthy", true, "0000000000000003");
    }
}

static void a_relayed_link_is_named(void **state)
{
    (void)state;
    members[1].relayed_by = 3;
    expect("unhealthy", true, "only through node 0000000000000003");
}

static void a_disagreement_about_eviction_is_named(void **state)
{
    (void)state;
    members[0].evicts = members[2].evicts = true;
    expect("healthy", true, "node 0000000000000002 (host:1) does not");
    members[1].evicts = true;
    expect("healthy", true, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_clock_is_reported_beyond_the_limit, make_healthy),
        cmocka_unit_test_setup(the_worst_comes_first, make_healthy),
        cmocka_unit_test_setup(hints_for_a_dead_node_are_not_waited_for, make_healthy),
        cmocka_unit_test_setup(a_fault_of_any_member_is_named, make_healthy),
        cmocka_unit_test_setup(a_relayed_link_is_named, make_healthy),
        cmocka_unit_test_setup(a_disagreement_about_eviction_is_named, make_healthy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

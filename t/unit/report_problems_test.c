#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "admin/report_problems.h"

static struct ring_member members[3];
static struct ring_member router;
static enum member_presence presences[3];
static struct report_situation situation;

static int make_healthy(void **state)
{
    (void)state;
    static const struct options options;
    static const struct ring_identity identity = {.partitions = 8};
    for (unsigned i = 0; i < 3; i++)
        members[i] = (struct ring_member){.id = i + 1,
                                          .address = "host:1",
                                          .settings = "a=1 b=2",
                                          .self = i == 0,
                                          .up = true,
                                          .clock_known = true,
                                          .share = 8,
                                          .report.partitions_owned = 8};
    memset(presences, 0, sizeof presences);
    router = (struct ring_member){.id = 9, .address = "app:1", .up = true};
    situation = (struct report_situation){
        .options = &options,
        .identity = &identity,
        .replicas = 3,
        .members = {members, 3},
        .presences = presences,
        .routers = {&router, 1},
        .readings.node = {.members = 3, .members_up = 3, .ready = 1, .settled = 1}};
    return 0;
}

/* `words` are from the first problem, or NULL if there must be none. */
static void expect(const char *health, bool settled, const char *words)
{
    json_t *report = report_problems(&situation, &(struct report_verdict){0});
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
    members[1].vitals.symptoms = SYMPTOM_DISK_LOW;
    expect("unhealthy", false, "nearly full");
    members[0].report.faults = members[2].report.faults = FAULT_DISK_FULL;
    expect("unhealthy", false, "refuses writes");
}

static void hints_for_a_dead_node_are_not_waited_for(void **state)
{
    (void)state;
    members[0].report.hints = 7;
    expect("settling", false, "7 writes");
    members[1].up = false;
    presences[1] = PRESENCE_DOWN;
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
    presences[1] = PRESENCE_RELAYED;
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

static void a_symptom_of_any_node_is_named(void **state)
{
    (void)state;
    static const enum node_symptom bad[] = {SYMPTOM_NO_PRIMARY, SYMPTOM_MEMBER_DOWN,
                                            SYMPTOM_RELAYED,    SYMPTOM_RING_SPLIT,
                                            SYMPTOM_OTHER_RING, SYMPTOM_OLD_SERVER_DOWN};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        members[2].vitals.symptoms = 0;
        router.vitals.symptoms = bad[i];
        expect("unhealthy", true, "Node 0000000000000009 (app:1) ");
        members[2].vitals.symptoms = bad[i];
        expect("unhealthy", true, "Node 0000000000000003 (host:1), like 1 more, ");
    }
}

static void errors_are_named_wherever_clients_got_them(void **state)
{
    (void)state;
    router.vitals = (struct ring_vitals){.errors = 5};
    members[1].vitals = (struct ring_vitals){.errors = 3, .space_errors = 1};
    expect("unhealthy", true,
           "Failed requests in the last 10 s: 7, of which 5 at node 0000000000000009");
    router.up = false;
    members[1].vitals.errors = 1;
    expect("unhealthy", true, "want of space in the last 10 s: 1,");
    members[1].vitals = (struct ring_vitals){.errors = 2, .origin_errors = 2};
    expect("unhealthy", true, "origin failed in the last 10 s: 2,");
    members[1].vitals = (struct ring_vitals){.rejected_connections = 4};
    expect("unhealthy", true, "connections in the last 10 s: 4,");
}

static void a_full_node_is_told_which_limit_it_has_reached(void **state)
{
    (void)state;
    members[1].report.faults = FAULT_DISK_FULL;
    members[1].vitals.symptoms = SYMPTOM_MEMORY_FULL;
    expect("unhealthy", true, "has filled the RAM");
    members[1].vitals.symptoms = SYMPTOM_AT_DISK_LIMIT;
    expect("unhealthy", true, "its --disk-limit, and counts as down");
}

static void what_is_routine_is_settling_until_it_is_overdue(void **state)
{
    (void)state;
    struct node_metrics *node = &situation.readings.node;
    members[1].up = members[2].up = false;
    presences[1] = presences[2] = PRESENCE_LINKING;
    *node = (struct node_metrics){.members = 3, .members_up = 1, .partitions_leaderless = 8};
    expect("settling", false, "getting a new primary");
    presences[1] = presences[2] = PRESENCE_STOPPED;
    situation.primaries_overdue = true;
    expect("unhealthy", false, "election is overdue");
    presences[1] = presences[2] = PRESENCE_DOWN;
    situation.primaries_overdue = false;
    expect("unhealthy", false, "fail or are degraded");

    make_healthy(NULL);
    members[1].up = false;
    presences[1] = PRESENCE_STOPPED;
    expect("settling", true, "stopped cleanly");

    situation.identity = NULL;
    situation.obstacle = "";
    situation.starting = true;
    expect("settling", false, "is starting");
    situation.starting = false;
    expect("unhealthy", false, "has not joined");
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
        cmocka_unit_test_setup(a_symptom_of_any_node_is_named, make_healthy),
        cmocka_unit_test_setup(errors_are_named_wherever_clients_got_them, make_healthy),
        cmocka_unit_test_setup(a_full_node_is_told_which_limit_it_has_reached, make_healthy),
        cmocka_unit_test_setup(what_is_routine_is_settling_until_it_is_overdue, make_healthy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

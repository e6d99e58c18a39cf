/* What a node remembers for its operator: src/admin/timeline.c. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "admin/timeline.h"

static struct timeline *timeline;
static struct ring_member member;
static struct instant now;

static int setup(void **state)
{
    (void)state;
    timeline = timeline_new();
    member = (struct ring_member){.id = 1, .address = "host:1", .up = true};
    now = (struct instant){.steady_us = 100 * SECOND_US};
    return 0;
}

static int teardown(void **state)
{
    (void)state;
    timeline_free(timeline);
    return 0;
}

/* A second later, with one problem of the member, or with none if `code` is NULL. */
static void note(const char *severity, const char *code, uint32_t to_settle)
{
    json_t *problems = code ? json_pack("[{ss ss ss ss}]", "severity", severity, "code", code,
                                        "node", "1", "what", code)
                            : json_array();
    now.steady_us += SECOND_US;
    timeline_note(timeline, &(struct report_situation){.members = {&member, 1}}, problems,
                  to_settle, now);
    json_decref(problems);
}

static void problems_are_told_when_they_begin_worsen_and_end(void **state)
{
    (void)state;
    note("warning", "disk-low", 0);
    note("warning", "disk-low", 0);
    note("warning", "disk-full", 0);
    note("error", "disk-full", 0);
    note("warning", "node-down", 0);
    note("notice", "few-zones", 0);
    struct buffer story = {0};
    json_t *events = timeline_events(timeline), *event;
    size_t i;
    json_array_foreach (events, i, event)
        buffer_printf(&story, "%s %s; ", json_string_value(json_object_get(event, "kind")),
                      json_string_value(json_object_get(event, "code")));
    assert_string_equal((char *)story.bytes,
                        "change started; warning disk-low; warning disk-full; error disk-full; "
                        "warning node-down; ended node-down; ");
    buffer_free(&story);
    json_decref(events);
}

static void only_the_latest_is_kept(void **state)
{
    (void)state;
    for (unsigned i = 1; i <= 2000; i++) {
        member.vitals.requests = i;
        note("warning", i % 2 ? "disk-low" : NULL, 0);
    }
    json_t *events = timeline_events(timeline), *samples = timeline_samples(timeline, now);
    assert_int_equal(json_array_size(events), TIMELINE_EVENTS);
    json_t *requests = json_object_get(samples, "requests");
    assert_int_equal(json_array_size(requests), TIMELINE_SAMPLES);
    for (size_t i = 0; i < TIMELINE_SAMPLES; i++) {
        json_int_t age_ms =
            json_integer_value(json_array_get(json_object_get(samples, "age_ms"), i));
        assert_int_equal(age_ms, (TIMELINE_SAMPLES - 1 - i) * TIMELINE_STEP_S * 1000);
        assert_int_equal(json_integer_value(json_array_get(requests, i)), 2000 - age_ms / 1000);
    }
    json_decref(events);
    json_decref(samples);
}

/* -1 if it is unknown. */
static json_int_t seconds_left(uint32_t to_settle)
{
    json_t *progress = timeline_progress(timeline, to_settle, now);
    json_t *left = json_object_get(progress, "seconds_left");
    json_int_t seconds = json_is_integer(left) ? json_integer_value(left) : -1;
    json_decref(progress);
    return seconds;
}

static void time_left_goes_by_the_pace_until_a_move_stalls(void **state)
{
    (void)state;
    note(NULL, NULL, 100);
    assert_int_equal(seconds_left(100), -1);
    for (uint32_t left = 98; left >= 80; left -= 2)
        note(NULL, NULL, left);
    assert_int_equal(seconds_left(80), 40);
    for (int i = 0; i < 30; i++)
        note(NULL, NULL, 80);
    assert_int_equal(seconds_left(80), -1);

    note(NULL, NULL, 0);
    note(NULL, NULL, 10);
    note(NULL, NULL, 9);
    assert_int_equal(seconds_left(9), 9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(problems_are_told_when_they_begin_worsen_and_end, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(only_the_latest_is_kept, setup, teardown),
        cmocka_unit_test_setup_teardown(time_left_goes_by_the_pace_until_a_move_stalls, setup,
                                        teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

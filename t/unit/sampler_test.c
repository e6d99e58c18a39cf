/* Loads whose true figures are known, through the sampler and into the tables. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "admin/traffic.h"
#include "base/check.h"
#include "base/instant.h"

#define WINDOW_S 10

struct load {
    struct sampler sampler;
    uint64_t now_us;
    json_t *report;
};

static int open_load(void **state)
{
    struct load *load = *state = must_calloc(1, sizeof *load);
    sampler_init(&load->sampler, 1);
    load->now_us = SECOND_US;
    return 0;
}

static int close_load(void **state)
{
    struct load *load = *state;
    json_decref(load->report);
    sampler_destroy(&load->sampler);
    free(load);
    return 0;
}

static void request(struct load *load, const char *prefix, unsigned number, uint32_t value_bytes,
                    bool failed)
{
    if (!sampler_count(&load->sampler, value_bytes) && !failed)
        return;
    struct request_sample sample = {.steady_us = load->now_us,
                                    .weight = sampler_weigh(&load->sampler, value_bytes, failed),
                                    .value_bytes = value_bytes,
                                    .failed = failed};
    sample.key_size = (uint8_t)snprintf((char *)sample.key, KEY_MAX_BYTES, "%s%u", prefix, number);
    if (sample.weight > 0)
        sampler_add(&load->sampler, &sample);
}

static void end_second(struct load *load)
{
    sampler_tick(&load->sampler);
    load->now_us += SECOND_US;
}

/* As the report of another node would have it. */
static void sum_up(struct load *load)
{
    struct buffer samples = {0}, encoded = {0};
    struct traffic own = {0}, merged = {0};
    sampler_copy(&load->sampler, load->now_us, WINDOW_S * SECOND_US, &samples);
    for (size_t i = 0; i < BUFFER_COUNT(&samples, struct request_sample); i++)
        traffic_add(&own, &BUFFER_ITEMS(&samples, struct request_sample)[i], 1);
    traffic_encode(&own, &encoded);
    traffic_merge(&merged, reader_of(encoded.bytes, encoded.size));
    json_decref(load->report);
    load->report = traffic_report(&merged);
    traffic_free(&own);
    traffic_free(&merged);
    buffer_free(&samples);
    buffer_free(&encoded);
}

/* Of all the traffic if `key` is NULL. */
static uint64_t figure(const struct load *load, const char *key, const char *name)
{
    const json_t *found = key ? NULL : json_object_get(load->report, "total"), *row;
    size_t i;
    json_array_foreach (json_object_get(load->report, "keys"), i, row)
        if (key && strcmp(json_string_value(json_object_get(row, "key")), key) == 0)
            found = row;
    return (uint64_t)json_integer_value(json_object_get(found, name));
}

#define assert_about(estimate, truth) assert_in_range(estimate, (truth)*2 / 3, (truth)*3 / 2)

static void light_traffic_is_counted_exactly(void **state)
{
    struct load *load = *state;
    for (unsigned second = 0; second < 2 * WINDOW_S; second++, end_second(load))
        for (unsigned i = 0; i < 30; i++)
            request(load, "k", i % 3, 98, i == 0);
    sum_up(load);
    assert_int_equal(figure(load, "k0", "requests"), 100);
    assert_int_equal(figure(load, "k0", "bytes"), 10000);
    assert_int_equal(figure(load, "k0", "errors"), 10);
}

static void a_large_key_a_busy_one_and_a_failing_one_all_show(void **state)
{
    struct load *load = *state;
    for (unsigned second = 0; second < WINDOW_S + 2; second++, end_second(load)) {
        for (unsigned i = 0; i < 100000; i++) {
            request(load, i % 4 ? "cold" : "busy", i % 4 ? second * 100000 + i : 0, 100, false);
            if (i % 200 == 0)
                request(load, "large", 0, 900000, false);
        }
        request(load, "failing", 0, 0, true);
    }
    sum_up(load);
    assert_int_equal(json_array_size(json_object_get(load->report, "keys")), 3);
    assert_about(figure(load, "large0", "bytes"), UINT64_C(900000) * 500 * WINDOW_S);
    assert_about(figure(load, "busy0", "requests"), 25000 * WINDOW_S);
    assert_int_equal(figure(load, "failing0", "errors"), WINDOW_S);
    assert_about(figure(load, NULL, "samples"), SAMPLES_PER_SECOND * WINDOW_S);
}

static void bursts_take_few_samples_and_quiet_brings_them_back(void **state)
{
    struct load *load = *state;
    for (unsigned second = 0; second < WINDOW_S; second++, end_second(load))
        for (unsigned i = 0; second % 2 == 0 && i < 500000; i++)
            request(load, "k", 0, 10, true);
    sum_up(load);
    assert_in_range(load->sampler.count, SAMPLES_KEPT, 4 * SAMPLES_KEPT);
    assert_about(figure(load, "k0", "errors"), 500000 * WINDOW_S / 2);

    request(load, "once", 0, 10, false);
    for (unsigned second = 0; second < WINDOW_S; second++)
        end_second(load);
    sum_up(load);
    assert_int_equal(figure(load, NULL, "requests"), 1);
}

#define LOAD_TEST(name) cmocka_unit_test_setup_teardown(name, open_load, close_load)

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOAD_TEST(light_traffic_is_counted_exactly),
        LOAD_TEST(a_large_key_a_busy_one_and_a_failing_one_all_show),
        LOAD_TEST(bursts_take_few_samples_and_quiet_brings_them_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

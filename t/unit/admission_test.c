#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/instant.h"
#include "base/random.h"
#include "core/shared/admission.h"

#define THRESHOLD_US (50 * MILLISECOND_US)

/* A node whose latencies the test sets, and on which some tasks take every slice they can. */
struct bench {
    struct admission *admission;
    uint64_t now_us;
    struct histogram reads, disk_reads, queue_wait, syncs;
    uint64_t conflicts, requests;

    unsigned tasks;
    bool finds_nothing;
    unsigned reads_per_ms, requests_per_ms;
    uint64_t read_us, disk_read_us, queue_wait_us, sync_us, conflicts_per_ms;
    double slowdown_per_slice; /* of reads, for each slice a second */

    double granted[TASK_COUNT]; /* slices */
    double recent_slices;
    struct histogram run_reads;
};

static int setup(void **state)
{
    struct bench *bench = *state = calloc(1, sizeof *bench);
    bench->now_us = 7 * SECOND_US;
    bench->admission = admission_new(THRESHOLD_US, bench->now_us);
    bench->tasks = 1;
    bench->read_us = 200;
    return 0;
}

static int teardown(void **state)
{
    admission_free(((struct bench *)*state)->admission);
    free(*state);
    return 0;
}

static void run_millisecond(struct bench *bench)
{
    bench->now_us += MILLISECOND_US;
    uint64_t read_us =
        (uint64_t)((double)bench->read_us * (1 + bench->slowdown_per_slice * bench->recent_slices));
    histogram_record(&bench->reads, read_us, bench->reads_per_ms);
    histogram_record(&bench->run_reads, read_us, bench->reads_per_ms);
    histogram_record(&bench->disk_reads, bench->disk_read_us, bench->disk_read_us != 0);
    histogram_record(&bench->queue_wait, bench->queue_wait_us, bench->queue_wait_us != 0);
    histogram_record(&bench->syncs, bench->sync_us, bench->sync_us != 0);
    bench->conflicts += bench->conflicts_per_ms;
    bench->requests += bench->requests_per_ms;
    struct admission_signals signals = {&bench->reads, &bench->disk_reads, &bench->queue_wait,
                                        &bench->syncs, bench->conflicts,   bench->requests};
    admission_observe(bench->admission, &signals, bench->now_us);
    bench->recent_slices *= 0.98;
    for (unsigned task = 0; task < bench->tasks; task++) {
        while (admission_reserve(bench->admission, task, bench->now_us)) {
            uint32_t step_bytes = admission_step_bytes(bench->admission);
            admission_refund(bench->admission, bench->finds_nothing ? 0 : step_bytes);
            bench->granted[task] += (double)step_bytes / ADMISSION_SLICE_BYTES;
            bench->recent_slices += 20.0 * step_bytes / ADMISSION_SLICE_BYTES;
        }
    }
}

/* Returns the slices a second that the first task got. */
static uint64_t run(struct bench *bench, unsigned milliseconds)
{
    double before = bench->granted[0];
    bench->run_reads = (struct histogram){0};
    for (unsigned i = 0; i < milliseconds; i++)
        run_millisecond(bench);
    return (uint64_t)((bench->granted[0] - before) * 1000 / milliseconds);
}

static struct admission_metrics metrics(const struct bench *bench)
{
    struct admission_metrics values;
    admission_metrics(bench->admission, &values);
    return values;
}

static void idle_node_grants_the_most(void **state)
{
    assert_in_range(run(*state, 2000), ADMISSION_SLICES_MAX - 10, ADMISSION_SLICES_MAX + 10);
}

static void threshold_of_zero_grants_all(void **state)
{
    (void)state;
    struct admission *admission = admission_new(0, 1);
    for (int i = 0; i < 100000; i++)
        assert_true(admission_reserve(admission, TASK_TRANSFER, 1));
    admission_free(admission);
}

static void each_signal_alone_leads_to_the_floor_and_back(void **state)
{
    struct bench *bench = *state;
    bench->reads_per_ms = 200; /* so that the disk's reads are under one in a hundred */
    uint64_t *signals[] = {&bench->read_us, &bench->disk_read_us, &bench->queue_wait_us,
                           &bench->sync_us, &bench->conflicts_per_ms};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        uint64_t normal = *signals[i];
        *signals[i] = 5 * THRESHOLD_US;
        run(bench, 3000);
        assert_in_range(run(bench, 1000), ADMISSION_SLICES_MIN - 1, ADMISSION_SLICES_MIN + 1);
        *signals[i] = normal;
        run(bench, 50000);
        assert_int_equal(metrics(bench).slices, ADMISSION_SLICES_MIN);
        run(bench, 20000);
        assert_int_equal(metrics(bench).slices, ADMISSION_SLICES_MAX);
        assert_in_range(metrics(bench).read_p99_us, 200, 225);
    }
}

static void slices_shrink_as_the_threshold_nears(void **state)
{
    struct bench *bench = *state;
    uint64_t last = ADMISSION_SLICES_MAX;
    for (bench->disk_read_us = 28000; bench->disk_read_us < 48000; bench->disk_read_us += 8000) {
        run(bench, 2000);
        assert_in_range(metrics(bench).slices, ADMISSION_SLICES_MIN + 1, last - 1);
        last = metrics(bench).slices;
    }
}

static void brake_catches_a_spike_that_the_window_misses(void **state)
{
    struct bench *bench = *state;
    bench->disk_read_us = 100;
    run(bench, 60000);
    bench->disk_read_us = 2 * THRESHOLD_US;
    run(bench, 300);
    assert_true(metrics(bench).disk_read_p99_us < 200);
    assert_true(metrics(bench).slices <= ADMISSION_SLICES_MAX / 16);
    bench->disk_read_us = 100;
    run(bench, 2000);
    assert_int_equal(metrics(bench).slices, ADMISSION_SLICES_MAX);
}

static void busy_reads_stay_near_their_quiet_level(void **state)
{
    struct bench *bench = *state;
    bench->reads_per_ms = 20;
    bench->slowdown_per_slice = 1.0 / 1000;
    bench->tasks = 0;
    run(bench, 3000);
    uint64_t quiet_us = histogram_quantile_us(&bench->run_reads, 0.99);
    bench->tasks = 1;
    assert_in_range(run(bench, 30000), 150, 500);
    assert_true(histogram_quantile_us(&bench->run_reads, 0.99) <= quiet_us * 3 / 2);

    /* Reads that slow down by themselves hold the background back only for half a minute. */
    bench->read_us *= 10;
    run(bench, 30000);
    assert_in_range(run(bench, 10000), 100, 600);
}

static void stalls_without_background_work_do_not_excuse_a_slowdown(void **state)
{
    struct bench *bench = *state;
    bench->reads_per_ms = 20;
    bench->slowdown_per_slice = 1.0 / 1000;
    bench->tasks = 0;
    for (int i = 0; i < 20; i++) {
        bench->read_us = 200;
        run(bench, 490);
        bench->read_us = 5000;
        run(bench, 10);
    }
    bench->read_us = 200;
    bench->tasks = 1;
    run(bench, 10000);
    assert_true(histogram_quantile_us(&bench->run_reads, 0.99) <= 200 * 8 / 5);
}

/* As when they now and then wait for a batch of writes. */
static void reads_that_are_often_slow_by_themselves_do_not_hold_it_at_the_floor(void **state)
{
    struct bench *bench = *state;
    bench->reads_per_ms = 2;
    for (uint64_t i = 0, seed = 1; i < 300; i++) {
        bench->read_us = random_below(&seed, 5) < 2 ? 8000 : 8;
        run(bench, 10);
        bench->read_us = 8;
        run(bench, 90);
        assert_true(i < 200 || metrics(bench).slices > 4 * ADMISSION_SLICES_MIN);
    }
    assert_in_range(metrics(bench).read_p99_us, 8000, 9000);
}

static void work_for_other_nodes_makes_steps_small_and_few(void **state)
{
    struct bench *bench = *state;
    run(bench, 1000);
    assert_int_equal(admission_step_bytes(bench->admission), ADMISSION_SLICE_BYTES);
    bench->requests_per_ms = 1;
    run(bench, 200);
    assert_int_equal(admission_step_bytes(bench->admission), ADMISSION_BUSY_STEP_BYTES);
    assert_in_range(run(bench, 5000), 2 * ADMISSION_SLICES_MIN, ADMISSION_SLICES_MAX / 10);
    bench->requests_per_ms = 0;
    run(bench, 1000);
    assert_int_equal(admission_step_bytes(bench->admission), ADMISSION_SLICE_BYTES);
    assert_int_equal(metrics(bench).slices, ADMISSION_SLICES_MAX);
}

static void small_jobs_pay_for_what_they_use(void **state)
{
    struct bench *bench = *state;
    bench->sync_us = SECOND_US;
    run(bench, 1000);
    bench->finds_nothing = true;
    assert_in_range(run(bench, 10000), 15 * ADMISSION_SLICES_MIN, 17 * ADMISSION_SLICES_MIN);
}

static void greedy_tasks_share_alike(void **state)
{
    struct bench *bench = *state;
    bench->tasks = TASK_COUNT;
    bench->sync_us = SECOND_US;
    run(bench, 1000);
    struct bench before = *bench;
    run(bench, 30000);
    for (unsigned task = 0; task < TASK_COUNT; task++)
        assert_in_range(bench->granted[task] - before.granted[task],
                        30 * ADMISSION_SLICES_MIN / TASK_COUNT - 2,
                        30 * ADMISSION_SLICES_MIN / TASK_COUNT + 2);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
    const struct CMUnitTest tests[] = {
        TEST(idle_node_grants_the_most),
        TEST(threshold_of_zero_grants_all),
        TEST(each_signal_alone_leads_to_the_floor_and_back),
        TEST(slices_shrink_as_the_threshold_nears),
        TEST(brake_catches_a_spike_that_the_window_misses),
        TEST(busy_reads_stay_near_their_quiet_level),
        TEST(stalls_without_background_work_do_not_excuse_a_slowdown),
        TEST(reads_that_are_often_slow_by_themselves_do_not_hold_it_at_the_floor),
        TEST(work_for_other_nodes_makes_steps_small_and_few),
        TEST(small_jobs_pay_for_what_they_use),
        TEST(greedy_tasks_share_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/blob.h"
#include "base/buffer.h"
#include "base/check.h"
#include "base/heap_sort.h"
#include "base/histogram.h"
#include "base/instant.h"
#include "base/random.h"
#include "base/reader.h"
#include "base/repeat_filter.h"

static void integers_are_little_endian_and_read_back(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    buffer_put_u8(&buffer, 0x01);
    buffer_put_u16(&buffer, 0x0302);
    buffer_put_u32(&buffer, 0x07060504);
    buffer_put_u64(&buffer, 0xff0e0d0c0b0a0908);
    assert_int_equal(buffer.size, 15);
    assert_memory_equal(buffer.bytes, "\1\2\3\4\5\6\7\10\11\12\13\14\15\16\377", 15);

    struct reader reader = reader_of(buffer.bytes, buffer.size);
    assert_int_equal(reader_u8(&reader), 0x01);
    assert_int_equal(reader_u16(&reader), 0x0302);
    assert_int_equal(reader_u32(&reader), 0x07060504);
    assert_int_equal(reader_u64(&reader), 0xff0e0d0c0b0a0908);
    assert_false(reader.failed);
    assert_int_equal(reader.left, 0);
    buffer_free(&buffer);
}

static void a_read_past_the_end_fails_for_good(void **state)
{
    (void)state;
    struct reader reader = reader_of("abc", 3);
    assert_int_equal(reader_u32(&reader), 0);
    assert_true(reader.failed);
    assert_int_equal(reader_u8(&reader), 0);
    reader_bytes(&reader, 0);
    assert_true(reader.failed);

    reader = reader_of("abc", 3);
    assert_null(reader_bytes(&reader, SIZE_MAX));
    assert_true(reader.failed);
}

static void a_buffer_is_a_queue_of_bytes(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    uint64_t seed = 1;
    size_t put = 0, consumed = 0;
    for (int round = 0; round < 2000; round++) {
        for (uint64_t more = random_below(&seed, 300); more; more--)
            buffer_put_u8(&buffer, (uint8_t)random_mix(put++));
        size_t size = random_below(&seed, buffer.size + 1);
        for (size_t i = 0; i < size; i++)
            assert_int_equal(buffer.bytes[i], (uint8_t)random_mix(consumed++));
        buffer_consume(&buffer, size);
        assert_int_equal(buffer.size, put - consumed);
    }
    buffer_free(&buffer);
    assert_int_equal(buffer.size + buffer.capacity, 0);
}

static void a_buffer_grows_geometrically(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    unsigned growths = 0;
    for (int i = 0; i < 1 << 20; i++) {
        size_t capacity = buffer.capacity;
        buffer_put_u8(&buffer, 0);
        growths += buffer.capacity != capacity;
    }
    assert_in_range(growths, 1, 20);
    buffer_free(&buffer);
}

static void printing_appends_text_of_any_length(void **state)
{
    (void)state;
    for (int width = 1; width < 600; width++) {
        struct buffer buffer = {0};
        buffer_printf(&buffer, "%s", "<");
        buffer_printf(&buffer, "%*d>", width, 7);
        assert_int_equal(buffer.size, width + 2);
        assert_int_equal(buffer.bytes[0], '<');
        assert_string_equal((char *)buffer.bytes + width, "7>");
        buffer_free(&buffer);
    }
}

static void a_blob_lives_until_its_last_release(void **state)
{
    (void)state;
    struct blob *blob = blob_copy("value", 5);
    assert_ptr_equal(blob_retain(blob), blob);
    blob_release(blob);
    assert_int_equal(blob->size, 5);
    assert_memory_equal(blob->bytes, "value", 5);
    blob_release(blob);
    blob_release(NULL);
    blob_release(blob_copy(NULL, 0));
}

static void a_failed_check_aborts(void **state)
{
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        close(STDERR_FILENO);
        CHECK(state == NULL);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(WTERMSIG(status), SIGABRT);
}

static uint64_t limit_of(uint64_t duration_us)
{
    struct histogram histogram = {0};
    histogram_record(&histogram, duration_us, 1);
    return histogram_quantile_us(&histogram, 1);
}

static void buckets_tile_all_durations_within_an_eighth(void **state)
{
    (void)state;
    uint64_t first = 0;
    for (unsigned bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        uint64_t last = histogram_bucket_limit_us(bucket);
        assert_in_range(last, first, first + first / 8);
        assert_int_equal(limit_of(first), last);
        assert_int_equal(limit_of(last), last);
        first = last + 1;
    }
    assert_int_equal(limit_of(UINT64_MAX), first - 1);
}

static void quantiles_follow_additions_and_subtractions(void **state)
{
    (void)state;
    struct histogram all = {0}, slow = {0};
    assert_int_equal(histogram_quantile_us(&all, 0.99), 0);
    histogram_record(&all, 5, 98);
    histogram_record(&slow, 1023, 2);

    histogram_add(&all, &slow);
    assert_int_equal(all.count, 100);
    assert_int_equal(all.sum_us, 5 * 98 + 1023 * 2);
    assert_int_equal(histogram_quantile_us(&all, 0), 5);
    assert_int_equal(histogram_quantile_us(&all, 0.97), 5);
    assert_int_equal(histogram_quantile_us(&all, 0.99), 1023);

    histogram_subtract(&all, &slow);
    assert_int_equal(all.sum_us, 5 * 98);
    assert_int_equal(histogram_quantile_us(&all, 1), 5);
}

/* Recorded simulator seeds replay only while the stream stays SplitMix64's. */
static void the_random_stream_is_splitmix64(void **state)
{
    (void)state;
    uint64_t seed = 0;
    assert_int_equal(random_next(&seed), 0xe220a8397b1dcdaf);
    assert_int_equal(random_next(&seed), 0x6e789e6aa1b965f4);
}

static void a_repeated_line_waits_a_minute_and_a_full_filter_admits_none(void **state)
{
    (void)state;
    struct repeat_filter filter = {0};
    for (unsigned i = 0; i < REPEAT_FILTER_LINES; i++) {
        char line[16];
        snprintf(line, sizeof line, "line %u", i);
        assert_true(repeat_filter_admits(&filter, line, i));
        assert_false(repeat_filter_admits(&filter, line, i));
    }
    assert_false(repeat_filter_admits(&filter, "another", 59 * SECOND_US));
    assert_false(repeat_filter_admits(&filter, "line 1", 60 * SECOND_US));
    assert_true(repeat_filter_admits(&filter, "line 0", 60 * SECOND_US));
    assert_true(repeat_filter_admits(&filter, "another", 61 * SECOND_US));
}

static int by_first_byte(const void *left, const void *right)
{
    return *(const uint8_t *)left - *(const uint8_t *)right;
}

/* The items are larger than what a swap moves at once, and some are equal. */
static void a_sort_in_steps_agrees_with_qsort(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (size_t count = 0; count <= 40; count++) {
        uint8_t items[40][100] = {0}, expected[40][100];
        for (size_t i = 0; i < count; i++)
            memset(items[i], (int)random_below(&random, 50), sizeof items[i]);
        memcpy(expected, items, sizeof items);
        qsort(expected, count, sizeof *expected, by_first_byte);
        for (size_t step = 0; step < heap_sort_steps(count); step++)
            heap_sort_step(&(struct heap_sort){items, count, sizeof *items, by_first_byte}, step);
        assert_memory_equal(items, expected, sizeof items);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_are_little_endian_and_read_back),
        cmocka_unit_test(a_sort_in_steps_agrees_with_qsort),
        cmocka_unit_test(a_read_past_the_end_fails_for_good),
        cmocka_unit_test(a_buffer_is_a_queue_of_bytes),
        cmocka_unit_test(a_buffer_grows_geometrically),
        cmocka_unit_test(printing_appends_text_of_any_length),
        cmocka_unit_test(a_blob_lives_until_its_last_release),
        cmocka_unit_test(a_failed_check_aborts),
        cmocka_unit_test(buckets_tile_all_durations_within_an_eighth),
        cmocka_unit_test(quantiles_follow_additions_and_subtractions),
        cmocka_unit_test(the_random_stream_is_splitmix64),
        cmocka_unit_test(a_repeated_line_waits_a_minute_and_a_full_filter_admits_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

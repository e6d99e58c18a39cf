/* Addresses, edited files, output that a socket takes in pieces, and the loop's clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/check.h"
#include "base/random.h"
#include "client/output.h"
#include "log/log_queue.h"
#include "textfile/text_file.h"

static void addresses_parse_and_print(void **state)
{
    (void)state;
    static const char *const good[][2] = {
        {"host", "host:9"},   {"a-b.example:80", "a-b.example:80"}, {"::1", "[::1]:9"},
        {"[::1]", "[::1]:9"}, {"[fe80::1%lo]:1", "[fe80::1%lo]:1"}, {"*:65535", "*:65535"},
    };
    static const char *const bad[] = {"",     ":80",  "host:",  "host:0", "host:65536", "host:-1",
                                      "h:8x", "[::1", "[::1]8", "[]:1",   "a b:1",      "a|b:1"};
    struct address address;
    char text[ADDRESS_TEXT_BYTES];
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(address_parse(&address, good[i][0], 9));
        address_format(&address, text);
        assert_string_equal(text, good[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(address_parse(&address, bad[i], 9));
    assert_false(address_parse(&address, "host", 0));
}

static bool note_line(void *context, const struct text_line *line)
{
    buffer_printf(context, "%s%s|", line->where, line->text);
    return true;
}

static void files_read_alike_however_they_were_saved(void **state)
{
    (void)state;
    char files[][48] = {
        "a b\n\n# c\nd\n",
        "\357\273\277a b\r\n\r\n# c\r\nd",
        "a b\r\r#\rd\r",
        " \ta b \xc2\xa0\n \n  # c\n\xc2\xa0 d\t\n\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct buffer seen = {0};
        assert_true(text_file_split("f", files[i], strlen(files[i]), note_line, &seen));
        assert_string_equal(seen.bytes, "f:1: a b|f:4: d|");
        buffer_free(&seen);
    }
    char utf16[] = "a\0\n\0";
    assert_false(text_file_split("f", utf16, sizeof utf16 - 1, note_line, NULL));
}

static void fill(uint64_t *random, uint8_t *bytes, size_t size, struct buffer *expected)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)random_next(random);
    buffer_put(expected, bytes, size);
}

static void write_some(uint64_t *random, struct proto_writer *writer, struct buffer *expected)
{
    size_t size = 1 + random_below(random, 3000);
    if (random_below(random, 2)) {
        fill(random, buffer_reserve(&writer->bytes, size), size, expected);
        writer->bytes.size += size;
    } else {
        struct proto_splice splice = {.offset = writer->bytes.size, .blob = blob_new(size)};
        fill(random, splice.blob->bytes, size, expected);
        buffer_put(&writer->splices, &splice, sizeof splice);
    }
}

static void output_survives_partial_writes(void **state)
{
    (void)state;
    int ends[2], small = 4096;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &small, sizeof small);
    struct loop loop;
    struct stream stream;
    loop_init(&loop, NULL);
    stream_open(&stream, &loop, ends[0], NULL, NULL);

    uint64_t random = 1;
    struct output output = {0};
    struct spare_buffers spares = {0};
    struct buffer expected = {0}, received = {0};
    for (int round = 0; round < 300 || received.size < expected.size; round++) {
        for (int i = round % 50 ? 1 : 60; round < 300 && i > 0; i--)
            write_some(&random, output_writer(&output, &spares), &expected);
        assert_true(output_send(&output, &stream, &spares) >= 0);
        assert_int_equal(stream.writing, !output_empty(&output));
        ssize_t got = read(ends[1], buffer_reserve(&received, 7000), 7000);
        assert_true(got > 0);
        received.size += (size_t)got;
    }
    assert_int_equal(received.size, expected.size);
    assert_memory_equal(received.bytes, expected.bytes, expected.size);
    assert_true(output_empty(&output));

    spare_buffers_free(&spares);
    buffer_free(&expected);
    buffer_free(&received);
    stream_close(&stream);
    loop_destroy(&loop);
    close(ends[1]);
}

struct sleeper {
    struct loop loop;
    struct deferred fall_asleep;
    struct event *alarm;
    uint64_t asleep_us, woke_us;
};

static void fall_asleep(struct deferred *deferred)
{
    struct sleeper *sleeper = CONTAINER_OF(deferred, struct sleeper, fall_asleep);
    sleeper->asleep_us = loop_woke_us(&sleeper->loop);
    event_add_ms(sleeper->alarm, 10);
}

static void wake_up(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct sleeper *sleeper = context;
    sleeper->woke_us = loop_woke_us(&sleeper->loop);
    sleeper->loop.done = true;
}

static void time_asleep_does_not_count_as_latency(void **state)
{
    (void)state;
    struct sleeper sleeper = {.fall_asleep.run = fall_asleep};
    loop_init(&sleeper.loop, NULL);
    sleeper.alarm = loop_event(&sleeper.loop, wake_up, &sleeper);
    loop_after_turn(&sleeper.loop, &sleeper.fall_asleep);
    loop_run(&sleeper.loop);
    assert_true(sleeper.asleep_us && sleeper.woke_us > sleeper.asleep_us);
    event_free(sleeper.alarm);
    loop_destroy(&sleeper.loop);
}

static void last_words_find_room_in_a_full_log(void **state)
{
    (void)state;
    int file = memfd_create("log", 0), before = dup(STDERR_FILENO);
    dup2(file, STDERR_FILENO);
    while (!log_queue_dropped())
        log_queue_put("x\n", 2);
    log_queue_put_last("the end\n", 8);
    while (!log_queue_empty())
        usleep(1000);
    dup2(before, STDERR_FILENO);
    char tail[16] = "";
    assert_int_equal(pread(file, tail, sizeof tail, lseek(file, 0, SEEK_END) - 10), 10);
    assert_string_equal(tail, "x\nthe end\n");
    assert_int_equal(log_queue_dropped(), 1);
    close(before);
    close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_parse_and_print),
        cmocka_unit_test(files_read_alike_however_they_were_saved),
        cmocka_unit_test(output_survives_partial_writes),
        cmocka_unit_test(last_words_find_room_in_a_full_log),
        cmocka_unit_test(time_asleep_does_not_count_as_latency),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

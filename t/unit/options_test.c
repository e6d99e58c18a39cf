#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/check.h"
#include "options/option_table.h"

static struct options options;

static bool parse(const char *line)
{
    char *words[32] = {NULL}, *copy = must_strdup(line);
    int count = 1;
    words[0] = copy;
    for (char *rest = copy; rest && *rest;)
        words[count++] = strsep(&rest, " ");
    options_free(&options);
    bool ok = options_parse(&options, count, words);
    free(copy);
    return ok;
}

static bool parse_with_file(const char *content, const char *more)
{
    int file = memfd_create("config", 0);
    assert_true(dprintf(file, "%s", content) > 0);
    char line[256];
    snprintf(line, sizeof line, "--config /proc/self/fd/%d %s", file, more);
    bool ok = parse(line);
    close(file);
    return ok;
}

static void defaults_are_closed_and_durable(void **state)
{
    (void)state;
    assert_true(parse(""));
    assert_string_equal(options.advertise_client, "127.0.0.1:11211");
    assert_null(options.peer_listen);
    assert_int_equal(options.policy.durability, DURABILITY_ONE);
    assert_int_equal(options.policy.write_quorum, QUORUM_MAJORITY);
    assert_false(options_evict(&options));
}

static void threads_follow_the_affinity_unless_given(void **state)
{
    (void)state;
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET((unsigned)sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_true(parse(""));
    assert_int_equal(options.threads, 1);
    assert_true(parse("-t 7"));
    assert_int_equal(options.threads, 7);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
}

static void values_take_memcacheds_forms(void **state)
{
    (void)state;
    assert_true(parse("-vv -m64 -I 2M -a 0660 --weight=1.25 -o idle_timeout=5,hashpower=20 -U0"));
    assert_int_equal(options.verbosity, 2);
    assert_int_equal(options.memory_mb, 64);
    assert_int_equal(options.item_max_bytes, 2 << 20);
    assert_int_equal(options.unix_mask, 0660);
    assert_int_equal(options.weight_milli, 1250);
    assert_int_equal(options.idle_timeout_s, 5);
    assert_int_equal(options.ignored.count, 1);
}

static void memcacheds_files_say_where_data_goes(void **state)
{
    (void)state;
    assert_true(parse("-e /m -o ext_path=/a:1G,ext_path=/b:2g:compact,ext_wbuf_size=8"));
    assert_string_equal(options.data_dir, "/b.ringcached");
    assert_int_equal(options.disk_limit_mb, 2048);
    assert_true(parse("-e /m"));
    assert_string_equal(options.data_dir, "/m.ringcached");
    assert_false(options_evict(&options));
    assert_true(parse("-o ext_path=/a:1G --data-dir d --disk-limit 0"));
    assert_string_equal(options.data_dir, "d");
    assert_false(options_evict(&options));
    assert_true(parse("-e /m -o ext_path=/a:1G --memory-only"));
    assert_null(options.data_dir);
    assert_int_equal(options.ignored.count, 2);
}

static void bad_values_are_refused(void **state)
{
    (void)state;
    static const char *const lines[] = {"-m 64k",
                                        "--disk-limit 100k",
                                        "--disk-limit 64x",
                                        "-o ssl_verify_mode=yes",
                                        "-o ext_path=/a",
                                        "-o ext_path=:1g",
                                        "-l mtls:a",
                                        "-l a,*",
                                        "-l proto[proxy]:a",
                                        "-p 0 -U 11211",
                                        "-p 1 --http-listen *:1",
                                        "-m -1",
                                        "-m 99999999999999999999999",
                                        "-t 0",
                                        "-a rw",
                                        "-I 1x",
                                        "-p 0",
                                        "--weight 0",
                                        "--weight 1,5",
                                        "--read-quorum all",
                                        "--zone=",
                                        "-l a:b",
                                        "-l ,",
                                        "--join ,,",
                                        "--memory-only no",
                                        "-o x",
                                        "-o ssl_key",
                                        "--router",
                                        "--policy a",
                                        "--policy a,port=1",
                                        "--policy a,durability",
                                        "--policy a,read-quorum=1 --policy a,read-quorum=2",
                                        "--memory-only --disk-limit 1",
                                        "--memory-only=no"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_false(parse(lines[i]));
}

static void a_policy_starts_from_the_nodes_settings(void **state)
{
    (void)state;
    assert_true(parse("--policy cart:,conflicts=siblings,write-quorum=all --durability buffered"));
    assert_int_equal(options.rule_count, 1);
    assert_int_equal(options.rules->prefix_size, 5);
    assert_memory_equal(options.rules->prefix, "cart:", 5);
    assert_true(options.rules->policy.siblings);
    assert_int_equal(options.rules->policy.write_quorum, QUORUM_ALL);
    assert_int_equal(options.rules->policy.durability, DURABILITY_BUFFERED);
}

static void degrade_is_set_for_the_node_or_a_prefix(void **state)
{
    (void)state;
    assert_true(parse(""));
    assert_int_equal(options.policy.degrade, DEGRADE_WRITES);
    assert_true(parse("--degrade none --policy a,degrade=all --policy b,read-quorum=1"));
    assert_int_equal(options.policy.degrade, DEGRADE_NONE);
    assert_int_equal(options.rules[0].policy.degrade, DEGRADE_ALL);
    assert_int_equal(options.rules[1].policy.degrade, DEGRADE_NONE);
    struct buffer shared = {0};
    options_print_shared(&options, &shared);
    assert_non_null(strstr((char *)shared.bytes, " degrade=none "));
    buffer_free(&shared);

    assert_true(parse("--degrade none --policy a,conflicts=siblings"));
    assert_true(parse("--policy a,conflicts=siblings,degrade=all"));
    assert_false(parse("--policy a,conflicts=siblings,degrade=writes"));
    assert_false(parse("--policy a,degrade=none,conflicts=siblings"));
    assert_false(parse("--degrade reads"));
}

static void addresses_to_advertise_are_never_wildcards(void **state)
{
    (void)state;
    assert_true(parse("-l 0.0.0.0 --peer-listen *:1 --advertise n:2 --secret-file s --data-dir d"));
    assert_string_equal(options.advertise_client, "n:11211");
    assert_false(parse("--peer-listen *:1 --advertise 0.0.0.0:2 --secret-file s --data-dir d"));
}

static void a_file_gives_way_to_the_command_line(void **state)
{
    (void)state;
    const char *file = "-l a\n-l b -m 5 # note\n--zone 'east #1'\n-d\nlogfile /x\n";
    assert_true(parse_with_file(file, ""));
    assert_int_equal(options.listen.count, 2);
    assert_int_equal(options.memory_mb, 5);
    assert_string_equal(options.zone, "east #1");
    assert_string_equal(options.log_file, "/x");
    assert_false(options.daemonize);
    assert_true(parse_with_file(file, "-l c -m 6"));
    assert_int_equal(options.listen.count, 1);
    assert_int_equal(options.memory_mb, 6);

    assert_false(parse_with_file("--zone 'east\n", ""));
    assert_false(parse_with_file("--config other\n", ""));
    assert_false(parse_with_file("port 5\n", ""));
}

static void no_two_rows_share_a_name_or_a_letter(void **state)
{
    (void)state;
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (row->name && !strchr(row->name, ' '))
            assert_ptr_equal(option_named(row->name, row->extended), row);
        for (const struct option_row *other = option_rows; row->letter && other < row; other++)
            assert_int_not_equal(other->letter, row->letter);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_closed_and_durable),
        cmocka_unit_test(threads_follow_the_affinity_unless_given),
        cmocka_unit_test(values_take_memcacheds_forms),
        cmocka_unit_test(memcacheds_files_say_where_data_goes),
        cmocka_unit_test(bad_values_are_refused),
        cmocka_unit_test(a_policy_starts_from_the_nodes_settings),
        cmocka_unit_test(degrade_is_set_for_the_node_or_a_prefix),
        cmocka_unit_test(addresses_to_advertise_are_never_wildcards),
        cmocka_unit_test(a_file_gives_way_to_the_command_line),
        cmocka_unit_test(no_two_rows_share_a_name_or_a_letter),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    options_free(&options);
    return failures;
}

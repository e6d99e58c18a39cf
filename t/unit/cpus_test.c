#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "options/cpus.h"

struct file {
    const char *path, *text; /* a directory has no text */
};

/* `files` has "listing" and what is under "root", and ends with a NULL path. */
static unsigned cpus_among(const struct file *files)
{
    char directory[] = "/tmp/cpus_test.XXXXXX";
    assert_non_null(mkdtemp(directory));
    assert_int_equal(chdir(directory), 0);
    const struct file *each = files;
    for (; each->path; each++) {
        if (!each->text) {
            assert_int_equal(mkdir(each->path, S_IRWXU), 0);
            continue;
        }
        FILE *file = fopen(each->path, "we");
        assert_true(file && fputs(each->text, file) >= 0 && fclose(file) == 0);
    }
    unsigned cpus = cpus_of_cgroups("listing", "root");
    while (each-- > files)
        assert_int_equal(remove(each->path), 0);
    assert_true(chdir("/") == 0 && rmdir(directory) == 0);
    return cpus;
}

#define CPUS_AMONG(...) cpus_among((const struct file[]){{"root", NULL}, __VA_ARGS__, {0}})

static void the_least_quota_on_the_way_to_the_root_counts(void **state)
{
    (void)state;
    assert_int_equal(CPUS_AMONG({"listing", "0::/a/b\n"}, {"root/a", NULL}, {"root/a/b", NULL},
                                {"root/cpu.max", "800000 100000\n"},
                                {"root/a/cpu.max", "250000 100000\n"},
                                {"root/a/b/cpu.max", "max 100000\n"}),
                     3);
    assert_int_equal(CPUS_AMONG({"listing", "0::/\n"}, {"root/cpu.max", "1000 100000\n"}), 1);
}

static void version_1_counts_in_a_container_that_sees_only_its_own(void **state)
{
    (void)state;
    assert_int_equal(CPUS_AMONG({"listing", "3:cpuset:/x\n2:cpuacct,cpu:/docker/7\n0::/\n"},
                                {"root/cpu", NULL}, {"root/cpu/cpu.cfs_quota_us", "100000\n"},
                                {"root/cpu/cpu.cfs_period_us", "50000\n"}),
                     2);
}

static void what_is_unlimited_or_unreadable_sets_no_bound(void **state)
{
    (void)state;
    assert_int_equal(CPUS_AMONG({"root/cpu.max", "100000 100000\n"}), UINT_MAX);
    assert_int_equal(CPUS_AMONG({"listing", "junk\n0::/\n"}, {"root/cpu.max", "5 0\n"}), UINT_MAX);
    assert_int_equal(CPUS_AMONG({"listing", "1:cpu:/\n"}, {"root/cpu", NULL},
                                {"root/cpu/cpu.cfs_quota_us", "-1\n"},
                                {"root/cpu/cpu.cfs_period_us", "100000\n"}),
                     UINT_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_quota_on_the_way_to_the_root_counts),
        cmocka_unit_test(version_1_counts_in_a_container_that_sees_only_its_own),
        cmocka_unit_test(what_is_unlimited_or_unreadable_sets_no_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

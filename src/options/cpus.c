#include "options/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The file's first two numbers. What is missing, or is "max", reads as 0. */
static void read_numbers(const char *directory, const char *name, long long numbers[2])
{
    char path[PATH_MAX + 32], line[64] = "", *rest;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = 0;
        (void)fclose(file);
    }
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static unsigned quota_of(const char *directory, bool unified)
{
    long long quota[2], period[2];
    read_numbers(directory, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (unified)
        period[0] = quota[1];
    else
        read_numbers(directory, "cpu.cfs_period_us", period);
    if (quota[0] <= 0 || period[0] <= 0)
        return UINT_MAX;
    return (unsigned)MIN((quota[0] - 1) / period[0] + 1, UINT_MAX);
}

/* A container may have its own cgroup at the root, and none of the directories on the way. */
static unsigned least_quota(const char *root, const char *cgroup, bool unified)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s%s%s/", root, unified ? "" : "/cpu", cgroup);
    unsigned least = UINT_MAX;
    for (char *slash; (slash = strrchr(directory, '/')) && slash >= directory + strlen(root);) {
        *slash = 0;
        unsigned quota = quota_of(directory, unified);
        least = MIN(least, quota);
    }
    return least;
}

static bool lists_cpu(char *controllers)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return true;
    return false;
}

unsigned cpus_of_cgroups(const char *listing, const char *root)
{
    unsigned least = UINT_MAX;
    FILE *file = fopen(listing, "re");
    if (!file)
        return least;
    /* Each line is NUMBER:CONTROLLERS:PATH, with no controllers in version 2. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *cgroup = line;
        line[strcspn(line, "\n")] = 0;
        strsep(&cgroup, ":");
        char *controllers = strsep(&cgroup, ":");
        if (!cgroup)
            continue;
        bool unified = !*controllers;
        unsigned quota =
            unified || lists_cpu(controllers) ? least_quota(root, cgroup, unified) : UINT_MAX;
        least = MIN(least, quota);
    }
    (void)fclose(file);
    return least;
}

unsigned cpus_usable(void)
{
    cpu_set_t set;
    /* This fails only on a machine with more CPUs than the set holds. */
    unsigned allowed =
        sched_getaffinity(0, sizeof set, &set) == 0 ? (unsigned)CPU_COUNT(&set) : CPU_SETSIZE;
    unsigned quota = cpus_of_cgroups("/proc/self/cgroup", "/sys/fs/cgroup");
    return MIN(allowed, quota);
}

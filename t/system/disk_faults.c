/*
 * Preloaded into a node, this makes its disk slow or faulty.
 *
 * DISK_FAULTS_SYNC_DELAY_US adds to every sync. DISK_FAULTS_CONTROL names a directory, in which
 * each of these files, while it exists, acts on the files whose path contains its text:
 *
 *   fail-sync, fail-write, fail-read   the call fails with EIO
 *   hold-sync, hold-write, hold-read   the call waits, and makes the file `held`
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define HOLD_POLL_US 2000
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static int open_control(const char *name, int flags)
{
    const char *directory = getenv("DISK_FAULTS_CONTROL");
    if (!directory)
        return -1;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    return open(path, flags | O_CLOEXEC, 0600);
}

static bool applies(const char *fault, int file)
{
    int control = open_control(fault, O_RDONLY);
    if (control < 0)
        return false;
    char pattern[256] = "", link[64], path[PATH_MAX] = "";
    ssize_t size = read(control, pattern, sizeof pattern - 1);
    close(control);
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return size > 0 && readlink(link, path, sizeof path - 1) > 0 && strstr(path, pattern);
}

static void hold(const char *fault, int file)
{
    while (applies(fault, file)) {
        close(open_control("held", O_WRONLY | O_CREAT));
        usleep(HOLD_POLL_US);
    }
}

static bool fails(const char *fault, int file)
{
    bool failing = applies(fault, file);
    errno = failing ? EIO : 0;
    return failing;
}

static bool sync_fails(int file)
{
    const char *delay_us = getenv("DISK_FAULTS_SYNC_DELAY_US");
    if (delay_us)
        usleep((useconds_t)strtoul(delay_us, NULL, 10));
    hold("hold-sync", file);
    return fails("fail-sync", file);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

int fsync(int file)
{
    return sync_fails(file) ? -1 : REAL(fsync)(file);
}

int fdatasync(int file)
{
    return sync_fails(file) ? -1 : REAL(fdatasync)(file);
}

ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset)
{
    hold("hold-write", file);
    return fails("fail-write", file) ? -1 : REAL(pwrite)(file, bytes, size, offset);
}

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t offset)
{
    hold("hold-write", file);
    return fails("fail-write", file) ? -1 : REAL(pwritev)(file, parts, count, offset);
}

ssize_t pread(int file, void *bytes, size_t size, off_t offset)
{
    hold("hold-read", file);
    return fails("fail-read", file) ? -1 : REAL(pread)(file, bytes, size, offset);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

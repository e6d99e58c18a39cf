/*
 * Preloaded into a node, this makes its disk slow or faulty.
 *
 * DISK_FAULTS_SYNC_DELAY_US adds to every sync. DISK_FAULTS_CONTROL names a directory, in which
 * each of these files, while it exists, acts on the files whose path contains its text:
 *
 *   fail-sync, fail-write, fail-read   the call fails with EIO
 *   hold-sync, hold-write, hold-read   the call waits, and makes the file `held`
 *   slow-sync, slow-write, slow-read   the call is later by the microseconds in the file `delay`
 *   quota-write                        the call fails with EDQUOT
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
#define TEXT_BYTES 256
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

/* `text` must be zeroed. False if the file is absent or empty. */
static bool read_control(const char *name, char text[TEXT_BYTES])
{
    int control = open_control(name, O_RDONLY);
    if (control < 0)
        return false;
    ssize_t size = read(control, text, TEXT_BYTES - 1);
    close(control);
    return size > 0;
}

static bool applies(const char *fault, const char *call, int file)
{
    char name[32], pattern[TEXT_BYTES] = "", link[64], path[PATH_MAX] = "";
    snprintf(name, sizeof name, "%s-%s", fault, call);
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return read_control(name, pattern) && readlink(link, path, sizeof path - 1) > 0 &&
           strstr(path, pattern);
}

static void wait_us(const char *number)
{
    if (number)
        usleep((useconds_t)strtoul(number, NULL, 10));
}

/* Waits as the faults say. True, with errno set, if the call is to fail. */
static bool fails(const char *call, int file)
{
    char delay[TEXT_BYTES] = "";
    if (applies("slow", call, file) && read_control("delay", delay))
        wait_us(delay);
    while (applies("hold", call, file)) {
        close(open_control("held", O_WRONLY | O_CREAT));
        usleep(HOLD_POLL_US);
    }
    errno = applies("fail", call, file) ? EIO : applies("quota", call, file) ? EDQUOT : 0;
    return errno;
}

static bool sync_fails(int file)
{
    wait_us(getenv("DISK_FAULTS_SYNC_DELAY_US"));
    return fails("sync", file);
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
    return fails("write", file) ? -1 : REAL(pwrite)(file, bytes, size, offset);
}

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t offset)
{
    return fails("write", file) ? -1 : REAL(pwritev)(file, parts, count, offset);
}

int posix_fallocate(int file, off_t offset, off_t size)
{
    return fails("write", file) ? errno : REAL(posix_fallocate)(file, offset, size);
}

/* The page cache lacks what a faulty disk has. */
ssize_t preadv2(int file, const struct iovec *parts, int count, off_t offset, int flags)
{
    bool faulty = applies("fail", "read", file) || applies("hold", "read", file) ||
                  applies("slow", "read", file);
    errno = EAGAIN;
    return faulty ? -1 : REAL(preadv2)(file, parts, count, offset, flags);
}

ssize_t pread(int file, void *bytes, size_t size, off_t offset)
{
    return fails("read", file) ? -1 : REAL(pread)(file, bytes, size, offset);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

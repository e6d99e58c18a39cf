#include "disk/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/thread.h"

#define RESERVE_SHARE 16 /* of the filesystem, one part in so many */
#define RESERVE_MIN_BYTES (UINT64_C(16) << 20)
#define RESERVE_MAX_BYTES (UINT64_C(256) << 20)
#define RESERVE_FILE_MAX_BYTES (UINT64_C(16) << 20)
#define RESERVE_FILE "reserve"
/* For the journal's next files, a checkpoint and the ring's record. */
#define RESERVE_INODES 32
#define SPACE_RETRY_US 50000
#define PIECE_BYTES MEGABYTE

static struct path reserve_file_path(const struct volume *volume)
{
    return path_join(volume->data_dir, RESERVE_FILE);
}

/* False if there was none. */
static bool drop_reserve_file(struct volume *volume)
{
    pthread_mutex_lock(&volume->reserve_file_lock);
    bool dropped = unlink(reserve_file_path(volume).text) == 0;
    volume->has_reserve_file = false;
    pthread_mutex_unlock(&volume->reserve_file_lock);
    return dropped;
}

/* Only if `spare_bytes` more could be had as well. If not, the next measurement tries again. */
static bool take_reserve_file(struct volume *volume, uint64_t spare_bytes)
{
    pthread_mutex_lock(&volume->reserve_file_lock);
    int file = volume->has_reserve_file && !spare_bytes
                   ? -1
                   : open(reserve_file_path(volume).text, O_WRONLY | O_CREAT | O_CLOEXEC,
                          S_IRUSR | S_IWUSR);
    if (file >= 0) {
        off_t size = (off_t)volume->reserve_file_bytes;
        volume->has_reserve_file =
            posix_fallocate(file, 0, size + (off_t)spare_bytes) == 0 && ftruncate(file, size) == 0;
        close(file);
        if (!volume->has_reserve_file)
            unlink(reserve_file_path(volume).text);
    }
    bool taken = volume->has_reserve_file;
    pthread_mutex_unlock(&volume->reserve_file_lock);
    return taken;
}

bool volume_open(struct volume *volume, const char *data_dir, const struct store_config *config,
                 const struct disk_host *host, struct storage_error *error)
{
    struct statvfs status;
    if (statvfs(data_dir, &status) != 0)
        return storage_cannot(error, "measure", data_dir);
    *volume = (struct volume){
        .data_dir = data_dir,
        .host = *host,
        .capacity_bytes = (uint64_t)status.f_blocks * status.f_frsize,
        .reserve_file_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    volume->reserve_bytes =
        MIN(MAX(volume->capacity_bytes / RESERVE_SHARE, RESERVE_MIN_BYTES), RESERVE_MAX_BYTES);
    if (!config->memory_only)
        volume->reserve_file_bytes = MIN(volume->reserve_bytes / 4, RESERVE_FILE_MAX_BYTES);
    if (config->disk_limit_bytes)
        volume->reserve_file_bytes =
            MIN(volume->reserve_file_bytes, disk_slack_bytes(config->disk_limit_bytes) / 25);
    if (volume_free_bytes(volume) < volume->reserve_file_bytes)
        drop_reserve_file(volume);
    return true;
}

pthread_t volume_start_thread(struct volume *volume, const char *name, void *(*run)(void *),
                              void *context)
{
    pthread_t thread;
    if (!thread_start_behind(&thread, name, run, context))
        volume_cannot(volume, "start a thread for", volume->data_dir);
    return thread;
}

static _Thread_local struct {
    void (*before_waiting)(void *context);
    void *context;
} reader;

void volume_become_reader(void (*before_waiting)(void *context), void *context)
{
    reader.before_waiting = before_waiting;
    reader.context = context;
}

void volume_count_call(struct volume *volume)
{
    if (!reader.before_waiting)
        atomic_fetch_add_explicit(&volume->table_calls, 1, memory_order_relaxed);
}

void volume_wake(struct volume *volume)
{
    if (!atomic_exchange(&volume->woken, true))
        volume->host.wake(volume->host.context);
}

void volume_fail(struct volume *volume, const struct storage_error *error)
{
    volume->host.fatal(volume->host.context, error);
    abort();
}

void volume_cannot(struct volume *volume, const char *verb, const char *path)
{
    struct storage_error error;
    storage_cannot(&error, verb, path);
    volume_fail(volume, &error);
}

void volume_damaged(struct volume *volume, const char *path, const char *detail)
{
    struct storage_error error;
    storage_damaged(&error, volume->data_dir, path, detail);
    volume_fail(volume, &error);
}

void volume_recover(struct volume *volume, const char *verb, const char *path)
{
    int cause = errno;
    if (errno_is_no_space(cause)) {
        atomic_store(&volume->refused, true);
        if (volume_await_space(volume))
            return;
    }
    errno = cause;
    volume_cannot(volume, verb, path);
}

size_t volume_read_cached(int file, void *bytes, size_t size, uint64_t offset)
{
    ssize_t got = preadv2(file, &(struct iovec){bytes, size}, 1, (off_t)offset, RWF_NOWAIT);
    return (size_t)MAX(got, 0);
}

ssize_t volume_read(struct volume *volume, int file, void *bytes, size_t size, uint64_t offset)
{
    size_t done = 0;
    if (reader.before_waiting) {
        done = volume_read_cached(file, bytes, size, offset);
        if (done < size)
            reader.before_waiting(reader.context);
    }
    for (ssize_t got = 1; got && done < size; done += (size_t)got)
        if ((got = pread(file, (char *)bytes + done, size - done, (off_t)(offset + done))) < 0)
            return -1;
    volume_count_call(volume);
    return (ssize_t)done;
}

void volume_write(struct volume *volume, int file, const char *path, const void *bytes, size_t size,
                  uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(file, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (put < 0)
            volume_recover(volume, "write", path);
        else
            done += (size_t)put;
    }
    volume_count_call(volume);
}

void volume_sync(struct volume *volume, int file, const char *path)
{
    if (fdatasync(file) != 0)
        volume_cannot(volume, "sync", path);
    volume_count_call(volume);
}

void volume_write_paced(struct volume *volume, int file, const char *path, const uint8_t *bytes,
                        size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        volume_write(volume, file, path, bytes + done, MIN(size - done, PIECE_BYTES),
                     offset + done);
        volume_sync(volume, file, path);
    }
}

void volume_sync_names(struct volume *volume, const char *directory)
{
    struct path path = path_join(volume->data_dir, directory);
    if (!directory_sync(path.text))
        volume_cannot(volume, "sync", path.text);
}

static struct statvfs status_of(struct volume *volume)
{
    struct statvfs status;
    if (statvfs(volume->data_dir, &status) != 0)
        volume_cannot(volume, "measure", volume->data_dir);
    return status;
}

uint64_t volume_free_bytes(struct volume *volume)
{
    struct statvfs status = status_of(volume);
    return (uint64_t)status.f_bavail * status.f_frsize;
}

bool volume_await_space(struct volume *volume)
{
    if (drop_reserve_file(volume))
        return true;
    if (!atomic_exchange(&volume->stalled, true))
        volume->host.notice(volume->host.context,
                            "the disk's reserve is used up: waiting for space");
    usleep(SPACE_RETRY_US);
    return !atomic_load(&volume->closing);
}

/* A quota does not show in the free space, so the way to learn that it has room is to take some. */
static void review_reserve_file(struct volume *volume, bool lacks_inodes)
{
    uint64_t free_bytes = volume_free_bytes(volume), bytes = volume->reserve_file_bytes;
    bool refused = atomic_load(&volume->refused);
    if (free_bytes < bytes || lacks_inodes)
        drop_reserve_file(volume);
    else if (!refused && bytes && free_bytes > volume->reserve_bytes + bytes)
        take_reserve_file(volume, 0);
    else if (refused && (!bytes || (free_bytes > 2 * bytes && take_reserve_file(volume, bytes))))
        atomic_store(&volume->refused, false);
}

void volume_measure(struct volume *volume, struct disk_space *space)
{
    struct statvfs status = status_of(volume);
    bool lacks_inodes = status.f_files && status.f_favail < RESERVE_INODES;
    review_reserve_file(volume, lacks_inodes);
    space->exhausted = lacks_inodes || atomic_load(&volume->refused);
    if (!space->exhausted && volume_free_bytes(volume) > volume->reserve_bytes)
        atomic_store(&volume->stalled, false);
    space->free_bytes = volume_free_bytes(volume);
    space->capacity_bytes = volume->capacity_bytes;
    space->reserve_bytes = volume->reserve_bytes;
    space->journal_bytes = directory_bytes(path_join(volume->data_dir, JOURNAL_DIRECTORY).text);
    space->table_bytes = directory_bytes(path_join(volume->data_dir, TABLE_DIRECTORY).text);
    space->total_bytes = space->journal_bytes + space->table_bytes + space->log.bytes +
                         directory_bytes(volume->data_dir);
}

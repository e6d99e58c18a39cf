#include "disk/segments.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"

/* Files kept open for reading; and at most one part in so many of the process's descriptors. */
#define CACHED_MAX 128
#define DESCRIPTOR_SHARE 16
/* Files that are written stay open until their sync, so that it reports every failed write. */
#define UNSYNCED_MAX 8

struct segment_handle {
    uint64_t number;
    int descriptor;
    unsigned users; /* the cache is one */
};

struct segment_output {
    uint64_t number;
    int descriptor;
    struct path path;
};

/* Of one writer. */
struct segment_outputs {
    struct segment_output unsynced[UNSYNCED_MAX];
    unsigned count;
};

struct segments {
    struct volume *volume;
    struct segment_outputs outputs[WRITERS_MAX];
    atomic_bool names_unsynced;

    pthread_mutex_t lock;                      /* over what follows, and never held during I/O */
    struct segment_handle *cached[CACHED_MAX]; /* the least recently used last */
    unsigned cached_count, cached_max;
    uint64_t removals;
};

static struct path path_of(const struct segments *segments, uint64_t number)
{
    return numbered_path(segments->volume->data_dir, SEGMENT_DIRECTORY, number);
}

static struct path journal_path_of(const struct segments *segments, uint64_t number)
{
    return numbered_path(segments->volume->data_dir, JOURNAL_DIRECTORY, number);
}

/* For messages. */
static struct path present_path_of(const struct segments *segments, uint64_t number)
{
    struct path path = journal_path_of(segments, number);
    return access(path.text, F_OK) == 0 ? path : path_of(segments, number);
}

struct segments *segments_open(struct volume *volume)
{
    struct path directory = path_join(volume->data_dir, SEGMENT_DIRECTORY);
    if (!directory_make(directory.text))
        volume_cannot(volume, "make", directory.text);
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct segments *segments = must_calloc(1, sizeof *segments);
    segments->volume = volume;
    segments->cached_max = (unsigned)MIN(limit.rlim_cur / DESCRIPTOR_SHARE + 1, CACHED_MAX);
    pthread_mutex_init(&segments->lock, NULL);
    return segments;
}

/* ---- Reading ---- */

/* Accepts NULL. */
static void release(struct segments *segments, struct segment_handle *handle)
{
    if (!handle)
        return;
    pthread_mutex_lock(&segments->lock);
    bool last = !--handle->users;
    pthread_mutex_unlock(&segments->lock);
    if (last) {
        close(handle->descriptor);
        free(handle);
    }
}

/* With the lock. The caller takes over the cache's use of it. NULL if it is not there. */
static struct segment_handle *uncache(struct segments *segments, uint64_t number)
{
    for (unsigned i = 0; i < segments->cached_count; i++) {
        struct segment_handle *handle = segments->cached[i];
        if (handle->number != number)
            continue;
        memmove(&segments->cached[i], &segments->cached[i + 1],
                (--segments->cached_count - i) * sizeof(struct segment_handle *));
        return handle;
    }
    return NULL;
}

/* With the lock, and room. */
static void cache(struct segments *segments, struct segment_handle *handle)
{
    memmove(&segments->cached[1], &segments->cached[0],
            segments->cached_count++ * sizeof(struct segment_handle *));
    segments->cached[0] = handle;
}

/* -1 if it is missing. A journal file may move here between any two tries, but never back. */
static int open_for_reading(struct segments *segments, uint64_t number)
{
    for (int try = 0; try < (number < LOG_OWN_SEGMENTS ? 3 : 1); try++) {
        struct path path = try == 1 ? journal_path_of(segments, number) : path_of(segments, number);
        int descriptor = open(path.text, O_RDONLY | O_CLOEXEC);
        if (descriptor >= 0)
            return descriptor;
        if (errno != ENOENT)
            volume_cannot(segments->volume, "open", path.text);
    }
    return -1;
}

/* A file that was removed since `removals` must not be cached: that would keep its space. */
static struct segment_handle *open_handle(struct segments *segments, uint64_t number,
                                          uint64_t removals)
{
    int descriptor = open_for_reading(segments, number);
    if (descriptor < 0)
        return NULL;
    struct segment_handle *handle = must_malloc(sizeof *handle), *displaced = NULL;
    *handle = (struct segment_handle){number, descriptor, 1};
    pthread_mutex_lock(&segments->lock);
    if (removals == segments->removals) {
        displaced = uncache(segments, number);
        if (segments->cached_count == segments->cached_max)
            displaced = segments->cached[--segments->cached_count];
        handle->users++;
        cache(segments, handle);
    }
    pthread_mutex_unlock(&segments->lock);
    release(segments, displaced);
    return handle;
}

static struct segment_handle *acquire(struct segments *segments, uint64_t number, bool may_open)
{
    pthread_mutex_lock(&segments->lock);
    uint64_t removals = segments->removals;
    struct segment_handle *handle = uncache(segments, number);
    if (handle) {
        handle->users++;
        cache(segments, handle);
    }
    pthread_mutex_unlock(&segments->lock);
    return handle || !may_open ? handle : open_handle(segments, number, removals);
}

/* After the file has gone. */
static void forget(struct segments *segments, uint64_t number)
{
    pthread_mutex_lock(&segments->lock);
    segments->removals++;
    struct segment_handle *handle = uncache(segments, number);
    pthread_mutex_unlock(&segments->lock);
    release(segments, handle);
}

bool segments_read(struct segments *segments, uint64_t number, uint64_t offset, void *bytes,
                   size_t size)
{
    struct segment_handle *handle = acquire(segments, number, true);
    if (!handle)
        return false;
    ssize_t got = volume_read(segments->volume, handle->descriptor, bytes, size, offset);
    if (got < 0) {
        int cause = errno;
        struct path path = present_path_of(segments, number);
        errno = cause;
        volume_cannot(segments->volume, "read", path.text);
    }
    release(segments, handle);
    return (size_t)got == size;
}

bool segments_read_cached(struct segments *segments, uint64_t number, uint64_t offset, void *bytes,
                          size_t size)
{
    struct segment_handle *handle = acquire(segments, number, false);
    bool whole = handle && volume_read_cached(handle->descriptor, bytes, size, offset) == size;
    release(segments, handle);
    return whole;
}

void segments_damaged(struct segments *segments, uint64_t number)
{
    struct path path = present_path_of(segments, number);
    volume_damaged(segments->volume, path.text,
                   access(path.text, F_OK) == 0 ? "wrong checksum, or cut short" : "it is missing");
}

/* ---- Writing ---- */

static void sync_files(struct segments *segments, struct segment_outputs *outputs)
{
    for (unsigned i = 0; i < outputs->count; i++) {
        const struct segment_output *output = &outputs->unsynced[i];
        volume_sync(segments->volume, output->descriptor, output->path.text);
        close(output->descriptor);
    }
    outputs->count = 0;
}

static const struct segment_output *
output_for(struct segments *segments, struct segment_outputs *outputs, uint64_t number, bool is_new)
{
    for (unsigned i = 0; i < outputs->count; i++)
        if (outputs->unsynced[i].number == number)
            return &outputs->unsynced[i];
    if (outputs->count == UNSYNCED_MAX)
        sync_files(segments, outputs);
    struct segment_output *output = &outputs->unsynced[outputs->count++];
    output->number = number;
    output->path = path_of(segments, number);
    int flags = O_WRONLY | O_CLOEXEC | (is_new ? O_CREAT | O_TRUNC : 0);
    while ((output->descriptor = open(output->path.text, flags, S_IRUSR | S_IWUSR)) < 0)
        volume_recover(segments->volume, "open", output->path.text);
    if (is_new)
        segments->names_unsynced = true;
    return output;
}

void segments_write(struct segments *segments, unsigned writer, uint64_t number, uint64_t offset,
                    const void *bytes, size_t size)
{
    const struct segment_output *output =
        output_for(segments, &segments->outputs[writer], number, offset == 0);
    if (size > HUGE_VALUE_BYTES)
        volume_write_paced(segments->volume, output->descriptor, output->path.text, bytes, size,
                           offset);
    else
        volume_write(segments->volume, output->descriptor, output->path.text, bytes, size, offset);
}

void segments_sync(struct segments *segments)
{
    for (unsigned writer = 0; writer < WRITERS_MAX; writer++)
        sync_files(segments, &segments->outputs[writer]);
    if (segments->names_unsynced)
        volume_sync_names(segments->volume, SEGMENT_DIRECTORY);
    segments->names_unsynced = false;
}

/* A journal file that stays where it is may be open here, though nothing points to it any more. */
bool segments_inherit(struct segments *segments, struct ledger *ledger, uint64_t start,
                      uint64_t bytes)
{
    if (!ledger_points_to(ledger, start)) {
        forget(segments, start);
        return false;
    }
    struct path path = journal_path_of(segments, start);
    struct stat status;
    /* What follows its frames is zeroes, or left from an earlier use. */
    if (stat(path.text, &status) != 0 ||
        ((uint64_t)status.st_size > bytes && truncate(path.text, (off_t)bytes) != 0))
        volume_cannot(segments->volume, "truncate", path.text);
    while (rename(path.text, path_of(segments, start).text) != 0)
        volume_recover(segments->volume, "rename", path.text);
    /* Or a sync of the journal's directory could leave the file with neither name. */
    volume_sync_names(segments->volume, SEGMENT_DIRECTORY);
    ledger_adopt(ledger, start, MIN(bytes, (uint64_t)status.st_size));
    return true;
}

void segments_remove(struct segments *segments, uint64_t number)
{
    struct path path = path_of(segments, number);
    if (unlink(path.text) != 0)
        volume_cannot(segments->volume, "remove", path.text);
    forget(segments, number);
    volume_count_call(segments->volume);
}

void segments_recover(struct segments *segments, struct ledger *ledger, uint64_t journal_start)
{
    struct path directory = path_join(segments->volume->data_dir, SEGMENT_DIRECTORY);
    uint64_t *numbers = numbered_files(directory.text);
    if (!numbers)
        volume_cannot(segments->volume, "list", directory.text);
    for (const uint64_t *number = numbers; *number != UINT64_MAX; number++) {
        struct path path = path_of(segments, *number);
        struct stat status;
        if (stat(path.text, &status) != 0)
            volume_cannot(segments->volume, "measure", path.text);
        ledger_adopt(ledger, *number, (uint64_t)status.st_size);
    }
    const struct log_segment *missing = ledger_missing(ledger, journal_start);
    if (missing)
        segments_damaged(segments, missing->number);
    for (const uint64_t *number = numbers; *number != UINT64_MAX; number++)
        if (!ledger_points_to(ledger, *number))
            segments_remove(segments, *number);
    free(numbers);
}

void segments_close(struct segments *segments)
{
    if (!segments)
        return;
    for (unsigned writer = 0; writer < WRITERS_MAX; writer++)
        CHECK(!segments->outputs[writer].count);
    while (segments->cached_count)
        release(segments, segments->cached[--segments->cached_count]);
    free(segments);
}

#include "disk/journal_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/check.h"
#include "base/checksum.h"

/* In a frame's size, from format 2 on: the next position is past its header too. */
#define HEADER_COUNTS (UINT64_C(1) << 63)

static struct path journal_path(const char *data_dir, const char *name)
{
    return path_join(path_join(data_dir, JOURNAL_DIRECTORY).text, name);
}

struct path journal_file_path(const char *data_dir, uint64_t start)
{
    return numbered_path(data_dir, JOURNAL_DIRECTORY, start);
}

static uint64_t frame_checksum(uint64_t batch_hash, uint64_t position, uint64_t size)
{
    uint64_t fields[] = {htole64(batch_hash), htole64(position), htole64(size)};
    return XXH3_64bits(fields, sizeof fields);
}

void frame_header(uint8_t header[FRAME_HEADER_BYTES], uint64_t batch_hash, uint64_t size,
                  uint64_t position)
{
    size = (size - FRAME_HEADER_BYTES) | HEADER_COUNTS;
    uint64_t fields[] = {htole64(frame_checksum(batch_hash, position, size)), htole64(position),
                         htole64(size)};
    memcpy(header, fields, sizeof fields);
}

bool sync_record_write(int file, uint64_t synced)
{
    uint64_t fields[] = {htole64(synced), htole64(frame_checksum(0, synced, 0))};
    return pwrite(file, fields, sizeof fields, 0) == sizeof fields;
}

static bool sync_record_read(const char *data_dir, uint64_t *synced, struct storage_error *error)
{
    struct path path = journal_path(data_dir, SYNC_RECORD_FILE);
    uint64_t fields[2];
    int file = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT ? storage_damaged(error, data_dir, path.text, "it is missing")
                               : storage_cannot(error, "open", path.text);
    ssize_t size = read(file, fields, sizeof fields);
    bool readable = size >= 0 || storage_cannot(error, "read", path.text);
    close(file);
    if (!readable)
        return false;
    if (size != sizeof fields || le64toh(fields[1]) != frame_checksum(0, le64toh(fields[0]), 0))
        return storage_damaged(error, data_dir, path.text, "wrong checksum");
    *synced = le64toh(fields[0]);
    return true;
}

bool journal_prepare(const char *data_dir, struct storage_error *error)
{
    struct path directory = path_join(data_dir, JOURNAL_DIRECTORY);
    struct path path = journal_path(data_dir, SYNC_RECORD_FILE);
    struct stat status;
    if (file_exists(data_dir, TABLE_DIRECTORY) || (stat(path.text, &status) == 0 && status.st_size))
        return true;
    if (!directory_make(directory.text))
        return storage_cannot(error, "make", directory.text);
    int file = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    bool made = (file >= 0 && sync_record_write(file, 0) && fdatasync(file) == 0 &&
                 directory_sync(directory.text)) ||
                storage_cannot(error, "write", path.text);
    if (file >= 0)
        close(file);
    return made;
}

struct journal_replay {
    const char *data_dir;
    const struct disk_recovery *recovery;
    struct storage_error *error;
    uint64_t checkpoint, synced, position;
    uint8_t header[FRAME_HEADER_BYTES];
    struct buffer batch;
    bool header_counts;
    struct path path; /* of the last file read */
};

/* False at the end of what is sound. */
static bool read_frame(struct journal_replay *replay, FILE *file, uint64_t file_bytes)
{
    if (fread(replay->header, sizeof replay->header, 1, file) != 1)
        return false;
    struct reader in = reader_of(replay->header, sizeof replay->header);
    uint64_t checksum = reader_u64(&in), position = reader_u64(&in), size_field = reader_u64(&in);
    uint64_t size = size_field & ~HEADER_COUNTS;
    replay->header_counts = size_field & HEADER_COUNTS;
    if (position != replay->position || !size || size > file_bytes)
        return false;
    replay->batch.size = 0;
    uint8_t *bytes = buffer_reserve(&replay->batch, size);
    replay->batch.size = size;
    return fread(bytes, size, 1, file) == 1 &&
           checksum == frame_checksum(checksum_of(bytes, size), position, size_field);
}

/*
 * A sync that fails leaves its pages in the cache, marked clean, and the next one succeeds
 * without them. So a frame that is not known to be synced is written again.
 */
static bool rewrite_frame(struct journal_replay *replay, FILE *file)
{
    struct iovec parts[] = {{replay->header, sizeof replay->header},
                            {replay->batch.bytes, replay->batch.size}};
    ssize_t size = (ssize_t)(sizeof replay->header + replay->batch.size);
    errno = ENOSPC; /* for a short write */
    return pwritev(fileno(file), parts, COUNT_OF(parts), ftello(file) - size) == size ||
           storage_cannot(replay->error, "write", replay->path.text);
}

static bool replay_frames(struct journal_replay *replay, FILE *file, uint64_t until)
{
    struct stat status;
    if (fstat(fileno(file), &status) != 0)
        return storage_cannot(replay->error, "read", replay->path.text);
    while (replay->position < until && read_frame(replay, file, (uint64_t)status.st_size)) {
        struct reader batch = reader_of(replay->batch.bytes, replay->batch.size);
        uint64_t start = replay->position + (replay->header_counts ? FRAME_HEADER_BYTES : 0);
        if (replay->position >= replay->checkpoint &&
            !replay->recovery->replay(replay->recovery->context, batch,
                                      replay->header_counts ? start : 0))
            return storage_damaged(replay->error, replay->data_dir, replay->path.text,
                                   "a record makes no sense");
        replay->position = start + batch.left;
        if (replay->position > replay->synced && !rewrite_frame(replay, file))
            return false;
    }
    if (ferror(file))
        return storage_cannot(replay->error, "read", replay->path.text);
    return fdatasync(fileno(file)) == 0 || storage_cannot(replay->error, "sync", replay->path.text);
}

static bool replay_file(struct journal_replay *replay, uint64_t until)
{
    replay->path = journal_file_path(replay->data_dir, replay->position);
    FILE *file = fopen(replay->path.text, "r+e");
    if (!file)
        return storage_cannot(replay->error, "open", replay->path.text);
    bool sound = replay_frames(replay, file, until);
    fclose(file);
    return sound;
}

/* Returns the start of the first file that is still needed. */
static const uint64_t *first_needed(const uint64_t *starts, uint64_t checkpoint)
{
    while (*starts != UINT64_MAX && starts[1] <= checkpoint)
        starts++;
    return starts;
}

static bool replay_files(struct journal_replay *replay, const uint64_t *start)
{
    uint64_t synced = replay->synced;
    if (*start > replay->checkpoint && (*start != UINT64_MAX || synced || replay->checkpoint))
        return storage_damaged(replay->error, replay->data_dir,
                               path_join(replay->data_dir, JOURNAL_DIRECTORY).text,
                               "it does not reach back to the table's checkpoint");
    replay->position = MIN(*start, replay->checkpoint);
    for (; *start == replay->position; start++)
        if (!replay_file(replay, start[1]))
            return false;
    return replay->position >= MAX(synced, replay->checkpoint) ||
           storage_damaged(replay->error, replay->data_dir, replay->path.text,
                           "writes that were synced cannot be read from it or the next file");
}

/* What lies past the end must go for good, or it could pass for what is written there next. */
static bool keep_files(const struct journal_replay *replay, const uint64_t *starts,
                       const char *directory, struct journal_extent *extent)
{
    uint64_t first = *first_needed(starts, replay->checkpoint);
    for (const uint64_t *start = starts; *start != UINT64_MAX; start++) {
        struct path path = journal_file_path(replay->data_dir, *start);
        /* An empty last file stays: it may be all that says where the journal has got to. */
        if (*start >= first && *start <= replay->position)
            buffer_put(&extent->starts, start, sizeof *start);
        else if (*start < first &&
                 extent->heir.take(extent->heir.context, *start, start[1] - *start))
            continue;
        else if (unlink(path.text) != 0)
            return storage_cannot(replay->error, "remove", path.text);
    }
    extent->end = replay->position;
    return directory_sync(directory) || storage_cannot(replay->error, "sync", directory);
}

bool journal_replay(const char *data_dir, uint64_t checkpoint, const struct disk_recovery *recovery,
                    struct journal_extent *extent, struct storage_error *error)
{
    uint64_t synced = 0;
    if (!sync_record_read(data_dir, &synced, error))
        return false;
    struct path directory = path_join(data_dir, JOURNAL_DIRECTORY);
    uint64_t *starts = numbered_files(directory.text);
    if (!starts)
        return storage_cannot(error, "list", directory.text);
    struct journal_replay replay = {data_dir, recovery, error, .checkpoint = checkpoint,
                                    .synced = synced};
    bool sound = replay_files(&replay, first_needed(starts, checkpoint)) &&
                 keep_files(&replay, starts, directory.text, extent);
    buffer_free(&replay.batch);
    free(starts);
    return sound;
}

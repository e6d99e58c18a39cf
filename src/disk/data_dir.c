#include "disk/data_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "disk/journal_file.h"
#include "model/row.h"

#define FORMAT_LINE "ringcached data format 2\n"
/* The two differ in one byte, so no crash leaves anything between them. */
#define OLD_FORMAT_LINE "ringcached data format 1\n"
_Static_assert(DATA_DIR_FORMAT == 2, "FORMAT_LINE names the format");
#define PATH_MAX_BYTES 320 /* so that an error, which may name it twice, fits its line */
#define CHECKSUM_BYTES 8

struct data_dir {
    char *path;
    int lock;
};

static bool write_durably(int file, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(file, (const uint8_t *)bytes + done, size - done, (off_t)done);
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return fdatasync(file) == 0;
}

static bool holds_data(const struct data_dir *dir)
{
    return file_exists(dir->path, JOURNAL_DIRECTORY) || file_exists(dir->path, TABLE_DIRECTORY);
}

static bool check_length(const char *path, struct storage_error *error)
{
    return strlen(path) <= PATH_MAX_BYTES ||
           storage_failed(error, true, "the data directory's path is longer than %d bytes",
                          PATH_MAX_BYTES);
}

/* `dir->lock` may be -1. Without data, a missing or empty file is of a directory never used. */
static bool check_format(const struct data_dir *dir, bool *unused, struct storage_error *error)
{
    char found[sizeof FORMAT_LINE];
    ssize_t size = dir->lock < 0 ? 0 : read(dir->lock, found, sizeof found);
    if (size < 0)
        return storage_cannot(error, "read", path_join(dir->path, DATA_DIR_FORMAT_FILE).text);
    *unused = size == 0 && !holds_data(dir);
    return *unused ||
           (size == sizeof found - 1 &&
            (memcmp(found, FORMAT_LINE, size) == 0 || memcmp(found, OLD_FORMAT_LINE, size) == 0)) ||
           storage_failed(error, true,
                          "the data directory %s is of an unknown format (see its file %s; this "
                          "version reads formats 1 to %d) and was left untouched",
                          dir->path, DATA_DIR_FORMAT_FILE, DATA_DIR_FORMAT);
}

static bool check_journal(const struct data_dir *dir, struct storage_error *error)
{
    struct path journal = path_join(dir->path, JOURNAL_DIRECTORY);
    if (!file_exists(dir->path, RING_RECORD) || file_exists(journal.text, SYNC_RECORD_FILE))
        return true;
    return errno == ENOENT
               ? storage_damaged(error, dir->path, journal.text, "it is missing, or part of it")
               : storage_cannot(error, "open", journal.text);
}

/* What could not be synced must not be there for the next start to trust. */
static bool write_format(const struct data_dir *dir, const char *path, struct storage_error *error)
{
    if (write_durably(dir->lock, FORMAT_LINE, sizeof FORMAT_LINE - 1))
        return true;
    storage_cannot(error, "write", path);
    unlink(path);
    return false;
}

static bool take(struct data_dir *dir, struct storage_error *error)
{
    if (!check_length(dir->path, error))
        return false;
    struct path path = path_join(dir->path, DATA_DIR_FORMAT_FILE);
    bool unused = !holds_data(dir);
    dir->lock = open(path.text, O_RDWR | O_CLOEXEC | (unused ? O_CREAT : 0), S_IRUSR | S_IWUSR);
    if (dir->lock < 0 && (unused || errno != ENOENT))
        return storage_cannot(error, "open", path.text);
    if (dir->lock >= 0 && flock(dir->lock, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? storage_failed(error, false,
                                    "the data directory %s is in use by another process", dir->path)
                   : storage_cannot(error, "lock", path.text);
    /* The last run may have ended because it could not sync a record's name. */
    return check_format(dir, &unused, error) && check_journal(dir, error) &&
           (!unused || write_format(dir, path.text, error)) &&
           (directory_sync(dir->path) || storage_cannot(error, "sync", dir->path));
}

bool data_dir_check(const char *path, struct storage_error *error)
{
    char *absolute = realpath(path, NULL);
    if (!absolute)
        return check_length(path, error);
    struct data_dir *dir = must_malloc(sizeof *dir);
    *dir = (struct data_dir){absolute, -1};
    struct buffer record = {0};
    bool unused, sound = check_length(absolute, error);
    if (sound) {
        struct path format = path_join(absolute, DATA_DIR_FORMAT_FILE);
        dir->lock = open(format.text, O_RDONLY | O_CLOEXEC);
        sound = (dir->lock >= 0 || errno == ENOENT || storage_cannot(error, "open", format.text)) &&
                check_format(dir, &unused, error) && check_journal(dir, error) &&
                data_dir_read(dir, RING_RECORD, &record, error);
    }
    buffer_free(&record);
    data_dir_close(dir);
    return sound;
}

struct data_dir *data_dir_open(const char *path, struct storage_error *error)
{
    char *absolute = NULL;
    errno = ENAMETOOLONG;
    if (strlen(path) > PATH_MAX / 2 || !directory_make(path) ||
        !(absolute = realpath(path, NULL))) {
        storage_cannot(error, "make the data directory", path);
        return NULL;
    }
    struct data_dir *dir = must_malloc(sizeof *dir);
    *dir = (struct data_dir){absolute, -1};
    if (take(dir, error))
        return dir;
    data_dir_close(dir);
    return NULL;
}

void data_dir_close(struct data_dir *dir)
{
    if (!dir)
        return;
    if (dir->lock >= 0)
        close(dir->lock);
    free(dir->path);
    free(dir);
}

/* It writes in any case, since the last run may have ended because it could not sync. */
bool data_dir_upgrade(const struct data_dir *dir, struct storage_error *error)
{
    return write_durably(dir->lock, FORMAT_LINE, sizeof FORMAT_LINE - 1) ||
           storage_cannot(error, "write", path_join(dir->path, DATA_DIR_FORMAT_FILE).text);
}

const char *data_dir_path(const struct data_dir *dir)
{
    return dir->path;
}

int data_dir_lock(const struct data_dir *dir)
{
    return dir->lock;
}

bool data_dir_peek(const char *directory, const char *name, struct buffer *out,
                   struct storage_error *error)
{
    struct path path = path_join(directory, name);
    int file = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file < 0 && errno != ENOENT)
        return storage_cannot(error, "open", path.text);
    if (file < 0)
        return strcmp(name, RING_RECORD) != 0 || !file_exists(directory, TABLE_DIRECTORY) ||
               storage_damaged(error, directory, path.text, "it is missing");
    size_t start = out->size;
    bool whole = file_read_all(file, out) || storage_cannot(error, "read", path.text);
    close(file);
    if (!whole)
        return false;
    struct reader in = reader_of(out->bytes + start, out->size - start);
    size_t size = in.left < CHECKSUM_BYTES ? 0 : in.left - CHECKSUM_BYTES;
    uint64_t checksum = XXH3_64bits(reader_bytes(&in, size), size);
    out->size = start + size;
    return (reader_u64(&in) == checksum && !in.failed) ||
           storage_damaged(error, directory, path.text, "wrong checksum");
}

bool data_dir_read(const struct data_dir *dir, const char *name, struct buffer *out,
                   struct storage_error *error)
{
    return data_dir_peek(dir->path, name, out, error);
}

bool data_dir_save(const struct data_dir *dir, const char *name, const void *bytes, size_t size,
                   struct storage_error *error)
{
    if (strcmp(name, RING_RECORD) == 0 && !file_exists(dir->path, name) &&
        !journal_prepare(dir->path, error))
        return false;
    struct path path = path_join(dir->path, name);
    struct buffer draft = {0}, record = {0};
    buffer_printf(&draft, "%s.new", path.text);
    buffer_put(&record, bytes, size);
    buffer_put_u64(&record, XXH3_64bits(bytes, size));
    int file =
        open((char *)draft.bytes, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    bool saved = (file >= 0 && write_durably(file, record.bytes, record.size) &&
                  rename((char *)draft.bytes, path.text) == 0 && directory_sync(dir->path)) ||
                 storage_cannot(error, "save", path.text);
    if (file >= 0)
        close(file);
    buffer_free(&draft);
    buffer_free(&record);
    return saved;
}

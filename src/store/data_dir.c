#include "store/data_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "model/row.h"
#include "store/files.h"

#define FORMAT_LINE "ringcached data format %d\n"
#define PATH_MAX_BYTES 320 /* so that an error, which may name it twice, fits its line */
#define CHECKSUM_BYTES 8

struct data_dir {
    char *path;
    int lock;
};

static bool write_durably(int file, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file, (const uint8_t *)bytes + done, size - done);
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return fdatasync(file) == 0;
}

static bool holds_data(const struct data_dir *dir)
{
    return access(path_join(dir->path, JOURNAL_DIRECTORY).text, F_OK) == 0 ||
           access(path_join(dir->path, TABLE_DIRECTORY).text, F_OK) == 0;
}

static bool refuse_format(const struct data_dir *dir, struct storage_error *error)
{
    return storage_failed(error,
                          "the data directory %s is of an unknown format (see its file %s; this "
                          "version reads format %d) and was left untouched",
                          dir->path, DATA_DIR_FORMAT_FILE, DATA_DIR_FORMAT);
}

/* An empty file is of a directory that was never used. */
static bool check_format(const struct data_dir *dir, const char *path, struct storage_error *error)
{
    char expected[64], found[sizeof expected];
    size_t size = (size_t)snprintf(expected, sizeof expected, FORMAT_LINE, DATA_DIR_FORMAT);
    ssize_t found_size = read(dir->lock, found, sizeof found);
    if (found_size < 0)
        return storage_cannot(error, "read", path);
    if (found_size == 0 && !holds_data(dir))
        return (write_durably(dir->lock, expected, size) && directory_sync(dir->path)) ||
               storage_cannot(error, "write", path);
    return ((size_t)found_size == size && memcmp(found, expected, size) == 0) ||
           refuse_format(dir, error);
}

static bool take(struct data_dir *dir, struct storage_error *error)
{
    if (strlen(dir->path) > PATH_MAX_BYTES)
        return storage_failed(error, "the data directory's path is longer than %d bytes",
                              PATH_MAX_BYTES);
    struct path path = path_join(dir->path, DATA_DIR_FORMAT_FILE);
    bool used = holds_data(dir);
    dir->lock = open(path.text, O_RDWR | O_CLOEXEC | (used ? 0 : O_CREAT), S_IRUSR | S_IWUSR);
    if (dir->lock < 0)
        return used && errno == ENOENT ? refuse_format(dir, error)
                                       : storage_cannot(error, "open", path.text);
    if (flock(dir->lock, LOCK_EX | LOCK_NB) == 0)
        return check_format(dir, path.text, error);
    if (errno != EWOULDBLOCK)
        return storage_cannot(error, "lock", path.text);
    return storage_failed(error, "the data directory %s is in use by another process", dir->path);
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

const char *data_dir_path(const struct data_dir *dir)
{
    return dir->path;
}

bool data_dir_read(const struct data_dir *dir, const char *name, struct buffer *out,
                   struct storage_error *error)
{
    struct path path = path_join(dir->path, name);
    int file = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT || storage_cannot(error, "open", path.text);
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
           storage_damaged(error, dir->path, path.text, "wrong checksum");
}

bool data_dir_save(const struct data_dir *dir, const char *name, const void *bytes, size_t size,
                   struct storage_error *error)
{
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

#include "disk/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"

#define NAME_DIGITS 16

struct path path_join(const char *directory, const char *name)
{
    struct path path;
    CHECK(snprintf(path.text, sizeof path.text, "%s/%s", directory, name) < (int)sizeof path.text);
    return path;
}

struct path numbered_path(const char *data_dir, const char *directory, uint64_t number)
{
    struct path path;
    CHECK(snprintf(path.text, sizeof path.text, "%s/%s/%0*" PRIx64, data_dir, directory,
                   NAME_DIGITS, number) < (int)sizeof path.text);
    return path;
}

static int is_numbered(const struct dirent *entry)
{
    return strlen(entry->d_name) == NAME_DIGITS &&
           strspn(entry->d_name, "0123456789abcdef") == NAME_DIGITS;
}

static int by_name(const struct dirent **left, const struct dirent **right)
{
    return strcmp((*left)->d_name, (*right)->d_name);
}

uint64_t *numbered_files(const char *directory)
{
    struct dirent **entries;
    int count = scandir(directory, &entries, is_numbered, by_name);
    if (count < 0)
        return NULL;
    uint64_t *numbers = must_calloc((size_t)count + 1, sizeof *numbers);
    for (int i = 0; i < count; i++) {
        numbers[i] = strtoull(entries[i]->d_name, NULL, 16);
        free(entries[i]);
    }
    free(entries);
    numbers[count] = UINT64_MAX;
    return numbers;
}

bool errno_is_no_space(int cause)
{
    return cause == ENOSPC || cause == EDQUOT;
}

bool storage_failed(struct storage_error *error, bool lasting, const char *format, ...)
{
    error->lasting = lasting;
    error->no_space = false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}

bool storage_cannot(struct storage_error *error, const char *verb, const char *path)
{
    bool no_space = errno_is_no_space(errno);
    storage_failed(error, false, "cannot %s %s: %m", verb, path);
    error->no_space = no_space;
    return false;
}

bool storage_damaged(struct storage_error *error, const char *data_dir, const char *path,
                     const char *detail)
{
    return storage_failed(
        error, true,
        "%s is damaged (%.200s); if other nodes have its data, run `ringctl "
        "--data-dir %s set-aside` and start it again to refill from them; if this "
        "is the only copy, keep it, and restore a backup into another directory",
        path, detail, data_dir);
}

bool file_exists(const char *directory, const char *name)
{
    return access(path_join(directory, name).text, F_OK) == 0;
}

bool file_read_all(int file, struct buffer *out)
{
    const size_t step = 65536;
    ssize_t size;
    while ((size = read(file, buffer_reserve(out, step), step)) > 0)
        out->size += (size_t)size;
    return size == 0;
}

bool directory_sync(const char *path)
{
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return false;
    bool synced = fsync(directory) == 0;
    close(directory);
    return synced;
}

bool directory_make(const char *path)
{
    if (mkdir(path, S_IRWXU) != 0)
        return errno == EEXIST;
    return directory_sync(path_join(path, "..").text);
}

uint64_t directory_bytes(const char *path)
{
    uint64_t bytes = 0;
    DIR *directory = opendir(path);
    if (!directory)
        return 0;
    struct stat status;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(status.st_mode))
            bytes += (uint64_t)MAX(status.st_size, status.st_blocks * DEV_BSIZE);
    closedir(directory);
    return bytes;
}

#include "disk/wt_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"

/* WiredTiger's callbacks are given a session and more that these have no use for. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

struct wt_file {
    WT_FILE_HANDLE interface;
    int descriptor;
};

static _Thread_local struct wt_files *prepared;

static struct wt_files *files_of(WT_FILE_SYSTEM *system)
{
    return CONTAINER_OF(system, struct wt_files, interface);
}

static int descriptor_of(WT_FILE_HANDLE *handle)
{
    return CONTAINER_OF(handle, struct wt_file, interface)->descriptor;
}

static int code_of(bool succeeded)
{
    return succeeded ? 0 : errno;
}

static int close_file(WT_FILE_HANDLE *handle, WT_SESSION *session)
{
    close(descriptor_of(handle));
    free(handle->name);
    free(CONTAINER_OF(handle, struct wt_file, interface));
    return 0;
}

/* The data directory is locked already. */
static int lock_file(WT_FILE_HANDLE *handle, WT_SESSION *session, bool lock)
{
    return 0;
}

static int read_file(WT_FILE_HANDLE *handle, WT_SESSION *session, wt_off_t offset, size_t size,
                     void *bytes)
{
    struct volume *volume = files_of(handle->file_system)->volume;
    ssize_t got = volume_read(volume, descriptor_of(handle), bytes, size, (uint64_t)offset);
    if (got < 0)
        volume_cannot(volume, "read", handle->name);
    if ((size_t)got < size)
        volume_damaged(volume, handle->name, "it is cut short");
    return 0;
}

static int write_file(WT_FILE_HANDLE *handle, WT_SESSION *session, wt_off_t offset, size_t size,
                      const void *bytes)
{
    struct wt_files *files = files_of(handle->file_system);
    volume_write(files->volume, descriptor_of(handle), handle->name, bytes, size, (uint64_t)offset);
    files->written_bytes += size;
    return 0;
}

static int sync_file(WT_FILE_HANDLE *handle, WT_SESSION *session)
{
    volume_sync(files_of(handle->file_system)->volume, descriptor_of(handle), handle->name);
    return 0;
}

static int size_of_file(WT_FILE_HANDLE *handle, WT_SESSION *session, wt_off_t *size)
{
    *size = lseek(descriptor_of(handle), 0, SEEK_END);
    return code_of(*size >= 0);
}

static int truncate_file(WT_FILE_HANDLE *handle, WT_SESSION *session, wt_off_t size)
{
    return code_of(ftruncate(descriptor_of(handle), size) == 0);
}

/* All of WiredTiger's files are in one directory. */
static void sync_names(WT_FILE_SYSTEM *system, bool durable)
{
    if (durable)
        volume_sync_names(files_of(system)->volume, TABLE_DIRECTORY);
}

static int open_file(WT_FILE_SYSTEM *system, WT_SESSION *session, const char *name,
                     WT_FS_OPEN_FILE_TYPE type, uint32_t flags, WT_FILE_HANDLE **handle)
{
    bool reads = flags & WT_FS_OPEN_READONLY || type == WT_FS_OPEN_FILE_TYPE_DIRECTORY;
    int how = O_CLOEXEC | (reads ? O_RDONLY : O_RDWR);
    if (flags & WT_FS_OPEN_CREATE)
        how |= O_CREAT | (flags & WT_FS_OPEN_EXCLUSIVE ? O_EXCL : 0);
    int descriptor;
    while ((descriptor = open(name, how, S_IRUSR | S_IWUSR)) < 0) {
        if (errno == ENOENT || errno == EEXIST)
            return errno;
        volume_recover(files_of(system)->volume, "open", name);
    }
    sync_names(system, flags & WT_FS_OPEN_DURABLE);
    struct wt_file *file = must_malloc(sizeof *file);
    file->descriptor = descriptor;
    file->interface = (WT_FILE_HANDLE){
        .file_system = system,
        .name = must_strdup(name),
        .close = close_file,
        .fh_lock = lock_file,
        .fh_read = read_file,
        .fh_write = write_file,
        .fh_sync = sync_file,
        .fh_size = size_of_file,
        .fh_truncate = truncate_file,
    };
    *handle = &file->interface;
    return 0;
}

static int exists(WT_FILE_SYSTEM *system, WT_SESSION *session, const char *name, bool *found)
{
    *found = access(name, F_OK) == 0;
    return code_of(*found || errno == ENOENT);
}

static int size_of_name(WT_FILE_SYSTEM *system, WT_SESSION *session, const char *name,
                        wt_off_t *size)
{
    struct stat status = {0};
    int code = code_of(stat(name, &status) == 0);
    *size = status.st_size;
    return code;
}

static int remove_name(WT_FILE_SYSTEM *system, WT_SESSION *session, const char *name,
                       uint32_t flags)
{
    int code = code_of(unlink(name) == 0);
    sync_names(system, flags & WT_FS_DURABLE);
    return code;
}

static int rename_file(WT_FILE_SYSTEM *system, WT_SESSION *session, const char *from,
                       const char *to, uint32_t flags)
{
    while (rename(from, to) != 0)
        volume_recover(files_of(system)->volume, "rename", from);
    sync_names(system, flags & WT_FS_DURABLE);
    return 0;
}

static int list_names(WT_FILE_SYSTEM *system, WT_SESSION *session, const char *path,
                      const char *prefix, char ***names, uint32_t *count)
{
    DIR *directory = opendir(path);
    if (!directory)
        return errno;
    *names = NULL;
    *count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] != '.' &&
            (!prefix || strncmp(entry->d_name, prefix, strlen(prefix)) == 0)) {
            *names = must_realloc(*names, (*count + 1) * sizeof **names);
            (*names)[(*count)++] = must_strdup(entry->d_name);
        }
    closedir(directory);
    return 0;
}

static int free_names(WT_FILE_SYSTEM *system, WT_SESSION *session, char **names, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        free(names[i]);
    free(names);
    return 0;
}

void wt_files_prepare(struct wt_files *files, struct volume *volume)
{
    files->volume = volume;
    files->interface = (WT_FILE_SYSTEM){
        .fs_open_file = open_file,
        .fs_exist = exists,
        .fs_size = size_of_name,
        .fs_remove = remove_name,
        .fs_rename = rename_file,
        .fs_directory_list = list_names,
        .fs_directory_list_free = free_names,
    };
    files->awaits_install = true;
    prepared = files;
}

__attribute__((used)) int wt_files_install(WT_CONNECTION *connection, WT_CONFIG_ARG *config)
{
    prepared->awaits_install = false;
    return connection->set_file_system(connection, &prepared->interface, NULL);
}

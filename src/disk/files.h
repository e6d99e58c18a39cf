/* What the store's files on a real disk have in common. */
#ifndef DISK_FILES_H
#define DISK_FILES_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

#define JOURNAL_DIRECTORY "journal"
#define TABLE_DIRECTORY "table"
#define SEGMENT_DIRECTORY "table/segments"

struct storage_error {
    char text[1280];
    bool lasting;  /* starting again cannot help */
    bool no_space; /* trying again may, once there is some */
};

struct path {
    char text[PATH_MAX];
};

/* The directory's path is short enough for every name that the store uses. */
struct path path_join(const char *directory, const char *name);
/* Of a file that is named by a number, in one of the directories above. */
struct path numbered_path(const char *data_dir, const char *directory, uint64_t number);
/* The numbers of all such files, in order and followed by UINT64_MAX. NULL, with errno, on failure.
 */
uint64_t *numbered_files(const char *directory);

/* Whether a call failed with this errno for want of space, inodes or quota. */
bool errno_is_no_space(int cause);

/* These return false, so that a caller can return that. */
bool storage_failed(struct storage_error *error, bool lasting, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* "cannot `verb` `path`", and errno. */
bool storage_cannot(struct storage_error *error, const char *verb, const char *path);
/* For corrupt or missing data alone. Names the file, and the way out. */
bool storage_damaged(struct storage_error *error, const char *data_dir, const char *path,
                     const char *detail);

bool file_exists(const char *directory, const char *name);

/* These set errno when they fail. */
bool file_read_all(int file, struct buffer *out);
bool directory_sync(const char *path);
/* Durably, unless it exists. */
bool directory_make(const char *path);
/* What the files directly in it take. */
uint64_t directory_bytes(const char *path);

#endif

/*
 * A node's data directory: its lock, its format version and its small records. Files are made
 * owner-only. A call that fails leaves one line for the operator in `error`, without a newline.
 */
#ifndef DISK_DATA_DIR_H
#define DISK_DATA_DIR_H

#include <stdbool.h>

#include "disk/files.h"

#define DATA_DIR_FORMAT 2
/* Holds the version, and is flock()ed while the directory is in use. */
#define DATA_DIR_FORMAT_FILE "FORMAT"

/*
 * The ring's saved record, and that of the node whose data was set aside here. The journal is made
 * before the first and the table after it, so none of the three can go missing unnoticed.
 */
#define RING_RECORD "ring"
#define PREDECESSOR_RECORD "predecessor"

struct data_dir;

/*
 * Creates the directory if it is absent, and locks it. NULL if it is in use, of an unknown format
 * or has lost its journal; it is then untouched. The lock is inherited over fork().
 */
struct data_dir *data_dir_open(const char *path, struct storage_error *error);
/* Whether data_dir_open and reading the ring's record would fail. Locks and changes nothing. */
bool data_dir_check(const char *path, struct storage_error *error);
/* Before anything is written that format 1 lacks. All of that format is valid in the present one.
 */
bool data_dir_upgrade(const struct data_dir *dir, struct storage_error *error);
void data_dir_close(struct data_dir *dir);
/* Absolute. */
const char *data_dir_path(const struct data_dir *dir);
/* The directory stays locked while a duplicate of this descriptor is open. */
int data_dir_lock(const struct data_dir *dir);

/* Appends a record to `out`: nothing if it was never saved. False if unreadable or damaged. */
bool data_dir_read(const struct data_dir *dir, const char *name, struct buffer *out,
                   struct storage_error *error);
/* The same for a directory that need not be open, once data_dir_check has passed its path. */
bool data_dir_peek(const char *directory, const char *name, struct buffer *out,
                   struct storage_error *error);
/* Replaces a record, atomically and durably. It blocks; any thread may call it, one per name. */
bool data_dir_save(const struct data_dir *dir, const char *name, const void *bytes, size_t size,
                   struct storage_error *error);

#endif

/* The disk of a real node: journal files and WiredTiger, worked by storage threads. */
#ifndef DISK_REAL_DISK_H
#define DISK_REAL_DISK_H

#include "disk/data_dir.h"
#include "disk/volume.h"

/* How many threads should write the table of a node with so many workers. */
unsigned real_disk_writers(const struct store_config *config, unsigned threads);
/*
 * `config` is the one that store_open is then given. Starts threads, which inherit the caller's
 * signal mask. The directory outlives the disk. NULL on failure.
 */
struct disk *real_disk_open(const struct data_dir *dir, const struct store_config *config,
                            unsigned writers, const struct disk_host *host,
                            struct storage_error *error);
/*
 * Whether opening would be refused, as far as that shows without a lock or a change. The directory
 * may be absent or in use. Of `config`, only the disk limit is read.
 */
bool real_disk_check(const char *path, const struct store_config *config,
                     struct storage_error *error);
/* After store_close. Waits for the jobs that are running. Accepts NULL. */
void real_disk_close(struct disk *interface);

#endif

/* The disk of a real node: journal files and WiredTiger, worked by storage threads. */
#ifndef STORE_REAL_DISK_H
#define STORE_REAL_DISK_H

#include "store/data_dir.h"
#include "store/store.h"

/* All three are called on any thread, perhaps inside a turn, and must not take the node's lock. */
struct disk_host {
    void *context;
    /* A job has finished: give the node a turn. Not called again until that turn has begun. */
    void (*wake)(void *context);
    /* One line for the log, such as that space is running out or has come back. */
    void (*notice)(void *context, const char *line);
    /* The disk has failed or is corrupt. Log the error and _exit(); this must not return. */
    void (*fatal)(void *context, const struct storage_error *error);
};

/*
 * `config` is the one that store_open is then given. Starts threads, which inherit the caller's
 * signal mask. The directory outlives the disk. NULL on failure.
 */
struct disk *real_disk_open(const struct data_dir *dir, const struct store_config *config,
                            const struct disk_host *host, struct storage_error *error);
/*
 * Whether opening would be refused, as far as that shows without a lock or a change. The directory
 * may be absent or in use. Of `config`, only the disk limit is read.
 */
bool real_disk_check(const char *path, const struct store_config *config,
                     struct storage_error *error);
/* After store_close. Waits for the jobs that are running. Accepts NULL. */
void real_disk_close(struct disk *interface);

#endif

/*
 * The filesystem under a data directory, as the storage threads share it: how they report, and the
 * space kept back so that a disk that something else has filled still takes deletes.
 */
#ifndef DISK_VOLUME_H
#define DISK_VOLUME_H

#include <pthread.h>

#include "disk/files.h"
#include "store/disk.h"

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

/* All calls are safe on any thread. */
struct volume {
    const char *data_dir;
    struct disk_host host;
    uint64_t capacity_bytes, reserve_bytes;
    uint64_t reserve_file_bytes;  /* of a file that is given up when nothing else is free */
    atomic_bool woken;            /* `wake` has been called since the last poll */
    _Atomic uint64_t table_calls; /* as in disk_status */
    atomic_bool closing;
    atomic_bool stalled; /* the operator has been told that writes wait for space */
    atomic_bool refused; /* a call has failed for want of space, and none has been found since */
    pthread_mutex_t reserve_file_lock;
    bool has_reserve_file;
};

bool volume_open(struct volume *volume, const char *data_dir, const struct store_config *config,
                 const struct disk_host *host, struct storage_error *error);

pthread_t volume_start_thread(struct volume *volume, const char *name, void *(*run)(void *),
                              void *context);
/* Counts one of `table_calls`, unless the thread has called volume_become_reader. */
void volume_count_call(struct volume *volume);
/* From now on, volume_read on this thread calls `before_waiting` whenever it needs the device. */
void volume_become_reader(void (*before_waiting)(void *context), void *context);
void volume_wake(struct volume *volume);
_Noreturn void volume_fail(struct volume *volume, const struct storage_error *error);
/* As storage_cannot. */
_Noreturn void volume_cannot(struct volume *volume, const char *verb, const char *path);

/* As storage_damaged. */
_Noreturn void volume_damaged(struct volume *volume, const char *path, const char *detail);
/* After a call that set errno: returns, for another try, only if that was for want of space. */
void volume_recover(struct volume *volume, const char *verb, const char *path);

/* Returns how many of the first bytes the page cache had, on a filesystem that can tell. */
size_t volume_read_cached(int file, void *bytes, size_t size, uint64_t offset);
/* These three count the call. This one returns how many bytes there were, or -1 with errno. */
ssize_t volume_read(struct volume *volume, int file, void *bytes, size_t size, uint64_t offset);
/* Waits for space if need be. */
void volume_write(struct volume *volume, int file, const char *path, const void *bytes, size_t size,
                  uint64_t offset);
/*
 * The same for a huge value, in pieces that are synced one by one: a sync of the journal then finds
 * no more than a piece ahead of it on the device.
 */
void volume_write_paced(struct volume *volume, int file, const char *path, const uint8_t *bytes,
                        size_t size, uint64_t offset);
/* A sync that failed may have dropped its pages, so it is never tried again. */
void volume_sync(struct volume *volume, int file, const char *path);
/* Of a directory in the data directory. */
void volume_sync_names(struct volume *volume, const char *directory);

uint64_t volume_free_bytes(struct volume *volume);
/* Gives up the reserve file, or else waits a moment. False if the disk is closing. */
bool volume_await_space(struct volume *volume);
/* Sets all but `reusable_bytes`, `position` and `log`, which it reads, and drops or restores the
 * reserve file to suit. */
void volume_measure(struct volume *volume, struct disk_space *space);

#endif

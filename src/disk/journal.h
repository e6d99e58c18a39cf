/*
 * The journal's files and the two threads that write and sync them. Either thread does either job:
 * one that has written goes straight on to sync, and the other writes meanwhile.
 */
#ifndef DISK_JOURNAL_H
#define DISK_JOURNAL_H

#include "disk/journal_file.h"
#include "disk/volume.h"

struct journal;

/* Replays, as journal_replay, and starts the threads. A file takes about `file_bytes`. */
struct journal *journal_open(struct volume *volume, uint64_t file_bytes, uint64_t checkpoint,
                             const struct disk_recovery *recovery, struct journal_heir heir);
/* Writes and syncs all first. Accepts NULL. */
void journal_close(struct journal *journal);

/* As the disk's `append` and `poll`; they do not block. */
void journal_append(struct journal *journal, struct journal_batch *batch, bool sync);
void journal_poll(struct journal *journal, struct disk_status *status, struct histogram *syncs);
/* Does a JOB_STAGE, on the caller's thread. */
void journal_stage(struct journal *journal, struct disk_job *job);
uint64_t journal_written(const struct journal *journal);
/* Files are named by the position at which they start. */
uint64_t journal_first_file(struct journal *journal);
/* For a position that was appended after the checkpoint. Returns once that has been written. */
uint64_t journal_file_at(struct journal *journal, uint64_t position);

/* Returns once all that has been appended is synced. */
void journal_sync(struct journal *journal);
enum journal_trim {
    TRIM_FOR_REUSE,
    TRIM_OLD, /* removes them */
    TRIM_ALL, /* and first leaves the file in use, so that it can be among them */
};

/* Frees the files that lie before a checkpoint, unless the heir takes them. One thread only. */
void journal_trim(struct journal *journal, uint64_t checkpoint, enum journal_trim trim);

#endif

/*
 * The journal file of a staged batch, while only its value is in it. One thread writes it, and
 * another takes it. The store keeps them apart: see struct stage_job.
 */
#ifndef DISK_STAGED_FILE_H
#define DISK_STAGED_FILE_H

#include "base/checksum.h"
#include "disk/volume.h"

struct staged_file {
    struct volume *volume;
    int descriptor;       /* -1 if there is no file */
    uint64_t bytes;       /* written, with the room for the frame's header */
    struct checksum *sum; /* of the batch so far */
};

/* Removes what an earlier run left. */
void staged_file_open(struct staged_file *file, struct volume *volume);
void staged_file_close(struct staged_file *file);
/* Does a JOB_STAGE. */
void staged_file_write(struct staged_file *file, struct disk_job *job);
/* Renames it, and returns its descriptor, which is the caller's. The other fields stay. */
int staged_file_take(struct staged_file *file, const char *path);

#endif

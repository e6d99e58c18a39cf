/*
 * The journal's format. Each file is named for the position of its first byte and holds frames:
 *
 *   checksum:8 position:8 size:8 batch
 *
 * A file's frames end where the next file begins, or at the first that is not sound. Files are
 * reused without being wiped; what was in them has lower positions, and so is never sound.
 *
 * The file `synced` holds a position known to be durable. It is not synced itself, so it may lag,
 * but frames that end short of it are damaged, and not merely torn by a crash.
 */
#ifndef DISK_JOURNAL_FILE_H
#define DISK_JOURNAL_FILE_H

#include "disk/files.h"
#include "store/disk.h"

#define SYNC_RECORD_FILE "synced"

struct path journal_file_path(const char *data_dir, uint64_t start);

/* Of a batch of that `size`, whose bytes have that XXH3. */
void frame_header(uint8_t header[FRAME_HEADER_BYTES], uint64_t batch_hash, uint64_t size,
                  uint64_t position);

bool sync_record_write(int file, uint64_t synced);

/* Makes an empty journal, unless there is one. It must come before the table. */
bool journal_prepare(const char *data_dir, struct storage_error *error);

/* Is offered each file that the journal is done with, which has at most `bytes` of frames. */
struct journal_heir {
    void *context;
    /* True if it has moved the file away. */
    bool (*take)(void *context, uint64_t start, uint64_t bytes);
};

struct journal_extent {
    struct journal_heir heir; /* in */
    struct buffer starts;     /* a uint64_t for each file, in order */
    uint64_t end;
};

/*
 * Replays all from `checkpoint` on and syncs it, then gives up the files that hold none of it. If
 * the journal is damaged, no content is changed.
 */
bool journal_replay(const char *data_dir, uint64_t checkpoint, const struct disk_recovery *recovery,
                    struct journal_extent *extent, struct storage_error *error);

#endif

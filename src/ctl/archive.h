/*
 * A backup: a directory with one file for each partition, and a manifest that is written last.
 *
 * `partition-NNNNN.lz4` is a series of standard LZ4 frames, each with a content checksum. The first
 * holds the label (little-endian), and each of the others a run of whole encoded rows:
 *
 *   "RCBACKUP" version:4 ring_id:8 started_us:8 partitions:4 partition:4
 *
 * `manifest.json` repeats the label, and gives each file's size, row count and XXH64. So each field
 * of the manifest is checked against the files, and a file of another backup is noticed. A backup
 * of one prefix has that in `prefix_hex`, which is checked against the rows.
 */
#ifndef CTL_ARCHIVE_H
#define CTL_ARCHIVE_H

#include "model/row.h"

#define ARCHIVE_VERSION 1
#define ARCHIVE_RUN_MAX_BYTES (2 * VALUE_MAX_BYTES)

/* Of size 0 it stands for every key. */
struct archive_prefix {
    uint8_t bytes[KEY_MAX_BYTES];
    uint8_t size;
};

static inline bool archive_prefix_covers(const struct archive_prefix *prefix, const struct row *row)
{
    return row->key_size >= prefix->size && memcmp(row->key, prefix->bytes, prefix->size) == 0;
}

struct archive_label {
    uint64_t ring_id;
    uint64_t started_us;
    uint32_t partitions; /* 1 to PARTITIONS_MAX */
    struct archive_prefix prefix;
};

struct archive_totals {
    uint64_t rows;
    uint64_t bytes; /* of the files */
};

struct archive;

/* Touches nothing yet. The path outlives the archive. */
struct archive *archive_new(const char *path);
void archive_free(struct archive *archive);
/* After a call returned false: one line for the operator. Only archive_free may follow. */
const char *archive_error(const struct archive *archive);

const struct archive_label *archive_label(const struct archive *archive);
struct archive_totals archive_totals(const struct archive *archive);

/* ---- Writing ---- */

/* The directory must be empty or absent. What is made is owner-only. */
bool archive_create(struct archive *archive, const struct archive_label *label);
/* Adds those of a run of encoded rows, perhaps none, that have the prefix. `last` closes the
 * partition's file. */
bool archive_append(struct archive *archive, uint32_t partition, struct reader rows, bool last);
/* Once every partition has had its last run: makes all durable, then adds the manifest. */
bool archive_commit(struct archive *archive);

/* ---- Reading ---- */

/* Reads the manifest. */
bool archive_open(struct archive *archive);
/*
 * Visits a partition's rows. Some damage shows only at the end of the file, so read everything once
 * before acting on any of it. Memory is that of one run.
 */
bool archive_read(struct archive *archive, uint32_t partition,
                  void (*visit)(void *context, const struct row *row), void *context);

#endif

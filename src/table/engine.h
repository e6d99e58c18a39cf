/* What the table is kept in: an ordered store of small records, and the files of a log. */
#ifndef TABLE_ENGINE_H
#define TABLE_ENGINE_H

#include "store/disk.h"

enum table_file {
    TABLE_ROWS, /* the blocks of each partition's base */
    TABLE_HINTS,
    TABLE_VALUES, /* large values that were written in format 1, in chunks */
    TABLE_PARTITIONS,
    TABLE_RUNS,
    TABLE_FILES,
};

/* One thread's way to both. Keys are ordered as by memcmp. */
struct table_engine {
    /* Replaces `key` and `value` with the first record at or after `key`. False if none is. */
    bool (*seek)(struct table_engine *engine, enum table_file file, struct buffer *key,
                 struct buffer *value);
    void (*put)(struct table_engine *engine, enum table_file file, const struct buffer *key,
                const struct buffer *value);
    void (*remove)(struct table_engine *engine, enum table_file file, const struct buffer *key);
    /* A record makes no sense. It does not return. */
    void (*damaged)(struct table_engine *engine, enum table_file file);
};

/* The same for the log. A segment is a journal file, named by its start, or one that `write` made.
 */
struct log_files {
    /* False if the segment is missing or too short. */
    bool (*read)(struct log_files *files, uint64_t segment, uint64_t offset, void *bytes,
                 size_t size);
    /* Appends. Offset 0 makes the segment. */
    void (*write)(struct log_files *files, uint64_t segment, uint64_t offset, const void *bytes,
                  size_t size);
    /* The file that has a position after the checkpoint. Returns once that has been written. */
    uint64_t (*journal_file)(struct log_files *files, uint64_t position);
    /* Unless NULL: before a JOB_LOAD reads a large value. It may wait until RAM can take that. */
    void (*reserve)(struct log_files *files, size_t bytes);
    /* Takes or gives back the writers' lock on the ledger. No other call is made under it. */
    void (*lock)(struct log_files *files, bool take);
    /* It does not return. */
    void (*damaged)(struct log_files *files, uint64_t segment);
};

#endif

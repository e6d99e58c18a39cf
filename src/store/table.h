/*
 * The disk table's format and its jobs, on any ordered store of records (doc/formats.md).
 *
 * A record holds a block of neighbouring rows rather than one row, since WiredTiger's cost is
 * mostly by the record. A block's key is its partition and the last position that it covers, so the
 * block of any position is the first record at or after it.
 */
#ifndef STORE_TABLE_H
#define STORE_TABLE_H

#include "store/disk.h"

enum table_file {
    TABLE_ROWS,
    TABLE_HINTS,
    TABLE_VALUES, /* those too large for a block, in chunks */
    TABLE_PARTITIONS,
    TABLE_FILES,
};

/* No record's value is larger, unless very many keys share one position. */
#define TABLE_RECORD_MAX_BYTES 32768

/* One thread's way to the records. Keys are ordered as by memcmp. */
struct engine {
    /* Replaces `key` and `value` with the first record at or after `key`. False if none is. */
    bool (*seek)(struct engine *engine, enum table_file file, struct buffer *key,
                 struct buffer *value);
    void (*put)(struct engine *engine, enum table_file file, const struct buffer *key,
                const struct buffer *value);
    void (*remove)(struct engine *engine, enum table_file file, const struct buffer *key);
    /* A record makes no sense. It does not return. */
    void (*damaged)(struct engine *engine, enum table_file file);
};

/* One for each thread. Set the first two and zero the rest. */
struct table {
    struct engine *engine;
    uint32_t partitions;
    struct buffer key, packed, block, merged, chunk;
    unsigned plain_left; /* records to store without trying to compress them */
};

void table_free(struct table *table);

/* What the table says of itself. */
struct table_header {
    uint64_t position; /* of the journal: the table has all changes before it */
    uint64_t hash_seed;
    uint32_t partitions;
    bool memory_only;
};

/* False for a new table. */
bool table_read_header(struct table *table, struct table_header *header);
void table_write_header(struct table *table, const struct table_header *header);

/* Hands every partition's record to `restore`. */
void table_restore(struct table *table, const struct disk_recovery *recovery);
/* Does a load, a scan or a drain. A JOB_LOAD needs the engine to show one moment's records. */
void table_run(struct table *table, struct job *job);

#endif

/* The ordered store of records under the table, and one thread's way to it. */
#ifndef TABLE_ENGINE_H
#define TABLE_ENGINE_H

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

/* One for each thread. Set the first two and zero the rest. */
struct table {
    struct table_engine *engine;
    uint32_t partitions;
    struct buffer key, packed, block, merged, chunk;
    unsigned plain_left; /* records to store without trying to compress them */
};

#endif

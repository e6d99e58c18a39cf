/* The records of the disk table, for table.c. Each call may overwrite `key` and `packed`. */
#ifndef TABLE_RECORD_H
#define TABLE_RECORD_H

#include "table/engine.h"

/* Larger values are kept apart, so that blocks stay small and scans need not read them. */
#define TABLE_INLINE_MAX_BYTES 2048

enum table_file table_file_of(const struct table *table, uint32_t partition);

/*
 * Puts the block that covers `position` in `table->block`, and the last position that it covers in
 * `last`. False if there is no such block: then that is empty and covers all the rest.
 */
bool block_read(struct table *table, uint32_t partition, uint32_t position, uint32_t *last);
/* No bytes remove it. */
void block_write(struct table *table, uint32_t partition, uint32_t last, struct reader rows);
/* Decodes a block's next row, whose `value` is NULL if it is kept apart. False at the end. */
bool block_next(struct table *table, uint32_t partition, struct reader *rows,
                struct scanned_row *next);
void block_append(struct buffer *rows, const struct scanned_row *added);

/* The value of a row that keeps it apart; NULL if it is not all there. */
struct blob *value_read(struct table *table, uint32_t partition, const struct scanned_row *of);
void value_write(struct table *table, uint32_t partition, const struct scanned_row *of);
/* Removes what a new value of `kept_bytes` will not overwrite. */
void value_remove(struct table *table, uint32_t partition, const struct scanned_row *of,
                  uint32_t kept_bytes);

/* False if there is none. */
bool partition_read(struct table *table, uint32_t partition, struct partition_record *record);
void partition_write(struct table *table, uint32_t partition,
                     const struct partition_record *record);
/* Removes its blocks and values. */
void partition_remove_rows(struct table *table, uint32_t partition);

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

#endif

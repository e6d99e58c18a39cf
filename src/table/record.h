/* Keys, and the records of TABLE_PARTITIONS. Each call may overwrite `key` and `record`. */
#ifndef TABLE_RECORD_H
#define TABLE_RECORD_H

#include "table/state.h"

/* Keys are built in `table->key`, big-endian so that they sort by number. */
void key_start(struct table *table, uint64_t number, size_t size);
void key_append(struct table *table, uint64_t number, size_t size);
/* The number in the key's last `size` bytes. */
uint64_t key_suffix(const struct table *table, size_t size);
/* Finds the first record at or after the key. False unless it shares `prefix_size` bytes of that.
 */
bool key_seek(struct table *table, enum table_file file, size_t prefix_size, struct buffer *value);

/* What the table says of itself. */
struct table_header {
    uint64_t position; /* of the journal: the table has all changes before it */
    uint64_t hash_seed;
    uint32_t partitions;
    bool memory_only;
};

void table_header_encode(struct buffer *out, const struct table_header *header);
void table_header_decode(struct reader *in, struct table_header *header);
/* False for a new table. */
bool table_read_header(struct table *table, struct table_header *header);
void table_write_header(struct table *table, const struct table_header *header);

/* False if there is none. */
bool partition_read(struct table *table, uint32_t partition, struct partition_record *record);
void partition_write(struct table *table, uint32_t partition,
                     const struct partition_record *record);

/* Where no range has runs, this gives one without: from `position` up to the next that has. */
void range_read(struct table *table, uint32_t partition, uint32_t position,
                struct table_range *range);
/* A range without runs has no record. */
void range_write(struct table *table, const struct table_range *range);

void ledger_read(struct table *table);
/* What has changed since the last time. */
void ledger_write(struct table *table);

#endif

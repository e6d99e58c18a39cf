/*
 * Blocks: neighbouring rows, about 4 KB of the base or up to 16 KB of a run. A block's key ends
 * with the last position that it covers, so the block of any position is the first record at or
 * after it. A run's blocks have Bloom filters in their records. Calls may overwrite `key` and
 * `record`.
 */
#ifndef TABLE_BLOCK_H
#define TABLE_BLOCK_H

#include "table/state.h"

#define BLOCK_BYTES 4096

void block_free(struct table_block *block);

/* Finds the record that covers `position`, by the block's `partition` and `run`. */
void block_seek(struct table *table, struct table_block *block, uint32_t position);
bool block_may_hold(const struct table_block *block, uint64_t hash);
/* Valid until the block is used again. */
struct reader block_rows(struct table *table, struct table_block *block);
/* False at the end. */
bool block_next(struct table *table, const struct table_block *block, struct reader *rows,
                struct block_row *next);
/* Ignores `encoded`. */
void block_row_encode(struct buffer *out, const struct block_row *row);

/*
 * Stores rows as blocks of about equal size, in order, the last of which ends at the block's
 * `last` and replaces it. No rows remove it.
 */
void block_write(struct table *table, const struct table_block *block, enum log_stream stream,
                 struct reader rows);
/* Moves it if it lies in a victim. */
void block_clean(struct table *table, const struct table_block *block);

#endif

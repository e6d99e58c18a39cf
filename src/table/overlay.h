/*
 * The rows of a range as its layers show them together: of each key, the row of the newest layer
 * that has one. An overlay uses the table's cursors, so there is one at a time. It serves either
 * for finding or for going through, and a row that it gives is valid until its next call.
 */
#ifndef TABLE_OVERLAY_H
#define TABLE_OVERLAY_H

#include "table/state.h"

struct table_overlay {
    struct table *table;
    uint32_t last;
    unsigned count;                /* of cursors, newest first */
    struct table_cursor *previous; /* that gave the last row */
    uint64_t hidden_bytes;         /* of the rows that newer ones have hidden so far */
};

/* All the runs and the base. */
struct table_overlay overlay_of(struct table *table, const struct table_range *range);
/* Encoded rows within the range, laid over its runs from number `first_run` on. */
struct table_overlay overlay_of_changes(struct table *table, const struct table_range *range,
                                        struct reader changes, unsigned first_run);

/* Keys must come in order. NULL if the key has no row. */
const struct block_row *overlay_find(struct table_overlay *overlay, uint64_t hash,
                                     const struct row *key);

void overlay_start(struct table_overlay *overlay, uint32_t from);
/* In order, deletions included. NULL at the end of the range. */
const struct block_row *overlay_next(struct table_overlay *overlay);

static inline int block_row_order(const struct block_row *left, const struct block_row *right)
{
    return row_order(left->scanned.hash, &left->scanned.row, right->scanned.hash,
                     &right->scanned.row);
}

static inline uint32_t block_row_position(const struct block_row *row)
{
    return hash_position(row->scanned.hash);
}

#endif

/* Rows that own their bytes, and so can outlast the RAM table's changes and cross threads. */
#ifndef STORE_ROW_LIST_H
#define STORE_ROW_LIST_H

#include "ram/order.h"
#include "store/store.h"

/* What a row is taken to cost beyond its key and value, wherever work or space is estimated. */
#define ROW_OVERHEAD_BYTES 28

enum row_trait {
    TRAIT_GONE = 1 << 0,   /* the key has no row */
    TRAIT_BLIND = 1 << 1,  /* the row that this one replaces on disk is still in the summary */
    TRAIT_IN_RAM = 1 << 2, /* found in the RAM table */
    TRAIT_NEW = 1 << 3,    /* the table has no row of the key */
    /* Blind, over a row that is counted by prefix. A drain sets `replaced_bytes` if that is an
     * item. */
    TRAIT_HIDES_COUNTED = 1 << 4,
};

/* All zeroes is an empty list. */
struct row_list {
    struct scanned_row *rows;
    size_t count, capacity;
    uint64_t bytes; /* the row_charge of all */
    struct row_page *pages;
};

static inline uint64_t row_charge(const struct row *row, bool with_value)
{
    return ROW_OVERHEAD_BYTES + row->key_size + (with_value ? row->value_size : 0);
}

/* Copies the key, and copies or retains the value if asked. Earlier entries may move. */
struct scanned_row *row_list_add(struct row_list *list, uint64_t hash, const struct row *row,
                                 bool with_value);
/* Leaves the list empty and usable. */
void row_list_free(struct row_list *list);

#endif

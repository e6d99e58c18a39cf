/* Values that are too large for a block. Calls may overwrite `key`, `record` and `packed`. */
#ifndef TABLE_VALUE_H
#define TABLE_VALUE_H

#include "table/state.h"

/* NULL if the job has raced. */
struct blob *value_read(struct table *table, uint32_t partition, const struct block_row *row);
/*
 * Sets the row's form and pointer. With `journal_stays`, a value that the journal has and that
 * does not compress is not written again.
 */
void value_write(struct table *table, struct block_row *row, const struct drain_job *drain);
/* For a row of any form that is replaced or removed. */
void value_release(struct table *table, uint32_t partition, const struct block_row *row);

/* By how much the row is smaller in its block for its value's being in the log. */
static inline uint64_t value_logged_bytes(const struct block_row *row)
{
    return row->form == FORM_LOGGED ? row->scanned.row.value_size - LOG_POINTER_BYTES : 0;
}

#endif

/*
 * The disk table's format and its jobs, on any ordered store of records (doc/formats.md).
 *
 * A record holds a block of neighbouring rows rather than one row, since WiredTiger's cost is
 * mostly by the record. A block's key is its partition and the last position that it covers, so the
 * block of any position is the first record at or after it.
 */
#ifndef TABLE_TABLE_H
#define TABLE_TABLE_H

#include "table/record.h"

void table_free(struct table *table);

/* Hands every partition's record to `restore`. */
void table_restore(struct table *table, const struct disk_recovery *recovery);
/* Does a load, a scan or a drain. A JOB_LOAD needs the engine to show one moment's records. */
void table_run(struct table *table, struct disk_job *job);

#endif

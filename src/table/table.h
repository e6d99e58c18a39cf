/*
 * The disk table and its jobs (doc/formats.md). Rows lie in sorted blocks: those of a partition's
 * base, and over them those of its runs. The engine's records order the blocks and point to them;
 * the blocks themselves, and large values, lie in the log.
 *
 * Each thread has a `struct table` of its own, and jobs may run together unless jobs_conflict. A
 * JOB_LOAD may run beside any, if its engine shows one moment's records.
 */
#ifndef TABLE_TABLE_H
#define TABLE_TABLE_H

#include "table/record.h"

void table_free(struct table *table);

/* Hands every partition's record to `restore`, and reads the log's ledger. */
void table_restore(struct table *table, const struct disk_recovery *recovery);
/* Does any job but a checkpoint or a compaction. */
void table_run(struct table *table, struct disk_job *job);
/* For a JOB_LOAD whose row is `known`. False if the value is not there. It needs no engine. */
bool table_load_known(struct table *table, struct disk_job *job);
/*
 * While no writer has a job. Then sync the journal and the log's files, checkpoint the engine, and
 * call ledger_checkpointed. The engine must not checkpoint at any other moment.
 */
void table_prepare_checkpoint(struct table *table);

#endif

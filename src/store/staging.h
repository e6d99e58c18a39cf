/* Has the disk write a value before its row is put, as store_stage says. Owns `staging`. */
#ifndef STORE_STAGING_H
#define STORE_STAGING_H

#include "store/state.h"

/* Submits the job that is due, if any. */
void staging_run(struct store *store);
void staging_finish(struct store *store, struct disk_job *job);
/* As record_put, which it is unless the disk has staged the row's value. */
uint64_t staging_record_put(struct store *store, uint32_t partition, const struct row *row);

#endif

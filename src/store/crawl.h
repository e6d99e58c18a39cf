/* Passes over whole partitions, in steps. Owns each partition's `crawl`. */
#ifndef STORE_CRAWL_H
#define STORE_CRAWL_H

#include "store/state.h"

bool crawl_can_step(const struct store *store);
/* Goes through about so many bytes of rows, and returns how many. */
uint64_t crawl_run(struct store *store, uint64_t bytes);
void crawl_finish_hashes(struct store *store, const struct disk_job *job);

#endif

/* Which partitions need a crawl, and the filters that a crawl rebuilds. Owns `crawls`. */
#ifndef STORE_CRAWL_QUEUE_H
#define STORE_CRAWL_QUEUE_H

#include "store/state.h"

/* Call when a partition may have come to need a crawl; it also sets `summary.sweeping`. */
void crawl_review(struct store *store, struct store_partition *partition);
/* Notes that a row stays on disk alone. */
void crawl_note_demotion(struct store *store, struct store_partition *partition, uint64_t hash);
/* Forgets the filters and the pass under way, for a partition that has no rows now. */
void crawl_reset(struct store *store, struct store_partition *partition);
bool crawl_is_wanted(const struct store_partition *partition);
/* Makes `filter` an empty one that suits the partition's rows. */
void crawl_start_filter(struct store *store, struct store_partition *partition,
                        struct filter *filter);

#endif

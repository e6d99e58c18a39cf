#include "store/crawl_queue.h"

#include "store/prefixes.h"

#define FILTER_BITS_MAX 16
#define FILTER_BITS_MIN 4
#define FILTER_SHARE 3 /* filters take at most one part in so many of RAM */

bool crawl_is_wanted(const struct store_partition *partition)
{
    return partition->summary.sweeping || partition->warming || partition->crawl.begun ||
           partition->crawl.purges || prefixes_uncounted(partition) ||
           partition->filter.count > partition->filter.capacity;
}

void crawl_review(struct store *store, struct store_partition *partition)
{
    struct store_crawl *crawl = &partition->crawl;
    partition->summary.sweeping = partition->oldest.rows < partition->floors.rows ||
                                  partition->oldest.tombstones < partition->floors.tombstones;
    if (crawl->queued || crawl->reading || !crawl_is_wanted(partition))
        return;
    crawl->queued = true;
    if (crawl->begun)
        TAILQ_INSERT_HEAD(&store->crawls, partition, crawl.link);
    else
        TAILQ_INSERT_TAIL(&store->crawls, partition, crawl.link);
}

/* Partitions are much alike in size, so each may take its share. */
void crawl_start_filter(struct store *store, struct store_partition *partition,
                        struct filter *filter)
{
    uint64_t rows = summary_rows(&partition->summary);
    double share = (double)summary_charge(&partition->summary) / (double)(store->charge + 1);
    uint64_t share_bits = (uint64_t)(share * 8 * (double)store->limits.ram_bytes / FILTER_SHARE);
    uint64_t bits = MAX(MIN(share_bits / (rows + 1), FILTER_BITS_MAX), FILTER_BITS_MIN);
    filter_init(filter, rows, (unsigned)bits, &store->filter_bytes);
}

void crawl_note_demotion(struct store *store, struct store_partition *partition, uint64_t hash)
{
    if (partition->resident) {
        partition->resident = false;
        crawl_start_filter(store, partition, &partition->filter);
    }
    filter_add(&partition->filter, hash);
    if (partition->crawl.begun) {
        filter_add(&partition->crawl.filter, hash);
        partition->crawl.all_in_ram = false;
    } else if (partition->filter.count > partition->filter.capacity) {
        crawl_review(store, partition);
    }
}

void crawl_reset(struct store *store, struct store_partition *partition)
{
    filter_free(&partition->filter, &store->filter_bytes);
    filter_free(&partition->crawl.filter, &store->filter_bytes);
    partition->crawl.begun = partition->crawl.purges = partition->warming = false;
    partition->expires_s = partition->recent_expires_s = UINT32_MAX;
    partition->oldest = partition->recent = NO_STAMPS;
    partition->first_value.stamp = partition->first_value.born = UINT64_MAX;
    partition->resident = true;
}

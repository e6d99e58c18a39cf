#include "store/crawl_queue.h"

#include "store/prefixes.h"

#define FILTER_BITS_MIN 4 /* for each key */
#define FILTER_KEYS_MIN 16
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

/*
 * Each new filter costs a crawl. So a partition that has outgrown RAM or its filter gets room to
 * about double, and partitions differ in that, or all would be crawled at once.
 */
static uint64_t filter_capacity(const struct store *store, const struct store_partition *partition)
{
    double stagger = (double)partition_number(store, partition) / (store->config.partitions + 1);
    bool grows = !partition->summary.sweeping && !partition->warming;
    uint64_t rows = summary_rows(&partition->summary) + FILTER_KEYS_MIN;
    return (uint64_t)((double)rows * (grows ? 1.5 + stagger : 4.0 / 3));
}

/* Partitions are much alike in size, so each may take its share. */
static uint64_t filter_bits_for(const struct store *store, const struct store_partition *partition)
{
    double share = (double)summary_charge(&partition->summary) / (double)(store->charge + 1);
    uint64_t share_bits = (uint64_t)(share * 8 * (double)store->limits.ram_bytes / FILTER_SHARE);
    return MAX(MIN(share_bits, filter_capacity(store, partition) * FILTER_BITS_PER_KEY),
               summary_rows(&partition->summary) * FILTER_BITS_MIN);
}

void crawl_start_filter(struct store *store, struct store_partition *partition,
                        struct filter *filter)
{
    uint64_t bits = filter_bits_for(store, partition);
    uint64_t rows = summary_rows(&partition->summary) + FILTER_KEYS_MIN;
    filter_init(filter, bits, MAX(bits / FILTER_BITS_PER_KEY, rows + rows / 8),
                &store->filter_bytes);
}

/* One that has its whole share already is built again only to be rid of keys that have gone. */
static void review_filter(struct store *store, struct store_partition *partition)
{
    struct filter *filter = &partition->filter;
    double load = (double)filter->count / (double)filter_bits(filter);
    double fresh_load =
        (double)summary_rows(&partition->summary) / (double)(filter_bits_for(store, partition) + 1);
    if (fresh_load > load * 0.8)
        filter->capacity += filter->capacity / 16 + 1;
    else
        crawl_review(store, partition);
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
        review_filter(store, partition);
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

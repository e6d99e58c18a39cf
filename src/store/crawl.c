/*
 * A crawl is one pass, in steps, over all rows of a partition. It does whatever is owed there:
 * frees the rows under the floors, builds a filter of the right size, and after a start brings rows
 * into RAM while there is room. If all of them turn out to be in RAM, the partition is resident.
 *
 * A partition that merely grows is owed only a filter, and for that the table's hashes are enough:
 * a row that the table lacks is in RAM, and enters the new filter when it leaves.
 */
#include "store/crawl.h"
#include "store/ages.h"
#include "store/crawl_queue.h"
#include "store/prefixes.h"
#include "store/rows.h"
#include "store/scan.h"

#define STEP_BYTES (256u << 10)
#define FLIGHT_MAX_BYTES (8 * STEP_BYTES)
/* To list the hashes of so many bytes of rows takes about as long as to scan one. */
#define HASHES_SPEED 4

struct hashes_request {
    struct disk_job job;
    struct scan_job arguments;
};

static void begin(struct store *store, struct store_partition *partition)
{
    struct store_crawl *crawl = &partition->crawl;
    crawl->begun = crawl->all_in_ram = true;
    crawl->counts = prefixes_uncounted(partition);
    crawl->filter_only = !partition->resident && !partition->summary.sweeping &&
                         !partition->warming && !crawl->purges && !crawl->counts;
    crawl->from = crawl->below = 0;
    if (!partition->resident)
        crawl_start_filter(store, partition, &crawl->filter);
    if (crawl->filter_only)
        return;
    partition->recent = NO_STAMPS;
    partition->first_value.stamp = UINT64_MAX;
    partition->recent_expires_s = UINT32_MAX;
}

static void use_new_filter(struct store *store, struct store_partition *partition)
{
    filter_free(&partition->filter, &store->filter_bytes);
    partition->filter = partition->crawl.filter;
    partition->crawl.filter = (struct filter){0};
}

static void end(struct store *store, struct store_partition *partition)
{
    struct store_crawl *crawl = &partition->crawl;
    /* The rows put since the start may all be older than some on disk, as a repair's can be. */
    if (partition->warming && (partition->below == UINT64_MAX || partition->below < crawl->below))
        ages_restart(store, partition_number(store, partition), crawl->below);
    crawl->begun = crawl->purges = partition->warming = false;
    partition->expires_s = partition->recent_expires_s;
    partition->record_dirty |= partition->summary.sweeping;
    partition->oldest = partition->recent;
    if (partition->first_value.stamp == UINT64_MAX)
        partition->first_value.born = UINT64_MAX;
    partition->resident = crawl->all_in_ram;
    /* A pass that began while the partition was resident has built no filter. */
    if (crawl->filter.blocks)
        use_new_filter(store, partition);
    if (partition->resident)
        filter_free(&partition->filter, &store->filter_bytes);
}

static bool can_warm(const struct store *store, const struct store_partition *partition)
{
    return partition->warming && ram_bytes(store) < store->limits.ram_bytes / 8 * 7;
}

static void look_at(struct store *store, struct store_partition *partition,
                    const struct scanned_row *scanned)
{
    struct store_key key = key_of_row(partition_number(store, partition), scanned);
    if (row_below(&scanned->row, partition->floors) ||
        (partition->crawl.purges && evicts_by_itself(store) && row_dead(store, &scanned->row))) {
        rows_forget(store, &key, &scanned->row);
        store->counters.swept_rows++;
        return;
    }
    note_recent(store, partition, &scanned->row);
    partition->crawl.below = MAX(partition->crawl.below, scanned->row.stamp + 1);
    if (partition->crawl.counts)
        prefixes_count(store, partition, &scanned->row, ADDED);
    filter_add(&partition->crawl.filter, scanned->hash);
    if (scanned->traits & TRAIT_IN_RAM)
        return;
    if (scanned->row.value && can_warm(store, partition))
        rows_adopt(store, &key, &scanned->row);
    else
        partition->crawl.all_in_ram = false;
}

static void step_done(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct store_partition *partition = context;
    struct store_crawl *crawl = &partition->crawl;
    struct store *store = crawl->store;
    crawl->reading = false;
    store->crawl_flight_bytes -= crawl->step_bytes;
    /* Unless the partition was cleared meanwhile. */
    if (crawl->begun) {
        for (size_t i = 0; i < count; i++)
            look_at(store, partition, &rows[i]);
        crawl->from = next;
        if (crawl->counts)
            prefixes_count_until(store, partition, next);
        if (next == POSITIONS)
            end(store, partition);
    }
    crawl_review(store, partition);
}

void crawl_finish_hashes(struct store *store, const struct disk_job *job)
{
    struct store_partition *partition = &store->partitions[job->partition];
    struct store_crawl *crawl = &partition->crawl;
    crawl->reading = false;
    store->crawl_flight_bytes -= crawl->step_bytes;
    for (size_t i = 0; i < BUFFER_COUNT(&job->hashes, uint64_t); i++)
        filter_add(&crawl->filter, BUFFER_ITEMS(&job->hashes, uint64_t)[i]);
    crawl->from = job->scan->next;
    /* Unless the partition was cleared meanwhile. */
    if (crawl->begun && crawl->from == POSITIONS) {
        crawl->begun = false;
        use_new_filter(store, partition);
    }
    crawl_review(store, partition);
}

static void ask_for_hashes(struct store *store, const struct store_scan *scan)
{
    struct hashes_request *request = must_malloc(sizeof *request);
    *request = (struct hashes_request){
        {.kind = JOB_HASHES, .partition = scan->partition, .scan = &request->arguments},
        {.from = scan->from, .until = scan->until, .max_bytes = HASHES_SPEED * scan->max_bytes},
    };
    STAILQ_INSERT_TAIL(&store->outbox, &request->job, link);
}

/* Returns roughly the bytes that it goes through. */
static uint64_t step(struct store *store, struct store_partition *partition, uint64_t bytes)
{
    struct store_crawl *crawl = &partition->crawl;
    TAILQ_REMOVE(&store->crawls, partition, crawl.link);
    crawl->queued = false;
    if (!crawl_is_wanted(partition))
        return 0;
    if (!crawl->begun)
        begin(store, partition);
    /* What it frees passes through the write buffer. */
    uint32_t max_bytes = (uint32_t)MIN(bytes, store->limits.dirty_bytes / 8);
    struct store_scan scan = {
        .partition = partition_number(store, partition),
        .from = crawl->from,
        .until = POSITIONS,
        .max_bytes = max_bytes,
        .values = can_warm(store, partition),
        .done = step_done,
        .context = partition,
        .value_max_bytes = HUGE_VALUE_BYTES,
    };
    crawl->store = store;
    crawl->reading = true;
    uint64_t charge = summary_charge(&partition->summary);
    if (!scan.values)
        charge =
            MIN(charge, summary_rows(&partition->summary) * (ROW_OVERHEAD_BYTES + KEY_MAX_BYTES));
    crawl->step_bytes = MIN(charge + 1024, bytes);
    store->crawl_flight_bytes += crawl->step_bytes;
    if (crawl->filter_only)
        ask_for_hashes(store, &scan);
    else if (partition->resident)
        scan_everything_now(store, &scan);
    else
        scan_everything(store, &scan);
    return crawl->step_bytes;
}

bool crawl_can_step(const struct store *store)
{
    return !TAILQ_EMPTY(&store->crawls) && !store->stopping &&
           store->crawl_flight_bytes < MIN(FLIGHT_MAX_BYTES, store->limits.dirty_bytes / 4) &&
           store->dirty_bytes < store->limits.dirty_bytes + store->limits.dirty_bytes / 4;
}

uint64_t crawl_run(struct store *store, uint64_t bytes)
{
    uint64_t done = 0;
    while (done < bytes && crawl_can_step(store))
        done += step(store, TAILQ_FIRST(&store->crawls), MIN(bytes, STEP_BYTES));
    return done;
}

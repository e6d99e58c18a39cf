/*
 * Scans: the table's rows with RAM's laid over them. The table is read in turn with the drains, so
 * whatever has changed there since is still in RAM when the result is merged.
 */
#include "store/scan.h"

struct scan_request {
    struct disk_job job;
    struct scan_job arguments;
    struct store_scan scan;
    bool everything; /* rows under the floors too */
    bool read;       /* the job went to the disk */
};

struct scan_merge {
    struct scan_job scan;
    struct store_stamps floors;
    struct index_walk walk;
    const struct scanned_row *stored, *stored_end;
    struct row_list out;
};

static struct scan_job arguments_of(const struct store_scan *scan)
{
    return (struct scan_job){.from = scan->from,
                             .until = scan->until,
                             .max_bytes = scan->max_bytes,
                             .values = scan->values,
                             .next = scan->until,
                             .value_max_bytes = scan->value_max_bytes};
}

static void submit(struct store *store, const struct store_scan *scan, bool everything)
{
    struct scan_request *request = must_malloc(sizeof *request);
    *request = (struct scan_request){
        .job = {.kind = JOB_SCAN, .partition = scan->partition, .scan = &request->arguments},
        .arguments = arguments_of(scan),
        .scan = *scan,
        .everything = everything,
        .read = !store->partitions[scan->partition].resident,
    };
    struct disk_job_queue *queue = request->read ? &store->outbox : &store->finished;
    STAILQ_INSERT_TAIL(queue, &request->job, link);
}

void store_scan(struct store *store, const struct store_scan *scan)
{
    submit(store, scan, false);
}

void scan_everything(struct store *store, const struct store_scan *scan)
{
    submit(store, scan, true);
}

/* Takes the next key's row from whichever side has it. False at the end. */
static bool merge_next(struct scan_merge *merge, struct scanned_row *next)
{
    const struct index_entry *entry = index_walk_peek(&merge->walk);
    int order = merge->stored < merge->stored_end ? 1 : -1;
    if (!entry && order < 0)
        return false;
    if (entry) {
        uint32_t use = item_use(entry->item);
        item_read(entry->item, &next->row);
        next->hash = entry->hash;
        next->traits = TRAIT_IN_RAM | (use & ITEM_GONE ? TRAIT_GONE : 0);
        if (order > 0)
            order = row_order(next->hash, &next->row, merge->stored->hash, &merge->stored->row);
    }
    if (order > 0)
        *next = *merge->stored;
    else
        index_walk_advance(&merge->walk);
    if (order >= 0)
        merge->stored++;
    return true;
}

/* Returns the position that it got to. Rows that are left out count as work too. */
static uint64_t merge_rows(struct scan_merge *merge)
{
    struct scanned_row next;
    uint64_t bytes = 0;
    uint32_t position = 0;
    while (merge_next(merge, &next)) {
        if (bytes && bytes >= merge->scan.max_bytes && hash_position(next.hash) != position)
            return hash_position(next.hash);
        position = hash_position(next.hash);
        bytes += row_charge(&next.row, merge->scan.values);
        if (next.traits & TRAIT_GONE || row_below(&next.row, merge->floors))
            continue;
        bool with_value = scan_takes_value(&merge->scan, &next.row);
        row_list_add(&merge->out, next.hash, &next.row, with_value)->traits = next.traits;
    }
    return merge->walk.until;
}

/* `stored` is the table's side up to `until`, and NULL for a resident partition. */
static void deliver(struct store *store, const struct store_scan *scan, bool everything,
                    const struct row_list *stored, uint64_t until)
{
    const struct store_partition *partition = &store->partitions[scan->partition];
    struct scan_merge merge = {
        .scan = arguments_of(scan),
        .floors = everything ? (struct store_stamps){0} : partition->floors,
        .walk = {&partition->index, &store->space, scan->from, .until = until},
    };
    if (stored && stored->count) {
        merge.stored = stored->rows;
        merge.stored_end = stored->rows + stored->count;
    }
    uint64_t next = merge_rows(&merge);
    index_walk_free(&merge.walk);
    scan->done(scan->context, merge.out.rows, merge.out.count, next);
    row_list_free(&merge.out);
}

void scan_everything_now(struct store *store, const struct store_scan *scan)
{
    deliver(store, scan, true, NULL, scan->until);
}

void scan_finish(struct store *store, struct disk_job *job)
{
    const struct scan_request *request = CONTAINER_OF(job, struct scan_request, job);
    if (store->partitions[job->partition].resident)
        deliver(store, &request->scan, request->everything, NULL, request->scan.until);
    else if (request->read)
        deliver(store, &request->scan, request->everything, &job->rows, job->scan->next);
    else
        submit(store, &request->scan, request->everything);
}

/*
 * A survey is one pass, in steps, over all rows of a partition. It does whatever is owed there:
 * frees the rows under the floors, builds a filter of the right size, and after a start brings rows
 * into RAM while there is room. If all of them turn out to be in RAM, the partition is resident.
 */
#include "store/internal.h"

#define STEP_BYTES (256u << 10)
#define FLIGHT_MAX_BYTES (8 * STEP_BYTES)
#define FILTER_BITS_MAX 16
#define FILTER_BITS_MIN 4
#define FILTER_SHARE 3 /* filters take at most one part in so many of RAM */

static bool wants_survey(const struct partition *partition)
{
    return partition->summary.sweeping || partition->cold || partition->survey.begun ||
           partition->survey.purges || partition->filter.count > partition->filter.capacity;
}

void survey_review(struct store *store, struct partition *partition)
{
    struct survey *survey = &partition->survey;
    partition->summary.sweeping = partition->oldest.rows < partition->floors.rows ||
                                  partition->oldest.tombstones < partition->floors.tombstones;
    if (survey->queued || survey->reading || !wants_survey(partition))
        return;
    survey->queued = true;
    if (survey->begun)
        TAILQ_INSERT_HEAD(&store->surveys, partition, survey.link);
    else
        TAILQ_INSERT_TAIL(&store->surveys, partition, survey.link);
}

/* Partitions are much alike in size, so each may take its share. */
static void start_filter(struct store *store, struct partition *partition, struct filter *filter)
{
    uint64_t rows = summary_rows(&partition->summary);
    double share = (double)summary_weight(&partition->summary) / (double)(store->weight + 1);
    uint64_t share_bits = (uint64_t)(share * 8 * (double)store->limits.ram_bytes / FILTER_SHARE);
    uint64_t bits = MAX(MIN(share_bits / (rows + 1), FILTER_BITS_MAX), FILTER_BITS_MIN);
    filter_init(filter, rows, (unsigned)bits, &store->filter_bytes);
}

void survey_note_demotion(struct store *store, struct partition *partition, uint64_t hash)
{
    if (partition->resident) {
        partition->resident = false;
        start_filter(store, partition, &partition->filter);
    }
    filter_add(&partition->filter, hash);
    if (partition->survey.begun) {
        filter_add(&partition->survey.filter, hash);
        partition->survey.all_in_ram = false;
    } else if (partition->filter.count > partition->filter.capacity) {
        survey_review(store, partition);
    }
}

void survey_reset(struct store *store, struct partition *partition)
{
    filter_free(&partition->filter, &store->filter_bytes);
    filter_free(&partition->survey.filter, &store->filter_bytes);
    partition->survey.begun = partition->survey.purges = partition->cold = false;
    partition->expires_s = partition->recent_expires_s = UINT32_MAX;
    partition->oldest = partition->recent = NO_STAMPS;
    partition->resident = true;
}

static void begin(struct store *store, struct partition *partition)
{
    struct survey *survey = &partition->survey;
    survey->begun = survey->all_in_ram = true;
    survey->from = 0;
    partition->recent = NO_STAMPS;
    partition->recent_expires_s = UINT32_MAX;
    if (!partition->resident)
        start_filter(store, partition, &survey->filter);
}

static void end(struct store *store, struct partition *partition)
{
    struct survey *survey = &partition->survey;
    survey->begun = survey->purges = partition->cold = false;
    partition->expires_s = partition->recent_expires_s;
    partition->record_dirty |= partition->summary.sweeping;
    partition->oldest = partition->recent;
    partition->resident = survey->all_in_ram;
    /* A pass that began while the partition was resident has built no filter. */
    if (survey->filter.blocks) {
        filter_free(&partition->filter, &store->filter_bytes);
        partition->filter = survey->filter;
        survey->filter = (struct filter){0};
    }
    if (partition->resident)
        filter_free(&partition->filter, &store->filter_bytes);
}

static bool can_warm(const struct store *store, const struct partition *partition)
{
    return partition->cold && ram_bytes(store) < store->limits.ram_bytes / 8 * 7;
}

static void look_at(struct store *store, struct partition *partition,
                    const struct scanned_row *scanned)
{
    struct store_key key = key_of_row(partition_number(store, partition), scanned);
    if (row_below(&scanned->row, partition->floors) ||
        (partition->survey.purges && evicts_by_itself(store) && row_dead(store, &scanned->row))) {
        rows_forget(store, &key, &scanned->row);
        store->counters.swept_rows++;
        return;
    }
    note_recent(partition, &scanned->row);
    filter_add(&partition->survey.filter, scanned->hash);
    if (scanned->traits & TRAIT_IN_RAM)
        return;
    if (scanned->row.value && can_warm(store, partition))
        rows_adopt(store, &key, &scanned->row);
    else
        partition->survey.all_in_ram = false;
}

static void step_done(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct partition *partition = context;
    struct survey *survey = &partition->survey;
    struct store *store = survey->store;
    survey->reading = false;
    store->survey_flight_bytes -= survey->step_bytes;
    /* Unless the partition was cleared meanwhile. */
    if (survey->begun) {
        for (size_t i = 0; i < count; i++)
            look_at(store, partition, &rows[i]);
        survey->from = next;
        if (next == POSITIONS)
            end(store, partition);
    }
    survey_review(store, partition);
}

/* Returns roughly the bytes that it goes through. */
static uint64_t step(struct store *store, struct partition *partition, uint64_t bytes)
{
    struct survey *survey = &partition->survey;
    TAILQ_REMOVE(&store->surveys, partition, survey.link);
    survey->queued = false;
    if (!wants_survey(partition))
        return 0;
    if (!survey->begun)
        begin(store, partition);
    /* What it frees passes through the write buffer. */
    uint32_t max_bytes = (uint32_t)MIN(bytes, store->limits.dirty_bytes / 8);
    struct store_scan scan = {
        .partition = partition_number(store, partition),
        .from = survey->from,
        .until = POSITIONS,
        .max_bytes = max_bytes,
        .values = can_warm(store, partition),
        .done = step_done,
        .context = partition,
    };
    survey->store = store;
    survey->reading = true;
    uint64_t weight = summary_weight(&partition->summary);
    if (!scan.values)
        weight =
            MIN(weight, summary_rows(&partition->summary) * (ROW_OVERHEAD_BYTES + KEY_MAX_BYTES));
    survey->step_bytes = MIN(weight + 1024, bytes);
    store->survey_flight_bytes += survey->step_bytes;
    if (partition->resident)
        scan_everything_now(store, &scan);
    else
        scan_everything(store, &scan);
    return survey->step_bytes;
}

bool survey_can_step(const struct store *store)
{
    return !TAILQ_EMPTY(&store->surveys) && !store->settling &&
           store->survey_flight_bytes < MIN(FLIGHT_MAX_BYTES, store->limits.dirty_bytes / 4) &&
           store->dirty_bytes < store->limits.dirty_bytes + store->limits.dirty_bytes / 4;
}

uint64_t survey_run(struct store *store, uint64_t bytes)
{
    uint64_t done = 0;
    while (done < bytes && survey_can_step(store))
        done += step(store, TAILQ_FIRST(&store->surveys), MIN(bytes, STEP_BYTES));
    return done;
}

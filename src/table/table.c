#include "table/table.h"

#include <sys/param.h>

#include "base/check.h"
#include "store/summary.h"
#include "table/block.h"
#include "table/clean.h"
#include "table/merge.h"
#include "table/overlay.h"
#include "table/value.h"

void table_free(struct table *table)
{
    data_log_free(&table->log);
    buffer_free(&table->key);
    buffer_free(&table->record);
    buffer_free(&table->packed);
    buffer_free(&table->hashes);
    buffer_free(&table->changes);
    buffer_free(&table->merged);
    block_free(&table->base);
    for (size_t i = 0; i < COUNT_OF(table->cursors); i++)
        block_free(&table->cursors[i].block);
}

void table_restore(struct table *table, const struct disk_recovery *recovery)
{
    struct partition_record record;
    for (uint32_t partition = 0; partition <= table->partitions; partition++)
        if (partition_read(table, partition, &record))
            recovery->restore(recovery->context, partition, &record);
    ledger_read(table);
}

void table_prepare_checkpoint(struct table *table)
{
    ledger_write(table);
}

/* ---- Reading ---- */

static void take_row(struct table *table, struct disk_job *job, const struct block_row *found,
                     bool with_value)
{
    struct row row = found->scanned.row;
    if (with_value && found->form != FORM_INLINE) {
        if (!(row.blob = value_read(table, job->partition, found)))
            return;
        row.value = row.blob->bytes;
    }
    row_list_add(&job->rows, found->scanned.hash, &row, with_value);
    blob_release(row.blob);
}

static void report_pointer(struct disk_job *job, size_t index, const struct block_row *row)
{
    struct logged_value logged = {index, row->pointer};
    if (row->form == FORM_LOGGED)
        buffer_put(&job->logged, &logged, sizeof logged);
}

bool table_load_known(struct table *table, struct disk_job *job)
{
    const struct load_job *wanted = job->load;
    struct block_row row = {.scanned = {wanted->known.row, .hash = wanted->hash},
                            .form = FORM_LOGGED,
                            .pointer = wanted->known.pointer};
    row.scanned.row.key = wanted->key;
    table->racing = true;
    take_row(table, job, &row, true);
    table->racing = table->raced = false;
    return job->rows.count;
}

static void load(struct table *table, struct disk_job *job)
{
    struct load_job *wanted = job->load;
    struct table_range range;
    wanted->too_large =
        wanted->known.pointer.size && wanted->known.row.value_size > wanted->max_bytes;
    if (wanted->too_large) {
        struct row row = wanted->known.row;
        row.key = wanted->key;
        row_list_add(&job->rows, wanted->hash, &row, false);
        return;
    }
    if (wanted->known.pointer.size && table_load_known(table, job))
        return;
    table->racing = job->kind == JOB_LOAD;
    range_read(table, job->partition, hash_position(wanted->hash), &range);
    struct table_overlay overlay = overlay_of(table, &range);
    struct row key = {.key = wanted->key, .key_size = wanted->key_size};
    const struct block_row *found = overlay_find(&overlay, wanted->hash, &key);
    wanted->too_large = found && found->scanned.row.value_size > wanted->max_bytes;
    if (found && !table->raced)
        take_row(table, job, found, !wanted->too_large);
    if (found && !table->raced)
        report_pointer(job, 0, found);
    wanted->raced = table->raced;
    table->racing = table->raced = false;
}

/* False once the scan is over. */
static bool scan_range(struct table *table, struct disk_job *job, const struct table_range *range,
                       uint32_t from)
{
    struct scan_job *scan = job->scan;
    const struct row_list *taken = &job->rows;
    struct table_overlay overlay = overlay_of(table, range);
    overlay_start(&overlay, from);
    for (const struct block_row *row; (row = overlay_next(&overlay));) {
        uint32_t position = block_row_position(row);
        if (position >= scan->until)
            return false;
        if (taken->count && taken->bytes >= scan->max_bytes &&
            position != hash_position(taken->rows[taken->count - 1].hash)) {
            scan->next = position;
            return false;
        }
        if (row->form != FORM_DELETION)
            take_row(table, job, row, scan_takes_value(scan, &row->scanned.row));
    }
    return true;
}

static void scan(struct table *table, struct disk_job *job)
{
    struct table_range range;
    job->scan->next = job->scan->until;
    for (uint64_t from = job->scan->from; from < job->scan->until;
         from = range.last + UINT64_C(1)) {
        range_read(table, job->partition, (uint32_t)from, &range);
        if (!scan_range(table, job, &range, (uint32_t)from))
            break;
    }
}

static void list_hashes(struct table *table, struct disk_job *job)
{
    struct scan_job *scan = job->scan;
    struct table_range range;
    uint64_t bytes = 0;
    uint32_t position = 0;
    for (scan->next = scan->from; scan->next < POSITIONS; scan->next = range.last + UINT64_C(1)) {
        range_read(table, job->partition, (uint32_t)scan->next, &range);
        struct table_overlay overlay = overlay_of(table, &range);
        overlay_start(&overlay, (uint32_t)scan->next);
        for (const struct block_row *row; (row = overlay_next(&overlay));) {
            if (bytes > scan->max_bytes && block_row_position(row) != position) {
                scan->next = block_row_position(row);
                return;
            }
            position = block_row_position(row);
            bytes += row->encoded.left;
            if (row->form != FORM_DELETION)
                buffer_put(&job->hashes, &row->scanned.hash, sizeof row->scanned.hash);
        }
    }
}

/* ---- Writing ---- */

static void count_row(struct partition_record *record, const struct block_row *row, uint64_t sign)
{
    summary_count(&record->summary, row->scanned.hash, &row->scanned.row, sign);
    record->logged_bytes += sign * value_logged_bytes(row);
}

/* Gives the new row its form. The old row's value is either passed on to it or released. */
static void place_value(struct table *table, const struct disk_job *job, struct block_row *row,
                        const struct block_row *old)
{
    if (row->scanned.copy == COPY_IN_TABLE) {
        if (!old || old->scanned.row.value_size != row->scanned.row.value_size) {
            table->engine->damaged(table->engine, TABLE_ROWS);
            return;
        }
        row->form = old->form;
        row->pointer = old->pointer;
        return;
    }
    if (old)
        value_release(table, job->partition, old);
    if (row->scanned.traits & TRAIT_GONE)
        row->form = FORM_DELETION;
    else
        value_write(table, row, job->drain);
}

/* Accounts for one change and adds it to `table->changes`. */
static void add_change(struct table *table, struct disk_job *job, struct table_overlay *overlay,
                       struct scanned_row *change, struct merge_changes *changes)
{
    struct drain_job *drain = job->drain;
    const struct block_row *old =
        change->traits & TRAIT_NEW ? NULL : overlay_find(overlay, change->hash, &change->row);
    if (!old && change->traits & TRAIT_GONE)
        return;
    struct block_row row = {.scanned = *change};
    place_value(table, job, &row, old);
    report_pointer(job, (size_t)(change - job->rows.rows), &row);
    if (old)
        count_row(&drain->record, old, REMOVED);
    if (old && change->traits & TRAIT_BLIND)
        summary_count(&drain->replaced, old->scanned.hash, &old->scanned.row, ADDED);
    if (old && change->traits & TRAIT_HIDES_COUNTED && !(old->scanned.row.marks & ROW_TOMBSTONE))
        change->replaced_bytes = (uint32_t)row_item_bytes(&old->scanned.row);
    if (row.form != FORM_DELETION)
        count_row(&drain->record, &row, ADDED);
    block_row_encode(&table->changes, &row);
    merge_count_change(changes, &row, old);
}

/* Applies the job's rows from `next` on that fall in one range. Returns the first that does not. */
static size_t drain_range(struct table *table, struct disk_job *job, size_t next)
{
    struct scanned_row *rows = job->rows.rows;
    struct table_range range;
    merge_range_at(table, job->partition, &job->drain->record, hash_position(rows[next].hash),
                   &range);
    struct table_overlay overlay = overlay_of(table, &range);
    struct merge_changes changes = {.evicts = job->drain->evicts, .thrifty = job->drain->thrifty};
    for (; next < job->rows.count && hash_position(rows[next].hash) <= range.last; next++)
        add_change(table, job, &overlay, &rows[next], &changes);
    merge_apply(table, &range, &job->drain->record, &changes);
    return next;
}

static void clear_runs_and_values(struct table *table, struct table_range *range)
{
    struct table_overlay overlay = overlay_of(table, range);
    overlay_start(&overlay, range->first);
    for (const struct block_row *row; (row = overlay_next(&overlay));)
        value_release(table, range->partition, row);
    unsigned run_count = range->run_count;
    range->run_count = 0;
    if (run_count)
        range_write(table, range);
    for (unsigned i = 0; i < run_count; i++)
        merge_remove_blocks(table, range, range->runs[i].serial);
}

/* A load that runs meanwhile may find any old row, but the store knows of the clear. */
static void clear(struct table *table, uint32_t partition)
{
    struct table_range range;
    for (uint64_t from = 0; from < POSITIONS; from = range.last + UINT64_C(1)) {
        range_read(table, partition, (uint32_t)from, &range);
        clear_runs_and_values(table, &range);
    }
    range.first = 0;
    merge_remove_blocks(table, &range, BASE);
}

static void drain(struct table *table, struct disk_job *job)
{
    struct partition_record *record = &job->drain->record, stored;
    partition_read(table, job->partition, &stored);
    if (job->drain->clear) {
        clear(table, job->partition);
        stored = (struct partition_record){.oldest = NO_STAMPS};
    }
    record->summary = stored.summary;
    record->logged_bytes = stored.logged_bytes;
    if (!job->drain->complete) {
        record->oldest.rows = MIN(record->oldest.rows, stored.oldest.rows);
        record->oldest.tombstones = MIN(record->oldest.tombstones, stored.oldest.tombstones);
    }
    table->serial = job->drain->position;
    for (size_t next = 0; next < job->rows.count;)
        next = drain_range(table, job, next);
    partition_write(table, job->partition, record);
}

void table_run(struct table *table, struct disk_job *job)
{
    if (job->kind == JOB_DRAIN)
        drain(table, job);
    else if (job->kind == JOB_CLEAN)
        clean_step(table, job->clean);
    else if (job->kind == JOB_SCAN)
        scan(table, job);
    else if (job->kind == JOB_HASHES)
        list_hashes(table, job);
    else
        load(table, job);
    data_log_flush(&table->log);
}

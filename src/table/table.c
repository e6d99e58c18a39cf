/*
 * Loads run beside a drain and see some prefix of its writes. Any prefix is right for the keys that
 * the drain leaves alone, because a block that splits is written after its new lower parts. The
 * keys that it changes are in RAM, and the store does not trust a load of those.
 */
#include "table/table.h"

#include <sys/param.h>

#include "store/summary.h"
#include "table/record.h"

#define BLOCK_BYTES 4096

void table_free(struct table *table)
{
    buffer_free(&table->key);
    buffer_free(&table->packed);
    buffer_free(&table->block);
    buffer_free(&table->merged);
    buffer_free(&table->chunk);
}

void table_restore(struct table *table, const struct disk_recovery *recovery)
{
    struct partition_record record;
    for (uint32_t partition = 0; partition <= table->partitions; partition++)
        if (partition_read(table, partition, &record))
            recovery->restore(recovery->context, partition, &record);
}

static struct reader rows_of(const struct buffer *block)
{
    return reader_of(block->bytes, block->size);
}

static bool kept_apart(const struct row *row)
{
    return row->value_size > TABLE_INLINE_MAX_BYTES;
}

static void take_row(struct table *table, struct disk_job *job, struct scanned_row *found,
                     bool value)
{
    if (value && kept_apart(&found->row)) {
        found->row.blob = value_read(table, job->partition, found);
        if (!found->row.blob) {
            if (job->kind != JOB_LOAD)
                table->engine->damaged(table->engine, TABLE_VALUES);
            job->load->raced = true;
            return;
        }
        found->row.value = found->row.blob->bytes;
    }
    row_list_add(&job->rows, found->hash, &found->row, value);
    blob_release(found->row.blob);
}

static void load(struct table *table, struct disk_job *job)
{
    const struct load_job *wanted = job->load;
    uint32_t last;
    block_read(table, job->partition, hash_position(wanted->hash), &last);
    struct reader rows = rows_of(&table->block);
    struct scanned_row next;
    while (block_next(table, job->partition, &rows, &next) &&
           hash_position(next.hash) <= hash_position(wanted->hash))
        if (next.hash == wanted->hash && next.row.key_size == wanted->key_size &&
            memcmp(next.row.key, wanted->key, wanted->key_size) == 0)
            take_row(table, job, &next, true);
}

/* False once the scan is over. */
static bool scan_block(struct table *table, struct disk_job *job)
{
    struct scan_job *scan = job->scan;
    const struct row_list *taken = &job->rows;
    struct reader rows = rows_of(&table->block);
    struct scanned_row next;
    while (block_next(table, job->partition, &rows, &next)) {
        uint32_t position = hash_position(next.hash);
        if (position >= scan->until)
            return false;
        if (taken->count && taken->bytes >= scan->max_bytes &&
            position != hash_position(taken->rows[taken->count - 1].hash)) {
            scan->next = position;
            return false;
        }
        if (position >= scan->from)
            take_row(table, job, &next, scan->values);
    }
    return true;
}

static void scan(struct table *table, struct disk_job *job)
{
    job->scan->next = job->scan->until;
    uint32_t last;
    for (uint64_t from = job->scan->from; from < job->scan->until; from = last + UINT64_C(1))
        if (!block_read(table, job->partition, (uint32_t)from, &last) || !scan_block(table, job))
            break;
}

/* Stores `table->merged` as blocks of about equal size, the last of which ends at `last`. */
static void write_blocks(struct table *table, uint32_t partition, uint32_t last)
{
    struct reader rest = rows_of(&table->merged), rows = rest;
    size_t parts = (rest.left + BLOCK_BYTES / 2) / BLOCK_BYTES;
    size_t part_bytes = parts > 1 ? rest.left / parts : 0;
    struct scanned_row next;
    uint32_t position = 0;
    for (struct reader before = rows; parts > 1 && block_next(table, partition, &rows, &next);
         before = rows) {
        size_t size = rest.left - before.left;
        if (size >= part_bytes && hash_position(next.hash) != position) {
            block_write(table, partition, position, reader_of(rest.next, size));
            rest = before;
            parts -= before.left < part_bytes + part_bytes / 2 ? parts : 0;
        }
        position = hash_position(next.hash);
    }
    block_write(table, partition, last, rest);
}

/* `old` is NULL if the table has no row of that key. */
static void apply_change(struct table *table, struct disk_job *job,
                         const struct scanned_row *change, const struct scanned_row *old)
{
    struct drain_job *drain = job->drain;
    bool gone = change->traits & TRAIT_GONE;
    if (old) {
        summary_count(&drain->record.summary, old->hash, &old->row, REMOVED);
        if (change->traits & TRAIT_BLIND)
            summary_count(&drain->replaced, old->hash, &old->row, ADDED);
        if (kept_apart(&old->row))
            value_remove(table, job->partition, old,
                         kept_apart(&change->row) ? change->row.value_size : 0);
    }
    if (gone)
        return;
    summary_count(&drain->record.summary, change->hash, &change->row, ADDED);
    block_append(&table->merged, change);
    if (kept_apart(&change->row))
        value_write(table, job->partition, change);
}

/* Copies the old rows that come before the change, then applies it. */
static void merge_change(struct table *table, struct disk_job *job, struct reader *old_rows,
                         const struct scanned_row *change)
{
    struct reader start = *old_rows, after = start;
    struct scanned_row old;
    int order = 1;
    while (block_next(table, job->partition, &after, &old) &&
           (order = row_order(old.hash, &old.row, change->hash, &change->row)) < 0)
        *old_rows = after;
    buffer_put(&table->merged, start.next, start.left - old_rows->left);
    if (order == 0)
        *old_rows = after;
    apply_change(table, job, change, order == 0 ? &old : NULL);
}

/* Applies the changes from `next` on that fall in one block. Returns the first that does not. */
static size_t merge_block(struct table *table, struct disk_job *job, size_t next)
{
    const struct scanned_row *changes = job->rows.rows;
    uint32_t last;
    bool existed = block_read(table, job->partition, hash_position(changes[next].hash), &last);
    struct reader old_rows = rows_of(&table->block);
    table->merged.size = 0;
    while (next < job->rows.count && hash_position(changes[next].hash) <= last)
        merge_change(table, job, &old_rows, &changes[next++]);
    buffer_put(&table->merged, old_rows.next, old_rows.left);
    if (existed || table->merged.size)
        write_blocks(table, job->partition, last);
    return next;
}

static void drain(struct table *table, struct disk_job *job)
{
    struct partition_record *record = &job->drain->record, stored;
    partition_read(table, job->partition, &stored);
    if (job->drain->clear) {
        partition_remove_rows(table, job->partition);
        stored = (struct partition_record){.oldest = NO_STAMPS};
    }
    record->summary = stored.summary;
    if (!job->drain->complete) {
        record->oldest.rows = MIN(record->oldest.rows, stored.oldest.rows);
        record->oldest.tombstones = MIN(record->oldest.tombstones, stored.oldest.tombstones);
    }
    for (size_t next = 0; next < job->rows.count;)
        next = merge_block(table, job, next);
    partition_write(table, job->partition, record);
}

void table_run(struct table *table, struct disk_job *job)
{
    if (job->kind == JOB_DRAIN)
        drain(table, job);
    else if (job->kind == JOB_SCAN)
        scan(table, job);
    else
        load(table, job);
}

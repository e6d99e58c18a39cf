/*
 * Loads run beside a merge and see some prefix of its writes. Every prefix shows the same rows: a
 * block that splits is written after its new lower parts, a range names a run only once that is
 * whole, and runs go only after what replaces them is in place.
 */
#include "table/merge.h"

#include <sys/param.h>

#include "store/summary.h"
#include "table/block.h"
#include "table/overlay.h"
#include "table/record.h"
#include "table/value.h"

/* The base takes changes at once if that writes at most so many times their bytes. */
#define DIRECT_COST_MAX 4
/* Or if the whole range is as small as this. */
#define DIRECT_RANGE_BYTES (UINT64_C(2) * BLOCK_BYTES)
/* A logged value justifies writing one part in so many of its size as blocks. */
#define LOGGED_SHARE 16
/* Each of these lies between its bounds by `stagger`. */
#define FAN_IN_MIN 7
#define FAN_IN_MAX 10
#define RUNS_SHARE_MIN 0.42
#define RUNS_SHARE_MAX 0.62
#define RANGE_GROWTH_MIN 4 /* times `range_bytes`, at which a range is split */
#define RANGE_GROWTH_MAX 8
/* Garbage may be one part in so many of the rows. */
#define GARBAGE_SHARE 3
#define THRIFTY_GARBAGE_SHARE 12

/* Hashes are even, so a share of the positions has that share of a partition. */
static uint64_t share_of(uint64_t bytes, uint32_t first, uint32_t last)
{
    return (uint64_t)((double)bytes * ((double)(last - first) + 1) / (double)POSITIONS);
}

static uint64_t block_bytes_of(const struct partition_record *record)
{
    return summary_charge(&record->summary) - record->logged_bytes;
}

void merge_count_change(struct merge_changes *changes, const struct block_row *row,
                        const struct block_row *old)
{
    changes->last = block_row_position(row);
    if (!changes->count++)
        changes->first = changes->last;
    changes->logged_bytes += value_logged_bytes(row);
    changes->garbage_bytes += old ? old->encoded.left : 0;
    if (row->form == FORM_DELETION)
        changes->garbage_bytes += sizeof row->scanned.hash + row->scanned.row.key_size;
}

void merge_range_at(struct table *table, uint32_t partition, const struct partition_record *record,
                    uint32_t position, struct table_range *range)
{
    uint32_t mask = UINT32_MAX;
    while (mask && share_of(block_bytes_of(record), 0, mask) > table->range_bytes)
        mask >>= 1;
    range_read(table, partition, position & ~mask, range);
    while (range->last < position)
        range_read(table, partition, range->last + 1, range);
    if (!range->run_count)
        range->last = MIN(range->last, position | mask);
}

/*
 * From 0 to 1. Ranges grow alike, and must not all merge in one drain. Neighbours should, since
 * their blocks share segments.
 */
static double stagger(const struct table *table, const struct table_range *range)
{
    return ((double)range->partition + (double)range->first / (double)POSITIONS) /
           (table->partitions + 1);
}

/* Returns the first of the runs that the new one takes in, and sets its tier. */
static unsigned choose_runs(const struct table *table, const struct table_range *range,
                            uint8_t *tier)
{
    unsigned first = range->run_count;
    unsigned fan_in =
        FAN_IN_MIN + (unsigned)((FAN_IN_MAX + 1 - FAN_IN_MIN) * stagger(table, range));
    *tier = 0;
    /* A run of less than a block would cost every lookup more than it saves. */
    if (first && !range->runs[first - 1].tier &&
        range->runs[first - 1].bytes + table->changes.size <= BLOCK_BYTES / 2)
        return first - 1;
    for (;; ++*tier) {
        unsigned peers = 0;
        while (peers < first && range->runs[first - 1 - peers].tier <= *tier)
            peers++;
        if (peers + 1 < fan_in)
            return first;
        first -= peers;
    }
}

/* `first_run` is that of choose_runs. */
static bool belongs_in_base(const struct table *table, const struct table_range *range,
                            const struct partition_record *record,
                            const struct merge_changes *changes, unsigned first_run)
{
    uint64_t runs_bytes = table->changes.size;
    uint64_t live_bytes = share_of(block_bytes_of(record), range->first, range->last);
    if (!range->run_count) {
        uint64_t spanned = share_of(block_bytes_of(record), changes->first, changes->last);
        return live_bytes <= DIRECT_RANGE_BYTES ||
               MIN(changes->count * BLOCK_BYTES, spanned + BLOCK_BYTES) <=
                   DIRECT_COST_MAX * runs_bytes + changes->logged_bytes / LOGGED_SHARE;
    }
    for (unsigned i = 0; i < range->run_count; i++)
        runs_bytes += range->runs[i].bytes;
    uint64_t charge = share_of(summary_charge(&record->summary), range->first, range->last);
    double share = RUNS_SHARE_MIN + (RUNS_SHARE_MAX - RUNS_SHARE_MIN) * stagger(table, range);
    double growth =
        RANGE_GROWTH_MIN + (RANGE_GROWTH_MAX - RANGE_GROWTH_MIN) * stagger(table, range);
    /* A limit has no room to write a range twice once that has grown. */
    bool is_due =
        !first_run || changes->evicts || (double)live_bytes > growth * (double)table->range_bytes;
    return range->run_count == RUNS_MAX ||
           (is_due && (double)runs_bytes > share * (double)live_bytes) ||
           range->garbage_bytes > live_bytes / GARBAGE_SHARE ||
           (changes->thrifty && range->garbage_bytes > charge / THRIFTY_GARBAGE_SHARE);
}

static void keep(struct table *table, const struct block_row *row)
{
    buffer_put(&table->merged, row->encoded.next, row->encoded.left);
}

/* Applies the changes that fall in the block of `change`. Returns the first that does not. */
static const struct block_row *merge_block(struct table *table, struct table_overlay *overlay,
                                           const struct block_row *change)
{
    struct table_block *block = &table->base;
    block_seek(table, block, block_row_position(change));
    struct reader rows = block_rows(table, block);
    struct block_row old;
    bool has_old = block_next(table, block, &rows, &old);
    table->merged.size = 0;
    for (; change && block_row_position(change) <= block->last; change = overlay_next(overlay)) {
        for (int order; has_old && (order = block_row_order(&old, change)) <= 0;) {
            if (order < 0)
                keep(table, &old);
            has_old = block_next(table, block, &rows, &old);
        }
        if (change->form != FORM_DELETION)
            keep(table, change);
    }
    if (has_old)
        buffer_put(&table->merged, old.encoded.next, old.encoded.left + rows.left);
    block_write(table, block, STREAM_BASE, reader_of(table->merged.bytes, table->merged.size));
    return change;
}

static void merge_into_base(struct table *table, struct table_range *range,
                            struct table_overlay *overlay)
{
    table->base.partition = range->partition;
    table->base.run = BASE;
    for (const struct block_row *change = overlay_next(overlay); change;)
        change = merge_block(table, overlay, change);
    range->run_count = 0;
}

/* Its last block covers the rest of the range, so no seek in the range leaves the run. */
static void merge_into_run(struct table *table, struct table_range *range,
                           struct table_overlay *overlay, unsigned first, uint8_t tier)
{
    table->merged.size = 0;
    for (const struct block_row *row; (row = overlay_next(overlay));)
        keep(table, row);
    uint64_t newest = range->run_count ? range->runs[range->run_count - 1].serial : BASE;
    struct table_block block = {
        .partition = range->partition, .run = MAX(table->serial, newest + 1), .last = range->last};
    block_write(table, &block, tier ? STREAM_MERGED_RUNS : STREAM_NEW_RUNS,
                reader_of(table->merged.bytes, table->merged.size));
    range->garbage_bytes -= (uint32_t)MIN(overlay->hidden_bytes, range->garbage_bytes);
    range->runs[first] = (struct table_run){block.run, (uint32_t)table->merged.size, tier};
    range->run_count = first + 1;
}

void merge_remove_blocks(struct table *table, const struct table_range *range, uint64_t run)
{
    struct table_block *block = &table->base;
    block->partition = range->partition;
    block->run = run;
    for (uint64_t from = range->first; from <= range->last; from = block->last + UINT64_C(1)) {
        block_seek(table, block, (uint32_t)from);
        block_write(table, block, STREAM_BASE, (struct reader){0});
    }
}

void merge_apply(struct table *table, struct table_range *range,
                 const struct partition_record *record, const struct merge_changes *changes)
{
    if (!changes->count)
        return;
    range->garbage_bytes = (uint32_t)MIN(range->garbage_bytes + changes->garbage_bytes, UINT32_MAX);
    struct table_range before = *range;
    uint8_t tier;
    unsigned first = choose_runs(table, range, &tier);
    bool to_base = belongs_in_base(table, range, record, changes, first);
    first = to_base ? 0 : first;
    struct table_overlay overlay = overlay_of_changes(
        table, range, reader_of(table->changes.bytes, table->changes.size), first);
    overlay_start(&overlay, range->first);
    if (to_base)
        merge_into_base(table, range, &overlay);
    else
        merge_into_run(table, range, &overlay, first, tier);
    if (range->run_count || before.run_count)
        range_write(table, range);
    for (unsigned i = first; i < before.run_count; i++)
        merge_remove_blocks(table, range, before.runs[i].serial);
    table->changes.size = 0;
}

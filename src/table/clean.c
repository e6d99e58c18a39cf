#include "table/clean.h"

#include <sys/param.h>

#include "table/block.h"
#include "table/merge.h"
#include "table/overlay.h"
#include "table/record.h"

/* Looking at a record costs about as much as moving so many bytes. */
#define RECORD_COST_BYTES 256

struct clean_work {
    uint64_t began_bytes; /* the log's `appended_bytes` */
    uint64_t read_bytes, most_bytes;
};

static bool is_over(const struct table *table, const struct clean_work *work)
{
    return table->log.ledger->appended_bytes - work->began_bytes + work->read_bytes >
           work->most_bytes;
}

/* Rewrites the rows whose values it moves. Returns the position that it got to. */
static uint64_t move_values(struct table *table, struct clean_work *work, struct table_range *range,
                            const struct partition_record *record)
{
    struct table_overlay overlay = overlay_of(table, range);
    struct merge_changes changes = {0};
    const struct block_row *row;
    overlay_start(&overlay, (uint32_t)table->log.ledger->clean_from);
    while ((row = overlay_next(&overlay))) {
        if (changes.count && is_over(table, work) && block_row_position(row) != changes.last)
            break;
        work->read_bytes += row->encoded.left / 2;
        if (row->form != FORM_LOGGED || !ledger_is_victim(table->log.ledger, row->pointer.segment))
            continue;
        struct block_row moved = *row;
        data_log_move(&table->log, &moved.pointer);
        block_row_encode(&table->changes, &moved);
        merge_count_change(&changes, &moved, row);
    }
    uint64_t next = row ? block_row_position(row) : range->last + UINT64_C(1);
    merge_apply(table, range, record, &changes);
    return next;
}

static void move_blocks(struct table *table, struct clean_work *work,
                        const struct table_range *range, uint64_t run)
{
    struct table_block *block = &table->base;
    block->partition = range->partition;
    block->run = run;
    for (uint64_t from = range->first; from <= range->last; from = block->last + UINT64_C(1)) {
        block_seek(table, block, (uint32_t)from);
        block_clean(table, block);
        work->read_bytes += RECORD_COST_BYTES;
    }
}

static void clean_range(struct table *table, struct clean_work *work, bool values)
{
    struct ledger *ledger = table->log.ledger;
    struct partition_record record;
    struct table_range range;
    work->read_bytes += RECORD_COST_BYTES;
    partition_read(table, ledger->clean_partition, &record);
    merge_range_at(table, ledger->clean_partition, &record, (uint32_t)ledger->clean_from, &range);
    ledger->clean_from = values && record.logged_bytes ? move_values(table, work, &range, &record)
                                                       : range.last + UINT64_C(1);
    if (ledger->clean_from <= range.last)
        return;
    move_blocks(table, work, &range, BASE);
    for (unsigned i = 0; i < range.run_count; i++)
        move_blocks(table, work, &range, range.runs[i].serial);
    if (ledger->clean_from == POSITIONS) {
        ledger->clean_partition++;
        ledger->clean_from = 0;
    }
}

void clean_step(struct table *table, struct clean_job *job)
{
    struct ledger *ledger = table->log.ledger;
    job->moved = ledger->cleaning;
    if (!ledger->cleaning) {
        ledger->cleaning = job->moved = ledger_choose_victims(ledger, job);
        ledger->clean_partition = 0;
        ledger->clean_from = 0;
    }
    struct clean_work work = {.began_bytes = ledger->appended_bytes,
                              .most_bytes = MAX(job->step_bytes, table->range_bytes)};
    bool values = ledger_has_victims(ledger, true), any = ledger_has_victims(ledger, false);
    while (any && ledger->clean_partition <= table->partitions && !is_over(table, &work))
        clean_range(table, &work, values);
    job->unfinished = ledger->cleaning = any && ledger->clean_partition <= table->partitions;
    if (!ledger->cleaning) {
        job->failed = !job->moved || ledger_has_victims(ledger, false);
        ledger_forget_victims(ledger);
    }
}

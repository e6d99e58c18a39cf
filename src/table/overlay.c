#include "table/overlay.h"

#include "table/block.h"

static struct table_cursor *add_cursor(struct table_overlay *overlay, uint32_t partition,
                                       uint64_t run)
{
    struct table_cursor *cursor = &overlay->table->cursors[overlay->count++];
    cursor->block.partition = partition;
    cursor->block.run = run;
    cursor->positioned = cursor->reading = cursor->has_row = false;
    return cursor;
}

static void add_runs(struct table_overlay *overlay, const struct table_range *range,
                     unsigned first_run)
{
    for (unsigned i = range->run_count; i > first_run; i--)
        add_cursor(overlay, range->partition, range->runs[i - 1].serial);
}

static void step(struct table *table, struct table_cursor *cursor)
{
    cursor->has_row = block_next(table, &cursor->block, &cursor->rest, &cursor->row);
}

struct table_overlay overlay_of(struct table *table, const struct table_range *range)
{
    struct table_overlay overlay = {.table = table, .last = range->last};
    add_runs(&overlay, range, 0);
    add_cursor(&overlay, range->partition, BASE);
    return overlay;
}

struct table_overlay overlay_of_changes(struct table *table, const struct table_range *range,
                                        struct reader changes, unsigned first_run)
{
    struct table_overlay overlay = {.table = table, .last = range->last};
    struct table_cursor *cursor = add_cursor(&overlay, range->partition, BASE);
    cursor->positioned = cursor->reading = true;
    cursor->block.last = UINT32_MAX;
    cursor->rest = changes;
    step(table, cursor);
    add_runs(&overlay, range, first_run);
    return overlay;
}

static void seek(struct table *table, struct table_cursor *cursor, uint32_t position)
{
    if (cursor->positioned && position <= cursor->block.last)
        return;
    block_seek(table, &cursor->block, position);
    cursor->positioned = true;
    cursor->reading = false;
}

static void read_block(struct table *table, struct table_cursor *cursor)
{
    if (cursor->reading)
        return;
    cursor->reading = true;
    cursor->rest = block_rows(table, &cursor->block);
    step(table, cursor);
}

const struct block_row *overlay_find(struct table_overlay *overlay, uint64_t hash,
                                     const struct row *key)
{
    struct table *table = overlay->table;
    for (struct table_cursor *cursor = table->cursors; cursor < table->cursors + overlay->count;
         cursor++) {
        seek(table, cursor, hash_position(hash));
        if (!block_may_hold(&cursor->block, hash))
            continue;
        read_block(table, cursor);
        const struct scanned_row *found = &cursor->row.scanned;
        int order = 1;
        while (cursor->has_row && (order = row_order(found->hash, &found->row, hash, key)) < 0)
            step(table, cursor);
        if (order == 0)
            return cursor->row.form == FORM_DELETION ? NULL : &cursor->row;
    }
    return NULL;
}

/* Goes on to the next block with rows, if this one is used up. */
static void refill(const struct table_overlay *overlay, struct table_cursor *cursor)
{
    while (!cursor->has_row && cursor->block.last < overlay->last) {
        seek(overlay->table, cursor, cursor->block.last + 1);
        read_block(overlay->table, cursor);
    }
}

static void advance(const struct table_overlay *overlay, struct table_cursor *cursor)
{
    step(overlay->table, cursor);
    refill(overlay, cursor);
}

void overlay_start(struct table_overlay *overlay, uint32_t from)
{
    for (unsigned i = 0; i < overlay->count; i++) {
        struct table_cursor *cursor = &overlay->table->cursors[i];
        seek(overlay->table, cursor, from);
        read_block(overlay->table, cursor);
        refill(overlay, cursor);
        while (cursor->has_row && block_row_position(&cursor->row) < from)
            advance(overlay, cursor);
    }
}

const struct block_row *overlay_next(struct table_overlay *overlay)
{
    if (overlay->previous)
        advance(overlay, overlay->previous);
    struct table_cursor *first = NULL, *end = overlay->table->cursors + overlay->count;
    for (struct table_cursor *cursor = overlay->table->cursors; cursor < end; cursor++) {
        if (!cursor->has_row)
            continue;
        int order = first ? block_row_order(&cursor->row, &first->row) : -1;
        if (order < 0) {
            first = cursor;
        } else if (order == 0) {
            overlay->hidden_bytes += cursor->row.encoded.left;
            advance(overlay, cursor);
        }
    }
    overlay->previous = first && block_row_position(&first->row) <= overlay->last ? first : NULL;
    return overlay->previous ? &first->row : NULL;
}

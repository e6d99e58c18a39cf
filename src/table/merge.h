/*
 * Where changes go: into a new run, into a merge of runs, or into the base.
 *
 * Changes that are dense go straight into the base. Others become a run, and runs of one tier are
 * merged into one of the next when there are about eight. The base is like the oldest tier: a merge
 * of all runs takes it in if they outweigh it. So a row is written once more for each eightfold
 * growth. All runs go into the base too if much of the range is garbage, or it must be split.
 */
#ifndef TABLE_MERGE_H
#define TABLE_MERGE_H

#include "table/state.h"

/* Of the rows in `table->changes`, which are in order. */
struct merge_changes {
    uint64_t count;
    uint32_t first, last;   /* positions */
    uint64_t garbage_bytes; /* as in a range */
    uint64_t logged_bytes;
    bool evicts, thrifty; /* as in a drain_job */
};

/* For a row that has been added to `table->changes`. `old` is the one that it replaces, or NULL. */
void merge_count_change(struct merge_changes *changes, const struct block_row *row,
                        const struct block_row *old);
/* As range_read, but a range without runs is cut to the size that its runs should have. */
void merge_range_at(struct table *table, uint32_t partition, const struct partition_record *record,
                    uint32_t position, struct table_range *range);
/* Empties `table->changes`. `record` must count them already. */
void merge_apply(struct table *table, struct table_range *range,
                 const struct partition_record *record, const struct merge_changes *changes);
/* Removes the blocks of the base, or of one of a range's runs, from `first` to `last`. */
void merge_remove_blocks(struct table *table, const struct table_range *range, uint64_t run);

#endif

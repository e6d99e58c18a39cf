#include "repair/expire.h"

#define SWEEPS_MAX 4
#define PAUSE_MIN_US (2 * SECOND_US)
/* Pausing this long for each row of the whole table keeps sweeps near 1% of a core. */
#define PAUSE_PER_ROW_US 10

struct sweep {
    struct errand errand;
    struct partition *partition;
    uint32_t epoch;
};

bool expire_row(struct lead *lead, const struct scanned_row *scanned)
{
    if (!row_expired(&scanned->row, lead->node->now_s))
        return false;
    struct store_key key = scanned_key(scanned, lead->partition->index);
    lead->node->counters.expired_items++;
    commit_rewrite(lead, &key, NULL, scanned->row.born, (struct answer){0});
    return true;
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct sweep *sweep = context;
    struct node *node = sweep->errand.node;
    struct partition *partition = sweep->partition;
    struct lead *lead = lead_of(partition, sweep->epoch);
    node->sweeps--;
    errand_free(&sweep->errand);
    if (!lead)
        return;
    for (size_t i = 0; i < count; i++) {
        const struct row *row = &rows[i].row;
        if (!row_alive(row) || !row->expires_s || !state_keeps(&partition->accepted, row))
            continue;
        if (!expire_row(lead, &rows[i]))
            lead->next_expiry_s = MIN(lead->next_expiry_s, row->expires_s);
    }
    lead->sweeping = false;
    lead->sweep_position = next % SCAN_END;
    if (!lead->sweep_position) {
        uint64_t rows_in_all =
            store_summary(node->store, partition->index)->items * node->shape.partitions;
        lead->sweep_at_us = node->now.steady_us + PAUSE_MIN_US + rows_in_all * PAUSE_PER_ROW_US;
    }
    core_review(node, partition);
}

void expire_review(struct lead *lead)
{
    struct node *node = lead->node;
    struct partition *partition = lead->partition;
    bool due = lead->next_expiry_s <= node->now_s && node->now.steady_us >= lead->sweep_at_us &&
               store_summary(node->store, partition->index)->expiring;
    if (lead->sweeping || lead->unsettled || !(due || lead->sweep_position))
        return;
    /* Small partitions are cheap, and many may come due at once. */
    bool small = store_summary(node->store, partition->index)->items < 64;
    if (lead_room(lead) == ROOM_BACKLOGGED ||
        (!small && (node->sweeps >= SWEEPS_MAX ||
                    !admission_reserve(node->admission, TASK_EXPIRY, node->now.steady_us)))) {
        core_review_at(node, partition, node->now.steady_us + 1);
        return;
    }
    if (!lead->sweep_position)
        lead->next_expiry_s = UINT32_MAX;
    struct sweep *sweep = errand_new(node, sizeof *sweep);
    sweep->partition = partition;
    sweep->epoch = lead->epoch;
    lead->sweeping = true;
    node->sweeps++;
    core_scan(node, partition->index, lead->sweep_position, SCAN_END, false, scanned, sweep);
}

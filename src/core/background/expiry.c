#include "core/background/expiry.h"

#include <stdlib.h>

#include "core/primary/proposal.h"
#include "core/primary/replication.h"
#include "core/shared/continuation.h"

#define SWEEPS_MAX 4
#define PAUSE_MIN_US (2 * SECOND_US)
/* Pausing this long for each row of the whole table keeps sweeps near 1% of a core. */
#define PAUSE_PER_ROW_US 10

/* Of one primary. */
struct expiry {
    uint64_t sweep_at_us, position;
    bool scanning;
};

/* Of the whole node. */
struct expiry_sweeps {
    unsigned scanning;
};

struct expiry_scan {
    struct continuation continuation;
    struct partition *partition;
    uint32_t epoch;
};

void expiry_open(struct node *node)
{
    node->sweeps = must_calloc(1, sizeof *node->sweeps);
}

void expiry_close(struct node *node)
{
    free(node->sweeps);
}

void expiry_begin(struct primary *primary)
{
    primary->expiry = must_calloc(1, sizeof *primary->expiry);
}

void expiry_end(struct primary *primary)
{
    free(primary->expiry);
}

bool expiry_check_row(struct primary *primary, const struct scanned_row *scanned)
{
    if (!row_expired(&scanned->row, primary->node->now_s))
        return false;
    struct store_key key = scanned_key(scanned, primary->partition->index);
    primary->node->counters.expired_items++;
    replicate_rewrite(primary, &key, NULL, scanned->row.born, (struct primary_reply){0});
    return true;
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct expiry_scan *scan = context;
    struct node *node = scan->continuation.node;
    struct partition *partition = scan->partition;
    struct primary *primary = primary_of(partition, scan->epoch);
    node->sweeps->scanning--;
    continuation_free(&scan->continuation);
    if (!primary)
        return;
    for (size_t i = 0; i < count; i++) {
        const struct row *row = &rows[i].row;
        if (!row_alive(row) || !row->expires_s || !state_keeps(&partition->replica.accepted, row))
            continue;
        if (!expiry_check_row(primary, &rows[i]))
            primary_note_expiry(primary, row->expires_s);
    }
    primary->expiry->scanning = false;
    primary->expiry->position = next % SCAN_END;
    if (!primary->expiry->position) {
        uint64_t rows_in_all =
            store_summary(node->store, partition->index)->items * node->identity.partitions;
        primary->expiry->sweep_at_us =
            node->now.steady_us + PAUSE_MIN_US + rows_in_all * PAUSE_PER_ROW_US;
    }
    partition_review(node, partition);
}

void expiry_review(struct primary *primary)
{
    struct node *node = primary->node;
    struct partition *partition = primary->partition;
    bool due = primary->next_expiry_s <= node->now_s &&
               node->now.steady_us >= primary->expiry->sweep_at_us &&
               store_summary(node->store, partition->index)->expiring;
    if (primary->expiry->scanning || primary->unreconciled || !(due || primary->expiry->position))
        return;
    /* Small partitions are cheap, and many may come due at once. */
    bool small = store_summary(node->store, partition->index)->items < 64;
    if (primary_room_for(primary, QUORUM_MAJORITY) == ROOM_BACKLOGGED ||
        (!small && (node->sweeps->scanning >= SWEEPS_MAX ||
                    !admission_reserve(node->admission, TASK_EXPIRY, node->now.steady_us)))) {
        partition_review_at(node, partition, node->now.steady_us + 1);
        return;
    }
    if (!primary->expiry->position)
        primary_forget_expiries(primary);
    struct expiry_scan *scan = continuation_new(node, sizeof *scan, NULL);
    scan->partition = partition;
    scan->epoch = primary->epoch;
    primary->expiry->scanning = true;
    node->sweeps->scanning++;
    context_scan(node, partition->index, primary->expiry->position, SCAN_END, false, scanned, scan);
}

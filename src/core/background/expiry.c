#include "core/background/expiry.h"

#include <stdlib.h>

#include "core/primary/flush.h"
#include "core/primary/proposal.h"
#include "core/primary/replication.h"
#include "core/shared/continuation.h"

/* A write with a TTL pays for scanning this many rows. */
#define ROWS_PER_WRITE 8
/* Steps that end in one turn hold up its requests, so together they scan about this many rows. */
#define FLIGHT_MAX_ROWS 4096
#define ROW_BYTES 64 /* about, in a scan without values */
#define PAID_STEP_BYTES (FLIGHT_MAX_ROWS / 4 * ROW_BYTES)
/* Small partitions are too cheap to ask admission for, and many may come due at once. */
#define SMALL_ROWS 64
#define PAUSE_MIN_US (2 * SECOND_US)
/* Pausing this long for each row of the whole table keeps unpaid sweeps near 1% of a core. */
#define PAUSE_PER_ROW_US 10
/* Between sweeps for flushed prefixes, so that each sweep and state record serves many. */
#define FLUSH_PAUSE_US (SECOND_US / 2)
#define URGENT_FLUSHES (PREFIX_FLUSHES_MAX / 8)

enum expiry_stage {
    EXPIRY_IDLE,
    EXPIRY_TO_ADMIT,
    EXPIRY_READY,
    EXPIRY_SCANNING,
};

/* Of one primary. */
struct expiry {
    enum expiry_stage stage;
    uint64_t position, unpaid_at_us;
    uint64_t spent_writes; /* of the primary's `expiring_writes` */
    /* The last stamp given out when the sweep under way began, and when the last began and ended.
     */
    uint64_t begun_stamp, swept_stamp, ended_stamp;
    uint64_t flush_sweep_at_us;
    bool paid;
    bool in_admission_queue; /* also after writes have paid, and it has passed that queue */
};

/* Of the whole node. */
struct expiry_sweeps {
    struct fifo ready, to_admit; /* partition and epoch; a primary is at most once in each */
    uint32_t flight_rows;
};

struct expiry_scan {
    struct continuation continuation;
    struct partition *partition;
    uint32_t epoch, rows;
};

void expiry_open(struct node *node)
{
    node->sweeps = must_calloc(1, sizeof *node->sweeps);
}

void expiry_close(struct node *node)
{
    fifo_free(&node->sweeps->ready);
    fifo_free(&node->sweeps->to_admit);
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
    struct store_key key = scanned_key(scanned, primary->partition->index);
    bool expired = row_expired(&scanned->row, primary->node->now_s);
    if (!expired && !replica_flushed(primary->node, &key, &scanned->row))
        return false;
    primary->node->counters.expired_items += expired;
    replicate_rewrite(primary, &key, NULL, scanned->row.born, (struct primary_reply){0});
    return true;
}

static const struct store_summary *summary_of(const struct primary *primary)
{
    return store_summary(primary->node->store, primary->partition->index);
}

static uint64_t rows_of(const struct primary *primary)
{
    return summary_of(primary)->items + summary_of(primary)->tombstones;
}

/* Forgets the flushed prefixes that are done with, and counts those that are due to be swept. */
static unsigned review_flushes(struct primary *primary)
{
    const struct replica *replica = &primary->partition->replica;
    struct expiry *expiry = primary->expiry;
    if (!replica->accepted.flush_count)
        return 0;
    if (replica->committed >= expiry->ended_stamp)
        flush_forget_prefixes(primary, expiry->swept_stamp);
    if (primary->node->now.steady_us < expiry->flush_sweep_at_us ||
        replica->committed < expiry->ended_stamp)
        return 0;
    unsigned unswept = 0;
    for (size_t i = 0; i < replica->accepted.flush_count; i++)
        unswept +=
            prefix_flush_at(state_flushes(&replica->accepted), i).stamp > expiry->swept_stamp;
    return unswept;
}

void expiry_review(struct primary *primary)
{
    struct node *node = primary->node;
    struct expiry *expiry = primary->expiry;
    bool expired = primary->next_expiry_s <= node->now_s && summary_of(primary)->expiring;
    if (expiry->stage == EXPIRY_SCANNING || primary->unreconciled)
        return;
    unsigned flushes = review_flushes(primary);
    if (!expired && !flushes && !expiry->position)
        return;
    expiry->paid |= flushes >= URGENT_FLUSHES;
    if (!expiry->paid &&
        (primary->expiring_writes - expiry->spent_writes) * ROWS_PER_WRITE >= rows_of(primary)) {
        expiry->paid = true;
        expiry->spent_writes = primary->expiring_writes;
    }
    bool due =
        expiry->paid || flushes || expiry->position || node->now.steady_us >= expiry->unpaid_at_us;
    enum expiry_stage stage =
        expiry->paid || rows_of(primary) < SMALL_ROWS ? EXPIRY_READY : EXPIRY_TO_ADMIT;
    if (!due || expiry->stage >= stage)
        return;
    expiry->stage = stage;
    if (stage == EXPIRY_READY) {
        fifo_push(&node->sweeps->ready, primary->partition->index, primary->epoch);
    } else if (!expiry->in_admission_queue) {
        fifo_push(&node->sweeps->to_admit, primary->partition->index, primary->epoch);
        expiry->in_admission_queue = true;
    }
}

static void end_sweep(struct primary *primary)
{
    const struct node *node = primary->node;
    uint64_t rows_in_all = summary_of(primary)->items * node->identity.partitions;
    primary->expiry->unpaid_at_us =
        node->now.steady_us + PAUSE_MIN_US + rows_in_all * PAUSE_PER_ROW_US;
    primary->expiry->paid = false;
    primary->expiry->swept_stamp = primary->expiry->begun_stamp;
    primary->expiry->ended_stamp = primary->last_stamp;
    primary->expiry->flush_sweep_at_us = node->now.steady_us + FLUSH_PAUSE_US;
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct expiry_scan *scan = context;
    struct partition *partition = scan->partition;
    struct primary *primary = primary_of(partition, scan->epoch);
    scan->continuation.node->sweeps->flight_rows -= scan->rows;
    continuation_free(&scan->continuation);
    if (!primary)
        return;
    for (size_t i = 0; i < count; i++) {
        const struct row *row = &rows[i].row;
        if (!row_alive(row) || !state_keeps(&partition->replica.accepted, row))
            continue;
        if (!expiry_check_row(primary, &rows[i]))
            primary_note_expiry(primary, row->expires_s);
    }
    primary->expiry->stage = EXPIRY_IDLE;
    primary->expiry->position = next % SCAN_END;
    if (!primary->expiry->position)
        end_sweep(primary);
    expiry_review(primary);
}

static void start_step(struct primary *primary, uint32_t bytes)
{
    struct node *node = primary->node;
    struct expiry *expiry = primary->expiry;
    if (primary_room_for(primary, QUORUM_MAJORITY) == ROOM_BACKLOGGED) {
        expiry->stage = EXPIRY_IDLE;
        partition_review_at(node, primary->partition, node->now.steady_us + 1);
        return;
    }
    if (!expiry->position) {
        primary_forget_expiries(primary);
        expiry->begun_stamp = primary->last_stamp;
    }
    expiry->stage = EXPIRY_SCANNING;
    struct expiry_scan *scan = continuation_new(node, sizeof *scan, NULL);
    scan->partition = primary->partition;
    scan->epoch = primary->epoch;
    scan->rows = (uint32_t)MIN(rows_of(primary) + 1, bytes / ROW_BYTES);
    node->sweeps->flight_rows += scan->rows;
    store_scan(node->store, &(struct store_scan){.partition = primary->partition->index,
                                                 .from = expiry->position,
                                                 .until = SCAN_END,
                                                 .max_bytes = bytes,
                                                 .done = scanned,
                                                 .context = scan});
}

/* NULL if that epoch is over. */
static struct primary *first_in(const struct node *node, const struct fifo *queue)
{
    return primary_of(&node->partitions[fifo_head(queue)->key], (uint32_t)fifo_head(queue)->value);
}

void expiry_run(struct node *node)
{
    struct expiry_sweeps *sweeps = node->sweeps;
    while (sweeps->ready.count && sweeps->flight_rows < FLIGHT_MAX_ROWS) {
        struct primary *primary = first_in(node, &sweeps->ready);
        fifo_pop(&sweeps->ready);
        if (primary)
            start_step(primary, PAID_STEP_BYTES);
    }
    while (sweeps->to_admit.count && sweeps->flight_rows < FLIGHT_MAX_ROWS) {
        struct primary *primary = first_in(node, &sweeps->to_admit);
        bool waits = primary && primary->expiry->stage == EXPIRY_TO_ADMIT;
        if (waits && !admission_reserve(node->admission, TASK_EXPIRY, node->now.steady_us))
            return;
        fifo_pop(&sweeps->to_admit);
        if (primary)
            primary->expiry->in_admission_queue = false;
        if (waits)
            start_step(primary, admission_step_bytes(node->admission));
    }
}

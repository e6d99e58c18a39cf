/*
 * A drain goes through the partitions in order, hands their dirty items to the table in sorted
 * jobs, and ends with a checkpoint, after which the journal up to its start is not needed. It
 * runs as seldom as the limits allow, since it writes a key once however often that changed.
 * Beside clients' writes it is paced, as a burst of it would take the processors from them.
 */
#include "store/drain.h"
#include "store/limits.h"
#include "store/locations.h"
#include "store/prefixes.h"
#include "store/rows.h"

#define JOB_BYTES (256u << 10)
#define JOB_ROWS 2048
/* Of the index that a job looks through for dirty items. Each counts as a byte of its turn. */
#define JOB_ITEMS 65536
#define TURN_BYTES (2 * JOB_BYTES)
#define FLIGHT_MAX_BYTES (8 * JOB_BYTES)
/* So long without a change, a store is idle; and so long after a drain, another may be due. */
#define IDLE_US (200 * MILLISECOND_US)
#define REST_US (500 * MILLISECOND_US)
#define AGE_MAX_US (60 * SECOND_US)
/* A drain is spread over one part in so many of the rest before it, within these bounds. */
#define SPREAD_SHARE 3
#define SPREAD_MIN_US (200 * MILLISECOND_US)
#define SPREAD_MAX_US (2 * SECOND_US)

struct drain_request {
    struct disk_job job;
    struct drain_job arguments;
    uint32_t clears; /* the partition's, when the job was submitted */
    uint64_t bytes;
    bool has_traits;
    uint8_t state[];
};

struct checkpoint_request {
    struct disk_job job;
    struct checkpoint_job arguments;
};

static bool has_changes(const struct store *store)
{
    return store->dirty_bytes || store->progress.appended > store->drain.checkpointed;
}

bool drain_is_complete(const struct store *store)
{
    return store->drain.stage == DRAIN_IDLE && !has_changes(store);
}

bool drain_has_position(const struct store_partition *partition, uint32_t position)
{
    const uint32_t *positions = BUFFER_ITEMS(&partition->draining, uint32_t);
    for (size_t low = 0, high = BUFFER_COUNT(&partition->draining, uint32_t); low < high;) {
        size_t middle = (low + high) / 2;
        if (positions[middle] == position)
            return true;
        if (positions[middle] < position)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

/* Whether the changes are past so many eighths of any limit at which writers wait. */
static bool changes_exceed(const struct store *store, unsigned eighths)
{
    uint64_t journal_bytes = store->progress.appended - store->drain.checkpointed;
    return store->dirty_bytes * 8 > store->limits.dirty_bytes * eighths ||
           journal_bytes * 8 > store->limits.journal_bytes * eighths ||
           replay_keys(store) * 8 > (uint64_t)REPLAY_KEYS_MAX * eighths;
}

static bool is_due(const struct store *store)
{
    const struct store_drain *drain = &store->drain;
    uint64_t rested_us = store->now.steady_us - drain->ended_us;
    if (changes_exceed(store, 4))
        return true;
    if (store->stopping || rested_us > AGE_MAX_US)
        return has_changes(store) || drain->holds_spare_journal;
    if (store->limits.short_of_space && (has_changes(store) || drain->holds_spare_journal))
        return rested_us > REST_US || (store->limits.awaits_drain && has_changes(store) &&
                                       store_room(store) == ROOM_BACKLOGGED);
    return (store->dirty_bytes || drain->holds_spare_journal || drain->cleared) &&
           rested_us > REST_US && idle_us(store) > IDLE_US;
}

static void take_item(struct store *store, struct store_partition *partition,
                      struct drain_request *request, const struct index_entry *entry)
{
    struct row row;
    item_read(entry->item, &row);
    uint32_t use = item_use(entry->item);
    uint8_t traits = (use & ITEM_GONE ? TRAIT_GONE : 0) | (use & ITEM_BLIND ? TRAIT_BLIND : 0);
    uint64_t copy = item_copy(entry->item);
    struct scanned_row *taken =
        row_list_add(&request->job.rows, entry->hash, &row, copy != COPY_IN_TABLE);
    uint8_t hides = prefixes_counted(partition, entry->hash) ? TRAIT_HIDES_COUNTED : 0;
    uint8_t known = use & ITEM_BLIND ? hides : TRAIT_NEW;
    taken->traits = traits | (use & ITEM_NEW ? known : 0);
    taken->replaced_bytes = 0;
    taken->copy = copy;
    request->has_traits |= traits;
    buffer_put(&partition->draining, &(uint32_t){hash_position(entry->hash)}, sizeof(uint32_t));
    item_set_use(entry->item, use & ~(uint32_t)(ITEM_BLIND | ITEM_NEW));
    if (row.value_size > INLINE_VALUE_MAX_BYTES)
        item_set_copy(entry->item, COPY_IN_TABLE);
    index_set_dirty(&partition->index, entry->slot, false);
    store->dirty_bytes -= item_ram_bytes(entry->item);
}

/* Returns the position that it got to. */
static uint64_t take_items(struct store *store, struct store_partition *partition,
                           struct drain_request *request)
{
    const struct row_list *rows = &request->job.rows;
    uint64_t from = store->drain.from, span = POSITIONS * JOB_ITEMS / (partition->index.count + 1);
    struct index_walk walk = {&partition->index, &store->space, from, MIN(from + span, POSITIONS),
                              .dirty_only = true};
    const struct index_entry *entry;
    while ((entry = index_walk_peek(&walk))) {
        if ((rows->bytes >= JOB_BYTES || rows->count >= JOB_ROWS) &&
            hash_position(entry->hash) != hash_position(rows->rows[rows->count - 1].hash))
            break;
        take_item(store, partition, request, entry);
        index_walk_advance(&walk);
    }
    uint64_t until = entry ? hash_position(entry->hash) : walk.until;
    index_walk_free(&walk);
    return until;
}

static void take_record(struct store_partition *partition, struct drain_request *request)
{
    struct drain_job *arguments = &request->arguments;
    arguments->clear = partition->clear_pending;
    arguments->complete = !partition->index.dirty_count;
    arguments->record.floors = partition->floors;
    arguments->record.oldest = partition->oldest;
    arguments->record.state = reader_of(request->state, partition->state.size);
    if (partition->state.size)
        memcpy(request->state, partition->state.bytes, partition->state.size);
    partition->clear_pending = partition->record_dirty = false;
}

/* Returns what it counts for in the turn. */
static uint64_t submit_job(struct store *store, struct store_partition *partition)
{
    struct store_drain *drain = &store->drain;
    struct drain_request *request = must_calloc(1, sizeof *request + partition->state.size);
    request->job = (struct disk_job){
        .kind = JOB_DRAIN, .partition = drain->partition, .drain = &request->arguments};
    request->clears = partition->clears;
    uint64_t until = take_items(store, partition, request);
    take_record(partition, request);
    request->arguments.journal_stays =
        drain->journal_stays || request->job.rows.bytes > HUGE_VALUE_BYTES;
    request->arguments.evicts = store->config.disk_limit_bytes;
    request->arguments.thrifty = store->limits.thrifty;
    request->arguments.position = drain->position;
    request->bytes = sizeof *request + partition->state.size + request->job.rows.bytes;
    uint64_t passed = (until - drain->from) * partition->index.count / POSITIONS;
    drain->from = until;
    drain->flight_bytes += request->bytes;
    drain->rows += request->job.rows.count;
    STAILQ_INSERT_TAIL(&store->outbox, &request->job, link);
    return request->bytes + passed;
}

static void submit_checkpoint(struct store *store)
{
    struct checkpoint_request *checkpoint = must_malloc(sizeof *checkpoint);
    bool release_journal = store->stopping || store->limits.low || idle_us(store) > IDLE_US;
    checkpoint->job =
        (struct disk_job){.kind = JOB_CHECKPOINT, .checkpoint = &checkpoint->arguments};
    checkpoint->arguments = (struct checkpoint_job){store->drain.position, release_journal};
    store->drain.holds_spare_journal = !release_journal;
    store->drain.stage = DRAIN_CHECKPOINT;
    STAILQ_INSERT_TAIL(&store->outbox, &checkpoint->job, link);
}

static bool is_ahead_of_pace(const struct store *store)
{
    const struct store_drain *drain = &store->drain;
    uint64_t spread_us = MIN((drain->began_us - drain->ended_us) / SPREAD_SHARE, SPREAD_MAX_US);
    if (spread_us < SPREAD_MIN_US || store->stopping || store->limits.short_of_space ||
        idle_us(store) > IDLE_US || changes_exceed(store, 5))
        return false;
    return (store->now.steady_us - drain->began_us) * store->config.partitions <
           spread_us * drain->partition;
}

static bool can_submit(const struct store *store)
{
    return store->drain.stage == DRAIN_ROWS &&
           store->drain.flight_bytes < MIN(FLIGHT_MAX_BYTES, store->limits.dirty_bytes / 2) &&
           !is_ahead_of_pace(store);
}

static void begin(struct store *store)
{
    struct store_drain *drain = &store->drain;
    drain->stage = DRAIN_ROWS;
    drain->began_us = store->now.steady_us;
    drain->position = store->progress.appended;
    drain->dirtied = store->dirtied;
    drain->partition = 0;
    drain->cleared = false;
    /* A few values would each keep a whole file from being used again. */
    drain->journal_stays =
        store->journaled_value_bytes >=
        MAX((drain->position - drain->checkpointed) / 2, store->disk->segment_min_bytes);
    store->journaled_value_bytes = 0;
}

bool drain_run(struct store *store)
{
    struct store_drain *drain = &store->drain;
    if (drain->stage == DRAIN_IDLE && is_due(store))
        begin(store);
    for (uint64_t bytes = 0; bytes < TURN_BYTES && can_submit(store);) {
        struct store_partition *partition = &store->partitions[drain->partition];
        if (partition->index.dirty_count || partition->record_dirty)
            bytes += submit_job(store, partition);
        else
            drain->from = POSITIONS;
        if (drain->from < POSITIONS)
            continue;
        drain->from = 0;
        if (drain->partition++ == store->config.partitions)
            submit_checkpoint(store);
    }
    return can_submit(store);
}

static void finish_row(struct store *store, uint32_t number, const struct scanned_row *drained)
{
    struct store_partition *partition = &store->partitions[number];
    unsigned leaf = hash_leaf(drained->hash);
    partition->blind_count -= (drained->traits & TRAIT_BLIND) != 0;
    if (drained->traits & TRAIT_BLIND && !--partition->blind[leaf])
        partition->summary.inexact &= ~(UINT64_C(1) << leaf);
    if (drained->replaced_bytes && prefixes_counted(partition, drained->hash))
        prefixes_add(store, partition, &drained->row,
                     (struct store_usage){1, drained->replaced_bytes}, REMOVED);
    if (drained->traits & TRAIT_GONE) {
        struct store_key key = key_of_row(number, drained);
        struct index_slot slot = find_key(store, &key);
        if (slot.bucket && !slot_dirty(slot))
            rows_release(store, partition, key.hash, slot);
    }
}

static void finish_job(struct store *store, const struct drain_request *request)
{
    struct store_partition *partition = &store->partitions[request->job.partition];
    store->drain.flight_bytes -= request->bytes;
    store->counters.drained_rows += request->job.rows.count;
    partition->table_charge = summary_charge(&request->arguments.record.summary);
    size_t done_bytes = request->job.rows.count * sizeof(uint32_t);
    if (done_bytes < partition->draining.size)
        buffer_consume(&partition->draining, done_bytes);
    else
        buffer_free(&partition->draining);
    if (request->clears != partition->clears)
        return;
    locations_learn(store, &request->job);
    if (!request->has_traits)
        return;
    summary_merge(&partition->summary, &request->arguments.replaced, REMOVED);
    store->charge -= summary_charge(&request->arguments.replaced);
    for (size_t i = 0; i < request->job.rows.count; i++)
        finish_row(store, request->job.partition, &request->job.rows.rows[i]);
}

static void finish_checkpoint(struct store *store)
{
    struct store_drain *drain = &store->drain;
    drain->stage = DRAIN_IDLE;
    drain->checkpointed = drain->position;
    drain->dirtied_checkpointed = drain->dirtied;
    drain->ended_us = store->now.steady_us;
    drain->rows = 0;
    store->counters.checkpoints++;
    limits_calibrate(store);
}

void drain_finish(struct store *store, struct disk_job *job)
{
    if (job->kind == JOB_DRAIN)
        finish_job(store, CONTAINER_OF(job, struct drain_request, job));
    else
        finish_checkpoint(store);
}

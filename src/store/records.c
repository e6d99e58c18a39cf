/*
 * The journal's records. Each is kind:1 partition:2 and then
 *
 *   PUT: a row   DROP: key_size:1 key   STATE: size:2 bytes   FLOORS: rows:8 tombstones:8   CLEAR
 *   DELTA: a delta
 *
 * STAGED is a PUT that starts with what is known before its row is: kind:1 value_size:4 value, and
 * then partition:2 and the row without its value.
 *
 * Replaying them is harmless on a table that already has some of them: a delta applies only to its
 * base, and each of the others overwrites.
 */
#include "store/records.h"

static void begin_batch(struct store *store)
{
    store->batch = must_calloc(1, sizeof *store->batch);
    store->batch->size = FRAME_HEADER_BYTES;
    store->batch_position = store->progress.appended;
    buffer_grow(&store->batch->bytes, store->last_batch_bytes);
}

/* NULL if nothing is to be journaled. A record ends with `end`. */
static inline struct buffer *begin(struct store *store, enum journal_record_kind kind,
                                   uint32_t partition)
{
    if (!store->disk || store->replaying)
        return NULL;
    if (!store->batch)
        begin_batch(store);
    struct buffer *out = &store->batch->bytes;
    buffer_put_u8(out, (uint8_t)kind);
    buffer_put_u16(out, (uint16_t)partition);
    return out;
}

/* Until the batch is handed over, its `size` leaves out its `bytes`. */
static inline void end(struct store *store)
{
    store->progress.appended =
        store->batch_position + store->batch->size + store->batch->bytes.size;
}

static void attach_blob(struct journal_batch *batch, struct blob *blob)
{
    if (powerof2(batch->blob_count))
        batch->blobs =
            must_realloc(batch->blobs, MAX(2 * batch->blob_count, 1) * sizeof *batch->blobs);
    batch->blobs[batch->blob_count++] = (struct journal_blob){batch->bytes.size, blob_retain(blob)};
    batch->size += blob->size;
}

uint64_t record_put(struct store *store, uint32_t partition, const struct row *row)
{
    struct buffer *out = begin(store, RECORD_PUT, partition);
    if (!out)
        return COPY_NONE;
    if (row->value_size < BLOB_MIN_BYTES) {
        row_encode(out, row);
    } else {
        row_encode_without_value(out, row);
        attach_blob(store->batch, row->blob);
    }
    end(store);
    return store->progress.appended - row->value_size;
}

void record_staged_head(uint8_t head[STAGED_HEAD_BYTES], uint32_t value_size)
{
    head[0] = RECORD_STAGED;
    value_size = htole32(value_size);
    memcpy(head + 1, &value_size, sizeof value_size);
}

uint64_t record_staged_put(struct store *store, uint32_t partition, const struct row *row)
{
    records_flush(store);
    begin_batch(store);
    store->batch->staged = true;
    struct buffer *out = &store->batch->bytes;
    record_staged_head(buffer_reserve(out, STAGED_HEAD_BYTES), row->value_size);
    out->size = STAGED_HEAD_BYTES;
    attach_blob(store->batch, row->blob);
    buffer_put_u16(out, (uint16_t)partition);
    row_encode_without_value(out, row);
    end(store);
    return store->batch_position + FRAME_HEADER_BYTES + STAGED_HEAD_BYTES;
}

void record_delta(struct store *store, uint32_t partition, const struct row *row,
                  const struct delta *delta)
{
    struct buffer *out = begin(store, RECORD_DELTA, partition);
    if (!out)
        return;
    delta_encode(out, row, delta);
    end(store);
}

void record_drop(struct store *store, const struct store_key *key)
{
    struct buffer *out = begin(store, RECORD_DROP, key->partition);
    if (!out)
        return;
    buffer_put_u8(out, key->size);
    buffer_put(out, key->bytes, key->size);
    end(store);
}

void record_state(struct store *store, uint32_t partition, const void *bytes, size_t size)
{
    struct buffer *out = begin(store, RECORD_STATE, partition);
    if (!out)
        return;
    buffer_put_u16(out, (uint16_t)size);
    buffer_put(out, bytes, size);
    end(store);
}

void record_floors(struct store *store, uint32_t partition, struct store_stamps floors)
{
    struct buffer *out = begin(store, RECORD_FLOORS, partition);
    if (!out)
        return;
    buffer_put_u64(out, floors.rows);
    buffer_put_u64(out, floors.tombstones);
    end(store);
}

void record_clear(struct store *store, uint32_t partition)
{
    if (begin(store, RECORD_CLEAR, partition))
        end(store);
}

static bool sync_is_due(struct store *store)
{
    if (store->progress.appended == store->sync_asked)
        return false;
    if (!store->unsynced_us)
        store->unsynced_us = store->now.steady_us;
    /* Half of the interval is left for the sync itself. */
    return store->sync_wanted > store->sync_asked ||
           store->now.steady_us - store->unsynced_us >=
               store->config.flush_interval_ms * MILLISECOND_US / 2;
}

void records_flush(struct store *store)
{
    struct journal_batch *batch = store->batch;
    bool sync = sync_is_due(store);
    if (sync) {
        store->sync_asked = store->progress.appended;
        store->unsynced_us = 0;
    }
    if (batch) {
        store->batch = NULL;
        store->last_batch_bytes = MIN(batch->bytes.size, MEGABYTE / 16);
        batch->size += batch->bytes.size;
        store->counters.journal_bytes += batch->size;
    }
    if (batch || sync)
        store->disk->append(store->disk, batch, sync);
}

/*
 * The journal's records. Each is kind:1 partition:2 and then
 *
 *   PUT: a row   DROP: key_size:1 key   STATE: size:2 bytes   FLOORS: rows:8 tombstones:8   CLEAR
 *
 * Replaying them is harmless on a table that already has some of them, since each overwrites.
 */
#include "store/internal.h"

#define REPLAY_STRIDE 16

enum record_kind {
    RECORD_PUT = 1,
    RECORD_DROP,
    RECORD_STATE,
    RECORD_FLOORS,
    RECORD_CLEAR,
};

struct record {
    enum record_kind kind;
    struct store_key key;
    struct row row; /* a state is its value */
    struct stamps floors;
};

/* NULL if nothing is to be journaled. */
static inline struct buffer *begin(struct store *store, enum record_kind kind, uint32_t partition)
{
    if (!store->disk || store->replaying)
        return NULL;
    if (!store->batch) {
        store->batch = must_calloc(1, sizeof *store->batch);
        buffer_grow(&store->batch->bytes, store->last_batch_bytes);
    }
    struct buffer *out = &store->batch->bytes;
    store->progress.appended -= out->size;
    buffer_put_u8(out, (uint8_t)kind);
    buffer_put_u16(out, (uint16_t)partition);
    return out;
}

static inline void end(struct store *store)
{
    store->progress.appended += store->batch->bytes.size;
}

static void attach_blob(struct store *store, struct blob *blob)
{
    struct batch *batch = store->batch;
    if (powerof2(batch->blob_count))
        batch->blobs =
            must_realloc(batch->blobs, MAX(2 * batch->blob_count, 1) * sizeof *batch->blobs);
    batch->blobs[batch->blob_count++] = (struct batch_blob){batch->bytes.size, blob_retain(blob)};
    batch->size += blob->size;
    store->progress.appended += blob->size;
}

void record_put(struct store *store, uint32_t partition, const struct row *row)
{
    struct buffer *out = begin(store, RECORD_PUT, partition);
    if (!out)
        return;
    if (row->value_size < BLOB_MIN_BYTES) {
        row_encode(out, row);
    } else {
        buffer_put_u8(out, row->key_size);
        buffer_put(out, row->key, row->key_size);
        row_encode_header(out, row);
        attach_blob(store, row->blob);
    }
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

void record_floors(struct store *store, uint32_t partition, struct stamps floors)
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
    struct batch *batch = store->batch;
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

/* Fails the reader unless the key belongs where the record says. */
static void locate_key(const struct store *store, struct reader *in, struct record *record)
{
    struct store_key *key = &record->key;
    uint32_t partitions = store->config.partitions;
    key->bytes = record->row.key;
    key->size = record->row.key_size;
    in->failed |= !key->size || key->size > KEY_MAX_BYTES || store->config.memory_only;
    if (in->failed)
        return;
    key->hash = key_hash(store->config.hash_seed, key->bytes, key->size);
    in->failed |=
        key->partition != partitions && key->partition != hash_partition(key->hash, partitions);
}

static bool decode(const struct store *store, struct reader *in, struct record *record)
{
    record->kind = reader_u8(in);
    record->key = (struct store_key){.partition = reader_u16(in)};
    switch (record->kind) {
    case RECORD_PUT:
        row_decode(in, &record->row);
        locate_key(store, in, record);
        break;
    case RECORD_DROP:
        record->row.key_size = reader_u8(in);
        record->row.key = reader_bytes(in, record->row.key_size);
        locate_key(store, in, record);
        break;
    case RECORD_STATE:
        record->row.value_size = reader_u16(in);
        record->row.value = reader_bytes(in, record->row.value_size);
        in->failed |= record->row.value_size > STORE_STATE_MAX_BYTES;
        break;
    case RECORD_FLOORS:
        record->floors.rows = reader_u64(in);
        record->floors.tombstones = reader_u64(in);
        break;
    case RECORD_CLEAR:
        break;
    default:
        in->failed = true;
    }
    return !in->failed && record->key.partition <= store->config.partitions;
}

static void apply(struct store *store, const struct record *record)
{
    uint32_t partition = record->key.partition;
    switch (record->kind) {
    case RECORD_PUT:
        store_put(store, &record->key, &record->row);
        break;
    case RECORD_DROP:
        store_drop(store, &record->key);
        break;
    case RECORD_STATE:
        store_put_state(store, partition, record->row.value, record->row.value_size);
        break;
    case RECORD_FLOORS:
        store_set_floors(store, partition, record->floors.rows, record->floors.tombstones);
        break;
    case RECORD_CLEAR:
        store_clear(store, partition);
        break;
    }
}

bool records_replay(void *store, struct reader batch)
{
    while (batch.left) {
        struct record records[REPLAY_STRIDE];
        size_t count = 0;
        for (; count < REPLAY_STRIDE && batch.left; count++) {
            if (!decode(store, &batch, &records[count]))
                return false;
            store_prefetch_bucket(store, records[count].key.partition, records[count].key.hash);
        }
        for (size_t i = 0; i < count; i++)
            store_prefetch_item(store, records[i].key.partition, records[i].key.hash);
        for (size_t i = 0; i < count; i++)
            apply(store, &records[i]);
    }
    eviction_run(store);
    return true;
}

#include "store/replay.h"

#include "store/eviction.h"
#include "store/load.h"
#include "store/records.h"
#include "store/rows.h"

#define REPLAY_STRIDE 16

struct journal_record {
    enum journal_record_kind kind;
    struct store_key key;
    struct row row; /* a state is its value */
    struct store_stamps floors;
    struct delta delta;
};

/* Fails the reader unless the key belongs where the record says. */
static void locate_key(const struct store *store, struct reader *in, struct journal_record *record)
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

static bool decode(const struct store *store, struct reader *in, struct journal_record *record)
{
    record->kind = reader_u8(in);
    uint32_t staged_size = record->kind == RECORD_STAGED ? reader_u32(in) : 0;
    const uint8_t *staged = reader_bytes(in, staged_size);
    record->key = (struct store_key){.partition = reader_u16(in)};
    switch (record->kind) {
    case RECORD_PUT:
        row_decode(in, &record->row);
        locate_key(store, in, record);
        break;
    case RECORD_STAGED:
        in->failed |=
            !row_decode_without_value(in, &record->row) || record->row.value_size != staged_size;
        record->row.value = staged;
        locate_key(store, in, record);
        break;
    case RECORD_DELTA:
        delta_decode(in, &record->row, &record->delta);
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

/*
 * The table may be ahead of the checkpoint, though never of the journal. If the key's row is not
 * the base, it is the result of this record or a later one. The floors may be ahead too, so they
 * do not count.
 */
static void apply_delta(struct store *store, const struct journal_record *record)
{
    load_now(store, &record->key);
    struct index_slot slot = find_key(store, &record->key);
    if (!slot.bucket)
        return;
    struct row base, row = record->row;
    item_read(slot_item(&store->space, slot), &base);
    if (!delta_fits(&record->delta, &base, &row))
        return;
    struct buffer scratch = {0};
    struct blob *made = delta_apply_shared(&record->delta, &base, &scratch, NULL, &row);
    rows_put_delta(store, &record->key, &row, &record->delta);
    blob_release(made);
    buffer_free(&scratch);
}

static void apply(struct store *store, const struct journal_record *record, const uint8_t *batch,
                  uint64_t position)
{
    uint32_t partition = record->key.partition;
    switch (record->kind) {
    case RECORD_PUT:
    case RECORD_STAGED:
        rows_put(store, &record->key, &record->row,
                 position ? position + (uint64_t)(record->row.value - batch) : COPY_NONE);
        break;
    case RECORD_DELTA:
        apply_delta(store, record);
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

bool replay_batch(void *store, struct reader batch, uint64_t position)
{
    const uint8_t *start = batch.next;
    while (batch.left) {
        struct journal_record records[REPLAY_STRIDE];
        size_t count = 0;
        for (; count < REPLAY_STRIDE && batch.left; count++) {
            if (!decode(store, &batch, &records[count]))
                return false;
            store_prefetch_bucket(store, records[count].key.partition, records[count].key.hash);
        }
        for (size_t i = 0; i < count; i++)
            store_prefetch_item(store, records[i].key.partition, records[i].key.hash);
        for (size_t i = 0; i < count; i++)
            apply(store, &records[i], start, position);
    }
    eviction_run(store);
    return true;
}

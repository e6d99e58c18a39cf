#include "table/value.h"

#include <sys/param.h>

#include "table/pack.h"
#include "table/record.h"

#define CHUNK_BYTES 31744
/* The log is in order of age, so eviction frees it whole; in a block it rewrites the neighbours. */
#define EVICTED_INLINE_MAX_BYTES 384
/* Every thread keeps a buffer for the largest. */
#define COMPRESSED_VALUE_MAX_BYTES MEGABYTE

static void chunk_key(struct table *table, uint32_t partition, const struct scanned_row *of,
                      uint32_t offset)
{
    key_start(table, partition, 2);
    key_append(table, hash_position(of->hash), 4);
    buffer_put_u8(&table->key, of->row.key_size);
    buffer_put(&table->key, of->row.key, of->row.key_size);
    key_append(table, offset / CHUNK_BYTES, 2);
}

static bool read_chunk(struct table *table, struct blob *value, uint32_t offset)
{
    if (!key_seek(table, TABLE_VALUES, table->key.size, &table->record))
        return false;
    struct reader chunk =
        unpack(table, TABLE_VALUES, reader_of(table->record.bytes, table->record.size),
               &table->base.fetched, &table->packed);
    if (chunk.left != MIN(value->size - offset, CHUNK_BYTES))
        return false;
    memcpy(value->bytes + offset, chunk.next, chunk.left);
    return true;
}

static bool read_chunks(struct table *table, uint32_t partition, const struct scanned_row *of,
                        struct blob *value)
{
    for (uint32_t offset = 0; offset < value->size; offset += CHUNK_BYTES) {
        chunk_key(table, partition, of, offset);
        if (read_chunk(table, value, offset))
            continue;
        if (!table->racing)
            table->engine->damaged(table->engine, TABLE_VALUES);
        table->raced = true;
        return false;
    }
    return true;
}

static bool read_logged(struct table *table, const struct log_pointer *pointer, struct blob *value)
{
    if (pointer->size == value->size)
        return pack_fetch(table, pointer, value->bytes);
    table->packed.size = 0;
    uint8_t *compressed = buffer_reserve(&table->packed, pointer->size);
    if (!pack_fetch(table, pointer, compressed))
        return false;
    if (!pack_expand(reader_of(compressed, pointer->size), value->bytes, value->size))
        table->log.files->damaged(table->log.files, pointer->segment);
    return true;
}

struct blob *value_read(struct table *table, uint32_t partition, const struct block_row *row)
{
    if (table->racing && table->log.files->reserve)
        table->log.files->reserve(table->log.files, row->scanned.row.value_size);
    struct blob *value = blob_new(row->scanned.row.value_size);
    if (row->form == FORM_LOGGED ? read_logged(table, &row->pointer, value)
                                 : read_chunks(table, partition, &row->scanned, value))
        return value;
    blob_release(value);
    return NULL;
}

void value_write(struct table *table, struct block_row *row, const struct drain_job *drain)
{
    struct reader value = reader_of(row->scanned.row.value, row->scanned.row.value_size);
    size_t inline_max_bytes = drain->evicts ? EVICTED_INLINE_MAX_BYTES : INLINE_VALUE_MAX_BYTES;
    row->form = value.left > inline_max_bytes ? FORM_LOGGED : FORM_INLINE;
    if (row->form == FORM_INLINE)
        return;
    table->packed.size = 0;
    if (value.left <= COMPRESSED_VALUE_MAX_BYTES &&
        pack_compress(&table->value_packer, value, &table->packed))
        value = reader_of(table->packed.bytes, table->packed.size);
    else if (drain->journal_stays && row->scanned.copy > COPY_IN_TABLE &&
             data_log_point_to_journal(&table->log, row->scanned.copy, value.next, value.left,
                                       &row->pointer))
        return;
    row->pointer = data_log_append(&table->log, STREAM_VALUES, value.next, value.left);
}

void value_release(struct table *table, uint32_t partition, const struct block_row *row)
{
    if (row->form == FORM_LOGGED)
        data_log_release(&table->log, &row->pointer);
    for (uint32_t offset = 0; row->form == FORM_CHUNKED && offset < row->scanned.row.value_size;
         offset += CHUNK_BYTES) {
        chunk_key(table, partition, &row->scanned, offset);
        table->engine->remove(table->engine, TABLE_VALUES, &table->key);
    }
}

#include "table/block.h"

#include <sys/param.h>

#include "base/random.h"
#include "table/pack.h"
#include "table/record.h"

/* These stand before a row's `key_size`, which is never so large. */
#define TAG_LOGGED 0xff
#define TAG_DELETION 0xfe
/* Together these give one false positive in a hundred. */
#define FILTER_BITS_PER_ROW 10
#define FILTER_PROBES 6
#define RANGE_RUN_BLOCKS 64 /* of a run's blocks, so many come to `range_bytes` */

void block_free(struct table_block *block)
{
    buffer_free(&block->record);
    buffer_free(&block->fetched);
    buffer_free(&block->unpacked);
}

static enum table_file file_of(const struct table *table, const struct table_block *block)
{
    if (block->run != BASE)
        return TABLE_RUNS;
    return block->partition == table->partitions ? TABLE_HINTS : TABLE_ROWS;
}

/* A run's serial comes first, so that the runs of one drain are added at the end of the file. */
static void set_key(struct table *table, const struct table_block *block, uint32_t last)
{
    key_start(table, block->run, block->run == BASE ? 0 : 8);
    key_append(table, block->partition, 2);
    key_append(table, last, 4);
}

void block_seek(struct table *table, struct table_block *block, uint32_t position)
{
    enum table_file file = file_of(table, block);
    set_key(table, block, position);
    size_t key_size = table->key.size;
    block->exists = key_seek(table, file, key_size - 4, &block->record);
    block->last = UINT32_MAX;
    block->filter = block->body = (struct reader){0};
    if (!block->exists && block->run == BASE)
        return;
    block->body = reader_of(block->record.bytes, block->record.size);
    size_t filter_size = block->run == BASE ? 0 : reader_u16(&block->body);
    block->filter = reader_of(reader_bytes(&block->body, filter_size), filter_size);
    if (!block->exists || table->key.size != key_size || block->body.failed)
        table->engine->damaged(table->engine, file);
    block->last = (uint32_t)key_suffix(table, 4);
}

static size_t filter_bit(uint64_t mixed, uint32_t probe, size_t filter_size)
{
    uint32_t spread = (uint32_t)mixed + probe * (uint32_t)(mixed >> 32);
    return (size_t)((uint64_t)spread * filter_size * 8 >> 32);
}

bool block_may_hold(const struct table_block *block, uint64_t hash)
{
    uint64_t mixed = random_mix(hash);
    for (uint32_t probe = 0; block->filter.left && probe < FILTER_PROBES; probe++) {
        size_t bit = filter_bit(mixed, probe, block->filter.left);
        if (!(block->filter.next[bit / 8] >> bit % 8 & 1))
            return false;
    }
    return block->exists;
}

struct reader block_rows(struct table *table, struct table_block *block)
{
    if (!block->exists)
        return (struct reader){0};
    return unpack(table, file_of(table, block), block->body, &block->fetched, &block->unpacked);
}

static void decode_after_key(struct reader *rows, unsigned tag, struct block_row *next)
{
    struct row *row = &next->scanned.row;
    row->value = NULL;
    if (tag == TAG_DELETION) {
        next->form = FORM_DELETION;
        return;
    }
    row_decode_header(rows, row);
    if (tag == TAG_LOGGED) {
        next->form = FORM_LOGGED;
        next->pointer = log_pointer_decode(rows);
        rows->failed |= next->pointer.size > row->value_size;
    } else if (row->value_size > INLINE_VALUE_MAX_BYTES) {
        next->form = FORM_CHUNKED;
    } else {
        next->form = FORM_INLINE;
        row->value = reader_bytes(rows, row->value_size);
    }
}

bool block_next(struct table *table, const struct table_block *block, struct reader *rows,
                struct block_row *next)
{
    if (!rows->left)
        return false;
    struct row *row = &next->scanned.row;
    next->encoded = *rows;
    next->scanned.hash = reader_u64(rows);
    unsigned tag = reader_u8(rows);
    row->key_size = tag < TAG_DELETION ? (uint8_t)tag : reader_u8(rows);
    row->key = reader_bytes(rows, row->key_size);
    decode_after_key(rows, tag, next);
    if (rows->failed || !row->key_size || row->key_size > KEY_MAX_BYTES)
        table->engine->damaged(table->engine, file_of(table, block));
    next->encoded.left -= rows->left;
    return true;
}

void block_row_encode(struct buffer *out, const struct block_row *row)
{
    const struct row *fields = &row->scanned.row;
    buffer_put_u64(out, row->scanned.hash);
    if (row->form == FORM_DELETION) {
        buffer_put_u8(out, TAG_DELETION);
        buffer_put_u8(out, fields->key_size);
        buffer_put(out, fields->key, fields->key_size);
        return;
    }
    if (row->form == FORM_LOGGED)
        buffer_put_u8(out, TAG_LOGGED);
    row_encode_without_value(out, fields);
    if (row->form == FORM_LOGGED)
        log_pointer_encode(out, &row->pointer);
    else if (row->form == FORM_INLINE)
        buffer_put(out, fields->value, fields->value_size);
}

static void put_filter(struct buffer *out, struct reader hashes)
{
    size_t size = MIN(hashes.left / 8 * FILTER_BITS_PER_ROW / 8 + 1, UINT16_MAX);
    buffer_put_u16(out, (uint16_t)size);
    uint8_t *filter = memset(buffer_reserve(out, size), 0, size);
    out->size += size;
    while (hashes.left) {
        uint64_t mixed = random_mix(reader_u64(&hashes));
        for (uint32_t probe = 0; probe < FILTER_PROBES; probe++) {
            size_t bit = filter_bit(mixed, probe, size);
            filter[bit / 8] |= (uint8_t)(1u << bit % 8);
        }
    }
}

/* Takes the hashes of the rows from `table->hashes`. */
static void put_block(struct table *table, const struct table_block *block, enum log_stream stream,
                      uint32_t last, struct reader rows)
{
    table->record.size = 0;
    if (block->run != BASE)
        put_filter(&table->record, reader_of(table->hashes.bytes, table->hashes.size));
    table->hashes.size = 0;
    pack(table, stream, rows, &table->record);
    set_key(table, block, last);
    table->engine->put(table->engine, file_of(table, block), &table->key, &table->record);
}

/* A run is written and removed whole, so its blocks can be larger, and the engine's records few. */
static size_t wanted_bytes(const struct table *table, const struct table_block *block)
{
    return block->run == BASE ? BLOCK_BYTES
                              : MAX(table->range_bytes / RANGE_RUN_BLOCKS, BLOCK_BYTES);
}

static void put_blocks(struct table *table, const struct table_block *block, enum log_stream stream,
                       struct reader rest)
{
    size_t wanted = wanted_bytes(table, block);
    size_t part_bytes = rest.left / MAX((rest.left + wanted / 2) / wanted, 1);
    struct reader rows = rest;
    struct block_row next;
    uint32_t position = 0;
    bool needs_parsing = block->run != BASE || part_bytes < rest.left;
    for (struct reader before = rows; needs_parsing && block_next(table, block, &rows, &next);
         before = rows) {
        size_t size = rest.left - before.left;
        if (size >= part_bytes && before.left >= part_bytes / 2 &&
            hash_position(next.scanned.hash) != position) {
            put_block(table, block, stream, position, reader_of(rest.next, size));
            rest = before;
        }
        position = hash_position(next.scanned.hash);
        buffer_put_u64(&table->hashes, next.scanned.hash);
    }
    put_block(table, block, stream, block->last, rest);
}

void block_write(struct table *table, const struct table_block *block, enum log_stream stream,
                 struct reader rows)
{
    struct log_pointer old;
    if (block->exists && pack_get_pointer(block->body, &old))
        data_log_release(&table->log, &old);
    if (rows.left) {
        put_blocks(table, block, stream, rows);
    } else if (block->exists) {
        set_key(table, block, block->last);
        table->engine->remove(table->engine, file_of(table, block), &table->key);
    }
}

void block_clean(struct table *table, const struct table_block *block)
{
    struct log_pointer pointer;
    if (!block->exists || !pack_get_pointer(block->body, &pointer) ||
        !ledger_is_victim(table->log.ledger, pointer.segment))
        return;
    data_log_move(&table->log, &pointer);
    table->record.size = 0;
    buffer_put(&table->record, block->record.bytes, block->record.size - block->body.left);
    pack_pointer(&table->record, &pointer);
    set_key(table, block, block->last);
    table->engine->put(table->engine, file_of(table, block), &table->key, &table->record);
}

#include "table/record.h"

#include <lz4.h>
#include <sys/param.h>

#define CHUNK_BYTES (TABLE_RECORD_MAX_BYTES - 1024)
#define UNPACKED_MAX_BYTES (16u << 20)
#define PARTITION_KEY_BYTES 2
#define HEADER_PARTITION UINT16_MAX
/* After a record that LZ4 did not shrink by a quarter, so many are stored without trying. */
#define PLAIN_RUN 15

enum table_packing {
    PACKED_PLAIN,
    PACKED_LZ4,
};

/* Keys are big-endian, so that they sort by number. */
static void key_append(struct table *table, uint32_t value, size_t size)
{
    value = htobe32(value);
    buffer_put(&table->key, (const uint8_t *)&value + sizeof value - size, size);
}

static void key_start(struct table *table, uint32_t partition)
{
    table->key.size = 0;
    key_append(table, partition, PARTITION_KEY_BYTES);
}

/* Finds the first record of the partition at or after `table->key`. */
static bool seek_within(struct table *table, enum table_file file, uint32_t partition)
{
    return table->engine->seek(table->engine, file, &table->key, &table->packed) &&
           table->key.size >= PARTITION_KEY_BYTES &&
           (uint32_t)(table->key.bytes[0] << 8 | table->key.bytes[1]) == partition;
}

static bool seek_exactly(struct table *table, enum table_file file)
{
    uint8_t wanted[KEY_MAX_BYTES + 16];
    size_t size = table->key.size;
    memcpy(wanted, table->key.bytes, size);
    return table->engine->seek(table->engine, file, &table->key, &table->packed) &&
           table->key.size == size && memcmp(table->key.bytes, wanted, size) == 0;
}

static bool compress(struct buffer *out, struct reader in)
{
    buffer_put_u8(out, PACKED_LZ4);
    buffer_put_u32(out, (uint32_t)in.left);
    int room = (int)(in.left - in.left / 4);
    int size = LZ4_compress_default((const char *)in.next, (char *)buffer_reserve(out, in.left),
                                    (int)in.left, room);
    out->size += (size_t)size;
    return size > 0;
}

static void put_packed(struct table *table, enum table_file file, struct reader in)
{
    struct buffer *out = &table->packed;
    out->size = 0;
    if (table->plain_left || !compress(out, in)) {
        table->plain_left = table->plain_left ? table->plain_left - 1 : PLAIN_RUN;
        out->size = 0;
        buffer_put_u8(out, PACKED_PLAIN);
        buffer_put(out, in.next, in.left);
    }
    table->engine->put(table->engine, file, &table->key, out);
}

static void unpack(struct table *table, enum table_file file, struct buffer *out)
{
    struct reader in = reader_of(table->packed.bytes, table->packed.size);
    unsigned packing = reader_u8(&in);
    out->size = 0;
    if (packing == PACKED_PLAIN && !in.failed) {
        buffer_put(out, in.next, in.left);
        return;
    }
    uint32_t size = reader_u32(&in);
    if (packing != PACKED_LZ4 || in.failed || size > UNPACKED_MAX_BYTES ||
        LZ4_decompress_safe((const char *)in.next, (char *)buffer_reserve(out, size), (int)in.left,
                            (int)size) != (int)size)
        table->engine->damaged(table->engine, file);
    out->size = size;
}

enum table_file table_file_of(const struct table *table, uint32_t partition)
{
    return partition == table->partitions ? TABLE_HINTS : TABLE_ROWS;
}

static void block_key(struct table *table, uint32_t partition, uint32_t position)
{
    key_start(table, partition);
    key_append(table, position, sizeof position);
}

bool block_read(struct table *table, uint32_t partition, uint32_t position, uint32_t *last)
{
    enum table_file file = table_file_of(table, partition);
    block_key(table, partition, position);
    table->block.size = 0;
    *last = UINT32_MAX;
    if (!seek_within(table, file, partition))
        return false;
    if (table->key.size != PARTITION_KEY_BYTES + sizeof *last)
        table->engine->damaged(table->engine, file);
    memcpy(last, table->key.bytes + PARTITION_KEY_BYTES, sizeof *last);
    *last = be32toh(*last);
    unpack(table, file, &table->block);
    return true;
}

void block_write(struct table *table, uint32_t partition, uint32_t last, struct reader rows)
{
    block_key(table, partition, last);
    if (rows.left)
        put_packed(table, table_file_of(table, partition), rows);
    else
        table->engine->remove(table->engine, table_file_of(table, partition), &table->key);
}

bool block_next(struct table *table, uint32_t partition, struct reader *rows,
                struct scanned_row *next)
{
    if (!rows->left)
        return false;
    struct row *row = &next->row;
    next->hash = reader_u64(rows);
    row->key_size = reader_u8(rows);
    row->key = reader_bytes(rows, row->key_size);
    row_decode_header(rows, row);
    row->value =
        row->value_size <= TABLE_INLINE_MAX_BYTES ? reader_bytes(rows, row->value_size) : NULL;
    if (rows->failed || !row->key_size || row->key_size > KEY_MAX_BYTES)
        table->engine->damaged(table->engine, table_file_of(table, partition));
    return true;
}

void block_append(struct buffer *rows, const struct scanned_row *added)
{
    const struct row *row = &added->row;
    buffer_put_u64(rows, added->hash);
    buffer_put_u8(rows, row->key_size);
    buffer_put(rows, row->key, row->key_size);
    row_encode_header(rows, row);
    if (row->value_size <= TABLE_INLINE_MAX_BYTES)
        buffer_put(rows, row->value, row->value_size);
}

static void chunk_key(struct table *table, uint32_t partition, const struct scanned_row *of,
                      uint32_t offset)
{
    block_key(table, partition, hash_position(of->hash));
    buffer_put_u8(&table->key, of->row.key_size);
    buffer_put(&table->key, of->row.key, of->row.key_size);
    key_append(table, offset / CHUNK_BYTES, 2);
}

static bool read_chunk(struct table *table, struct blob *value, uint32_t offset)
{
    if (!seek_exactly(table, TABLE_VALUES))
        return false;
    unpack(table, TABLE_VALUES, &table->chunk);
    if (table->chunk.size != MIN(value->size - offset, CHUNK_BYTES))
        return false;
    memcpy(value->bytes + offset, table->chunk.bytes, table->chunk.size);
    return true;
}

struct blob *value_read(struct table *table, uint32_t partition, const struct scanned_row *of)
{
    struct blob *value = blob_new(of->row.value_size);
    for (uint32_t offset = 0; offset < value->size; offset += CHUNK_BYTES) {
        chunk_key(table, partition, of, offset);
        if (!read_chunk(table, value, offset)) {
            blob_release(value);
            return NULL;
        }
    }
    return value;
}

void value_write(struct table *table, uint32_t partition, const struct scanned_row *of)
{
    for (uint32_t offset = 0; offset < of->row.value_size; offset += CHUNK_BYTES) {
        chunk_key(table, partition, of, offset);
        put_packed(
            table, TABLE_VALUES,
            reader_of(of->row.value + offset, MIN(of->row.value_size - offset, CHUNK_BYTES)));
    }
}

void value_remove(struct table *table, uint32_t partition, const struct scanned_row *of,
                  uint32_t kept_bytes)
{
    for (uint32_t offset = roundup(kept_bytes, CHUNK_BYTES); offset < of->row.value_size;
         offset += CHUNK_BYTES) {
        chunk_key(table, partition, of, offset);
        table->engine->remove(table->engine, TABLE_VALUES, &table->key);
    }
}

static bool read_numbered(struct table *table, uint32_t partition, struct reader *in)
{
    key_start(table, partition);
    if (!seek_exactly(table, TABLE_PARTITIONS))
        return false;
    *in = reader_of(table->packed.bytes, table->packed.size);
    return true;
}

static void check_read(struct table *table, const struct reader *in)
{
    if (in->failed || in->left)
        table->engine->damaged(table->engine, TABLE_PARTITIONS);
}

/* Stores `table->packed`, which must be built first. */
static void write_numbered(struct table *table, uint32_t partition)
{
    key_start(table, partition);
    table->engine->put(table->engine, TABLE_PARTITIONS, &table->key, &table->packed);
}

bool partition_read(struct table *table, uint32_t partition, struct partition_record *record)
{
    *record = (struct partition_record){.oldest = NO_STAMPS};
    struct reader in;
    if (!read_numbered(table, partition, &in))
        return false;
    struct store_summary *summary = &record->summary;
    record->floors.rows = reader_u64(&in);
    record->floors.tombstones = reader_u64(&in);
    record->oldest.rows = reader_u64(&in);
    record->oldest.tombstones = reader_u64(&in);
    summary->items = reader_u64(&in);
    summary->tombstones = reader_u64(&in);
    summary->expiring = reader_u64(&in);
    summary->bytes = reader_u64(&in);
    for (unsigned leaf = 0; leaf < STORE_LEAVES && (summary->items || summary->tombstones); leaf++)
        summary->leaves[leaf] = reader_u64(&in);
    size_t state_size = MIN(in.left, STORE_STATE_MAX_BYTES);
    record->state = reader_of(reader_bytes(&in, state_size), state_size);
    check_read(table, &in);
    return true;
}

void partition_write(struct table *table, uint32_t partition, const struct partition_record *record)
{
    const struct store_summary *summary = &record->summary;
    struct buffer *out = &table->packed;
    out->size = 0;
    buffer_put_u64(out, record->floors.rows);
    buffer_put_u64(out, record->floors.tombstones);
    buffer_put_u64(out, record->oldest.rows);
    buffer_put_u64(out, record->oldest.tombstones);
    buffer_put_u64(out, summary->items);
    buffer_put_u64(out, summary->tombstones);
    buffer_put_u64(out, summary->expiring);
    buffer_put_u64(out, summary->bytes);
    for (unsigned leaf = 0; leaf < STORE_LEAVES && (summary->items || summary->tombstones); leaf++)
        buffer_put_u64(out, summary->leaves[leaf]);
    buffer_put(out, record->state.next, record->state.left);
    write_numbered(table, partition);
}

static void remove_range(struct table *table, enum table_file file, uint32_t partition)
{
    key_start(table, partition);
    while (seek_within(table, file, partition))
        table->engine->remove(table->engine, file, &table->key);
}

void partition_remove_rows(struct table *table, uint32_t partition)
{
    remove_range(table, table_file_of(table, partition), partition);
    remove_range(table, TABLE_VALUES, partition);
}

bool table_read_header(struct table *table, struct table_header *header)
{
    struct reader in;
    if (!read_numbered(table, HEADER_PARTITION, &in))
        return false;
    header->position = reader_u64(&in);
    header->hash_seed = reader_u64(&in);
    header->partitions = reader_u32(&in);
    header->memory_only = reader_u8(&in);
    check_read(table, &in);
    return true;
}

void table_write_header(struct table *table, const struct table_header *header)
{
    struct buffer *out = &table->packed;
    out->size = 0;
    buffer_put_u64(out, header->position);
    buffer_put_u64(out, header->hash_seed);
    buffer_put_u32(out, header->partitions);
    buffer_put_u8(out, header->memory_only);
    write_numbered(table, HEADER_PARTITION);
}

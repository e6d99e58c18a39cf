#include "table/record.h"

#include <sys/param.h>

/* In place of a partition's number. */
#define LEDGER_PARTITION (UINT16_MAX - 1)
#define HEADER_PARTITION UINT16_MAX
/* In a partition record's `items`. */
#define HAS_LOGGED_BYTES (UINT64_C(1) << 63)
#define KEY_BYTES_MAX (KEY_MAX_BYTES + 16)

void key_append(struct table *table, uint64_t number, size_t size)
{
    number = htobe64(number);
    buffer_put(&table->key, (const uint8_t *)&number + sizeof number - size, size);
}

void key_start(struct table *table, uint64_t number, size_t size)
{
    table->key.size = 0;
    key_append(table, number, size);
}

uint64_t key_suffix(const struct table *table, size_t size)
{
    uint64_t number = 0;
    for (size_t at = table->key.size - size; at < table->key.size; at++)
        number = number << 8 | table->key.bytes[at];
    return number;
}

bool key_seek(struct table *table, enum table_file file, size_t prefix_size, struct buffer *value)
{
    uint8_t prefix[KEY_BYTES_MAX];
    memcpy(prefix, table->key.bytes, prefix_size);
    return table->engine->seek(table->engine, file, &table->key, value) &&
           table->key.size >= prefix_size && memcmp(table->key.bytes, prefix, prefix_size) == 0;
}

static bool read_numbered(struct table *table, uint32_t partition, struct reader *in)
{
    key_start(table, partition, 2);
    if (!key_seek(table, TABLE_PARTITIONS, 2, &table->record) || table->key.size != 2)
        return false;
    *in = reader_of(table->record.bytes, table->record.size);
    return true;
}

static void check_read(struct table *table, const struct reader *in)
{
    if (in->failed || in->left)
        table->engine->damaged(table->engine, TABLE_PARTITIONS);
}

/* Stores `table->record`, which must be built first. */
static void write_numbered(struct table *table, uint32_t partition)
{
    key_start(table, partition, 2);
    table->engine->put(table->engine, TABLE_PARTITIONS, &table->key, &table->record);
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
    record->logged_bytes = summary->items & HAS_LOGGED_BYTES ? reader_u64(&in) : 0;
    summary->items &= ~HAS_LOGGED_BYTES;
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
    struct buffer *out = &table->record;
    out->size = 0;
    buffer_put_u64(out, record->floors.rows);
    buffer_put_u64(out, record->floors.tombstones);
    buffer_put_u64(out, record->oldest.rows);
    buffer_put_u64(out, record->oldest.tombstones);
    buffer_put_u64(out, summary->items | (record->logged_bytes ? HAS_LOGGED_BYTES : 0));
    buffer_put_u64(out, summary->tombstones);
    buffer_put_u64(out, summary->expiring);
    buffer_put_u64(out, summary->bytes);
    if (record->logged_bytes)
        buffer_put_u64(out, record->logged_bytes);
    for (unsigned leaf = 0; leaf < STORE_LEAVES && (summary->items || summary->tombstones); leaf++)
        buffer_put_u64(out, summary->leaves[leaf]);
    buffer_put(out, record->state.next, record->state.left);
    write_numbered(table, partition);
}

void table_header_encode(struct buffer *out, const struct table_header *header)
{
    buffer_put_u64(out, header->position);
    buffer_put_u64(out, header->hash_seed);
    buffer_put_u32(out, header->partitions);
    buffer_put_u8(out, header->memory_only);
}

void table_header_decode(struct reader *in, struct table_header *header)
{
    header->position = reader_u64(in);
    header->hash_seed = reader_u64(in);
    header->partitions = reader_u32(in);
    header->memory_only = reader_u8(in);
}

bool table_read_header(struct table *table, struct table_header *header)
{
    struct reader in;
    if (!read_numbered(table, HEADER_PARTITION, &in))
        return false;
    table_header_decode(&in, header);
    check_read(table, &in);
    return true;
}

void table_write_header(struct table *table, const struct table_header *header)
{
    table->record.size = 0;
    table_header_encode(&table->record, header);
    write_numbered(table, HEADER_PARTITION);
}

static void range_key(struct table *table, uint32_t partition, uint32_t last)
{
    key_start(table, partition, 2);
    key_append(table, last, 4);
}

void range_read(struct table *table, uint32_t partition, uint32_t position,
                struct table_range *range)
{
    range->partition = partition;
    range->first = position;
    range->last = UINT32_MAX;
    range->garbage_bytes = range->run_count = 0;
    range_key(table, partition, position);
    if (!key_seek(table, TABLE_PARTITIONS, 2, &table->record))
        return;
    struct reader in = reader_of(table->record.bytes, table->record.size);
    uint32_t first = reader_u32(&in);
    if (first > position) {
        range->last = first - 1;
        return;
    }
    range->first = first;
    in.failed |= table->key.size != 2 + 4;
    range->last = (uint32_t)key_suffix(table, MIN(table->key.size, 4));
    range->garbage_bytes = reader_u32(&in);
    while (in.left && !in.failed && range->run_count < RUNS_MAX) {
        struct table_run *run = &range->runs[range->run_count++];
        run->serial = reader_u64(&in);
        run->bytes = reader_u32(&in);
        run->tier = reader_u8(&in);
    }
    check_read(table, &in);
}

void range_write(struct table *table, const struct table_range *range)
{
    range_key(table, range->partition, range->last);
    if (!range->run_count) {
        table->engine->remove(table->engine, TABLE_PARTITIONS, &table->key);
        return;
    }
    struct buffer *out = &table->record;
    out->size = 0;
    buffer_put_u32(out, range->first);
    buffer_put_u32(out, range->garbage_bytes);
    for (unsigned i = 0; i < range->run_count; i++) {
        buffer_put_u64(out, range->runs[i].serial);
        buffer_put_u32(out, range->runs[i].bytes);
        buffer_put_u8(out, range->runs[i].tier);
    }
    table->engine->put(table->engine, TABLE_PARTITIONS, &table->key, out);
}

static void ledger_key(struct table *table, uint64_t segment)
{
    key_start(table, LEDGER_PARTITION, 2);
    key_append(table, segment, 8);
}

void ledger_read(struct table *table)
{
    ledger_key(table, 0);
    while (key_seek(table, TABLE_PARTITIONS, 2, &table->record)) {
        struct reader in = reader_of(table->record.bytes, table->record.size);
        uint64_t live_bytes = reader_u64(&in);
        in.failed |= table->key.size != 2 + 8;
        check_read(table, &in);
        uint64_t segment = key_suffix(table, 8);
        ledger_restore(table->log.ledger, segment, live_bytes);
        ledger_key(table, segment + 1);
    }
}

void ledger_write(struct table *table)
{
    for (size_t i = 0; i < table->log.ledger->count; i++) {
        struct log_segment *segment = &table->log.ledger->segments[i];
        if (!segment->unsaved)
            continue;
        segment->unsaved = false;
        ledger_key(table, segment->number);
        table->record.size = 0;
        buffer_put_u64(&table->record, segment->live_bytes);
        if (segment->live_bytes)
            table->engine->put(table->engine, TABLE_PARTITIONS, &table->key, &table->record);
        else
            table->engine->remove(table->engine, TABLE_PARTITIONS, &table->key);
    }
}

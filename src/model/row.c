#include "model/row.h"

enum {
    HAS_CAS = 1 << 5,
    HAS_FLAGS = 1 << 6,
    HAS_EXPIRY = 1 << 7,
    KNOWN_MARKS = ROW_TOMBSTONE | ROW_STALE | ROW_WON | ROW_SIBLINGS | ROW_INTERNAL,
    BORN_BYTES = 6,
    HEADER_MAX_BYTES = 35,
};

/* Stores eight bytes and keeps `size` of them. */
static uint8_t *put(uint8_t *next, uint64_t value, size_t size)
{
    value = htole64(value);
    memcpy(next, &value, sizeof value);
    return next + size;
}

void row_encode_header(struct buffer *out, const struct row *row)
{
    unsigned marks = row->marks | (row->cas != row->stamp ? HAS_CAS : 0) |
                     (row->flags ? HAS_FLAGS : 0) | (row->expires_s ? HAS_EXPIRY : 0);
    uint8_t *next = buffer_reserve(out, HEADER_MAX_BYTES + sizeof(uint64_t));
    next = put(next, marks, 1);
    next = put(next, row->stamp, 8);
    next = put(next, row->born, BORN_BYTES);
    next = put(next, row->value_size, 4);
    next = put(next, row->cas, marks & HAS_CAS ? 8 : 0);
    next = put(next, row->flags, marks & HAS_FLAGS ? 4 : 0);
    next = put(next, row->expires_s, marks & HAS_EXPIRY ? 4 : 0);
    out->size = (size_t)(next - out->bytes);
}

void row_encode_without_value(struct buffer *out, const struct row *row)
{
    buffer_put_u8(out, row->key_size);
    buffer_put(out, row->key, row->key_size);
    row_encode_header(out, row);
}

void row_encode(struct buffer *out, const struct row *row)
{
    row_encode_without_value(out, row);
    buffer_put(out, row->value, row->value_size);
}

bool row_decode_header(struct reader *in, struct row *row)
{
    unsigned marks = reader_u8(in);
    row->marks = marks & KNOWN_MARKS;
    row->blob = NULL;
    row->stamp = reader_u64(in);
    row->born = reader_integer(in, BORN_BYTES);
    row->value_size = reader_u32(in);
    row->cas = marks & HAS_CAS ? reader_u64(in) : row->stamp;
    row->flags = marks & HAS_FLAGS ? reader_u32(in) : 0;
    row->expires_s = marks & HAS_EXPIRY ? reader_u32(in) : 0;
    in->failed |= row->stamp > INT64_MAX || row->value_size > VALUE_MAX_BYTES;
    return !in->failed;
}

bool row_decode_without_value(struct reader *in, struct row *row)
{
    row->key_size = reader_u8(in);
    row->key = reader_bytes(in, row->key_size);
    in->failed |= row->key_size == 0 || row->key_size > KEY_MAX_BYTES;
    row->value = NULL;
    return row_decode_header(in, row);
}

bool row_decode(struct reader *in, struct row *row)
{
    row_decode_without_value(in, row);
    row->value = reader_bytes(in, row->value_size);
    return !in->failed;
}

#include "model/delta.h"

void delta_encode(struct buffer *out, const struct row *row, const struct delta *delta)
{
    row_encode_without_value(out, row);
    buffer_put_u64(out, delta->base);
    buffer_put_u32(out, delta->prefix_size);
    buffer_put_u32(out, delta->suffix_size);
    buffer_put(out, delta->prefix, delta->prefix_size);
    buffer_put(out, delta->suffix, delta->suffix_size);
}

bool delta_decode(struct reader *in, struct row *row, struct delta *delta)
{
    row_decode_without_value(in, row);
    delta->blob = NULL;
    delta->base = reader_u64(in);
    delta->prefix_size = reader_u32(in);
    delta->suffix_size = reader_u32(in);
    delta->prefix = reader_bytes(in, delta->prefix_size);
    delta->suffix = reader_bytes(in, delta->suffix_size);
    in->failed |= !delta->base || delta->base >= row->stamp || (row->marks & ROW_TOMBSTONE) ||
                  delta_added_bytes(delta) > row->value_size;
    return !in->failed;
}

bool delta_fits(const struct delta *delta, const struct row *base, const struct row *row)
{
    return base->stamp == delta->base && !(base->marks & ROW_TOMBSTONE) &&
           base->value_size + delta_added_bytes(delta) == row->value_size;
}

static uint8_t *put(uint8_t *next, const uint8_t *bytes, size_t size)
{
    return size ? mempcpy(next, bytes, size) : next;
}

/* Into `bytes`, which have room for it. */
static void concatenate(const struct delta *delta, const struct row *base, uint8_t *bytes,
                        struct row *row)
{
    uint8_t *next = put(bytes, delta->prefix, delta->prefix_size);
    next = put(next, base->value, base->value_size);
    next = put(next, delta->suffix, delta->suffix_size);
    row->value = bytes;
    row->value_size = (uint32_t)(next - bytes);
}

void delta_apply(const struct delta *delta, const struct row *base, struct buffer *scratch,
                 struct row *row)
{
    row->value = base->value;
    row->blob = base->blob;
    row->value_size = base->value_size;
    if (!delta_added_bytes(delta))
        return;
    scratch->size = 0;
    concatenate(delta, base, buffer_reserve(scratch, base->value_size + delta_added_bytes(delta)),
                row);
    scratch->size = row->value_size;
    row->blob = NULL;
}

struct blob *delta_apply_shared(const struct delta *delta, const struct row *base,
                                struct buffer *scratch, struct blob *spare, struct row *row)
{
    size_t size = base->value_size + delta_added_bytes(delta);
    if (size < BLOB_MIN_BYTES || size == base->value_size) {
        delta_apply(delta, base, scratch, row);
        return NULL;
    }
    bool fits = spare && spare->size == size && spare->references == 1;
    row->blob = fits ? blob_retain(spare) : blob_new(size);
    concatenate(delta, base, row->blob->bytes, row);
    return row->blob;
}

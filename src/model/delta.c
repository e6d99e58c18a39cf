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

void delta_apply(const struct delta *delta, const struct row *base, struct buffer *scratch,
                 struct row *row)
{
    row->value = base->value;
    row->blob = base->blob;
    row->value_size = base->value_size;
    if (!delta_added_bytes(delta))
        return;
    scratch->size = 0;
    buffer_reserve(scratch, base->value_size + delta_added_bytes(delta));
    buffer_put(scratch, delta->prefix, delta->prefix_size);
    buffer_put(scratch, base->value, base->value_size);
    buffer_put(scratch, delta->suffix, delta->suffix_size);
    row->value = scratch->bytes;
    row->blob = NULL;
    row->value_size = (uint32_t)scratch->size;
}

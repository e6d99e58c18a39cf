#include "ring/view/record.h"

#include "ring/wire/fields.h"

#define RECORD_MAGIC 0x47524352 /* "RCRG" */
#define RECORD_VERSION 2        /* in 1, a member's info says nothing of eviction */
#define CHECKSUM_BYTES 8

void record_encode(struct buffer *out, const struct ring_identity *identity,
                   const struct ring_view *view, const struct buffer *unseen)
{
    size_t start = out->size;
    buffer_put_u32(out, RECORD_MAGIC);
    buffer_put_u16(out, RECORD_VERSION);
    wire_put_identity(out, identity);
    view_put_buckets(out, view, VIEW_ALL_BUCKETS);
    buffer_put(out, unseen->bytes, unseen->size);
    buffer_put_u64(out, XXH3_64bits(out->bytes + start, out->size - start));
}

const char *record_decode(struct reader record, struct ring_identity *identity,
                          struct ring_view *view)
{
    static const char damaged[] = "is damaged";
    const uint8_t *start = record.next;
    if (reader_u32(&record) != RECORD_MAGIC || record.left < 2 + CHECKSUM_BYTES)
        return damaged;
    unsigned version = reader_u16(&record);
    if (!version || version > RECORD_VERSION)
        return "has a format that this version of ringcached does not know";
    record.left -= CHECKSUM_BYTES;
    struct reader checksum = reader_of(record.next + record.left, CHECKSUM_BYTES);
    uint64_t expected = XXH3_64bits(start, (size_t)(checksum.next - start));
    if (reader_u64(&checksum) != expected)
        return damaged;
    wire_get_identity(&record, identity);
    if (record.failed || !identity->ring_id || !view_merge(view, record))
        return damaged;
    view_replay(view, identity);
    const struct member *self = view_find(view, identity->self);
    return self && self->known ? NULL : "does not list this node";
}

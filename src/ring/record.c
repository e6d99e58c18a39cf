#include "ring/record.h"

#include "ring/wire.h"

#define RECORD_MAGIC 0x47524352 /* "RCRG" */
#define RECORD_VERSION 2        /* 1 has no evicting cards */
#define CHECKSUM_BYTES 8

void record_encode(struct buffer *out, const struct ring_shape *shape, const struct roster *roster,
                   const struct buffer *news)
{
    size_t start = out->size;
    buffer_put_u32(out, RECORD_MAGIC);
    buffer_put_u16(out, RECORD_VERSION);
    wire_put_shape(out, shape);
    roster_put_buckets(out, roster, ROSTER_ALL_BUCKETS);
    buffer_put(out, news->bytes, news->size);
    buffer_put_u64(out, XXH3_64bits(out->bytes + start, out->size - start));
}

const char *record_decode(struct reader record, struct ring_shape *shape, struct roster *roster)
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
    wire_shape(&record, shape);
    if (record.failed || !shape->ring_id || !roster_merge(roster, record))
        return damaged;
    roster_replay(roster, shape);
    const struct member *self = roster_find(roster, shape->self);
    return self && self->known ? NULL : "does not list this node";
}

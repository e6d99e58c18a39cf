#include "table/pack.h"

#include <lz4.h>

#define UNPACKED_MAX_BYTES (16u << 20)
/* After bytes that LZ4 did not shrink by a quarter, so many are stored without trying. */
#define SKIPS 15
/* Fewer than this are not worth a read of their own. */
#define LOGGED_MIN_BYTES 192

enum table_packing {
    PACKED_PLAIN,
    PACKED_LZ4,
    PACKED_POINTER,
};

bool pack_compress(struct packer *packer, struct reader in, struct buffer *out)
{
    if (packer->skips) {
        packer->skips--;
        return false;
    }
    size_t room = in.left - in.left / 4 - 1;
    int size = LZ4_compress_default((const char *)in.next, (char *)buffer_reserve(out, room),
                                    (int)in.left, (int)room);
    out->size += (size_t)size;
    packer->skips = size > 0 ? 0 : SKIPS;
    return size > 0;
}

bool pack_expand(struct reader in, void *bytes, size_t size)
{
    return LZ4_decompress_safe((const char *)in.next, bytes, (int)in.left, (int)size) == (int)size;
}

bool pack_fetch(struct table *table, const struct log_pointer *pointer, void *bytes)
{
    if (data_log_read(&table->log, pointer, bytes))
        return true;
    if (!table->racing)
        table->log.files->damaged(table->log.files, pointer->segment);
    table->raced = true;
    return false;
}

void pack_pointer(struct buffer *out, const struct log_pointer *pointer)
{
    buffer_put_u8(out, PACKED_POINTER);
    log_pointer_encode(out, pointer);
}

void pack(struct table *table, enum log_stream stream, struct reader in, struct buffer *out)
{
    struct buffer *packed = &table->packed;
    packed->size = 0;
    buffer_put_u8(packed, PACKED_LZ4);
    buffer_put_u32(packed, (uint32_t)in.left);
    if (in.left < LOGGED_MIN_BYTES || !pack_compress(&table->block_packer, in, packed)) {
        packed->size = 0;
        buffer_put_u8(packed, PACKED_PLAIN);
        buffer_put(packed, in.next, in.left);
    }
    if (packed->size < LOGGED_MIN_BYTES) {
        buffer_put(out, packed->bytes, packed->size);
    } else {
        struct log_pointer pointer =
            data_log_append(&table->log, stream, packed->bytes, packed->size);
        pack_pointer(out, &pointer);
    }
}

bool pack_get_pointer(struct reader packed, struct log_pointer *pointer)
{
    if (reader_u8(&packed) != PACKED_POINTER)
        return false;
    *pointer = log_pointer_decode(&packed);
    return !packed.failed;
}

struct reader unpack(struct table *table, enum table_file file, struct reader packed,
                     struct buffer *fetched, struct buffer *unpacked)
{
    struct log_pointer pointer;
    if (pack_get_pointer(packed, &pointer)) {
        packed = reader_of(buffer_reserve(fetched, pointer.size), pointer.size);
        if (!pack_fetch(table, &pointer, fetched->bytes))
            return (struct reader){0};
    }
    unsigned packing = reader_u8(&packed);
    if (packing == PACKED_PLAIN && !packed.failed)
        return packed;
    uint32_t size = reader_u32(&packed);
    if (packing != PACKED_LZ4 || packed.failed || size > UNPACKED_MAX_BYTES ||
        !pack_expand(packed, buffer_reserve(unpacked, size), size))
        table->engine->damaged(table->engine, file);
    return reader_of(unpacked->bytes, size);
}

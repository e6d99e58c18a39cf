#include "core/protocol/prefix_flush.h"

#include <sys/param.h>

void prefix_name_encode(struct buffer *out, struct prefix_name name)
{
    buffer_put_u8(out, name.size);
    buffer_put_u64(out, name.hash);
}

struct prefix_name prefix_name_decode(struct reader *in)
{
    struct prefix_name name = {.size = reader_u8(in)};
    name.hash = reader_u64(in);
    return name;
}

void prefix_flush_encode(struct buffer *out, const struct prefix_flush *flush)
{
    prefix_name_encode(out, flush->name);
    buffer_put_u64(out, flush->stamp);
    buffer_put_u32(out, (uint32_t)flush->born);
    buffer_put_u16(out, (uint16_t)(flush->born >> 32));
}

static struct reader entry_at(struct prefix_flushes list, size_t index)
{
    return reader_of(list.bytes + index * PREFIX_FLUSH_BYTES, PREFIX_FLUSH_BYTES);
}

struct prefix_flush prefix_flush_at(struct prefix_flushes list, size_t index)
{
    struct reader in = entry_at(list, index);
    struct prefix_flush flush = {.name = prefix_name_decode(&in)};
    flush.stamp = reader_u64(&in);
    flush.born = reader_integer(&in, 6);
    return flush;
}

static struct prefix_name name_at(struct prefix_flushes list, size_t index)
{
    struct reader in = entry_at(list, index);
    return prefix_name_decode(&in);
}

static bool precedes(struct prefix_name one, struct prefix_name other)
{
    return one.size != other.size ? one.size < other.size : one.hash < other.hash;
}

/* Moves `*at` on to where the name belongs. True if it is there. */
static bool seek(struct prefix_flushes list, struct prefix_name name, size_t *at)
{
    for (size_t end = list.count; *at < end;) {
        size_t middle = (*at + end) / 2;
        if (precedes(name_at(list, middle), name))
            *at = middle + 1;
        else
            end = middle;
    }
    return *at < list.count && !precedes(name, name_at(list, *at));
}

bool prefix_flushes_valid(struct prefix_flushes list)
{
    for (size_t i = 0; i < list.count; i++) {
        struct prefix_name name = name_at(list, i);
        if (!name.size || name.size > KEY_MAX_BYTES || (i && !precedes(name_at(list, i - 1), name)))
            return false;
    }
    return list.count <= PREFIX_FLUSHES_MAX;
}

void prefix_flushes_add(struct buffer *list, struct prefix_flush flush)
{
    size_t at = 0, size = list->size;
    bool found = seek(prefix_flushes_in(list), flush.name, &at);
    size_t start = at * PREFIX_FLUSH_BYTES;
    buffer_reserve(list, PREFIX_FLUSH_BYTES);
    if (found) {
        uint64_t born = prefix_flush_at(prefix_flushes_in(list), at).born;
        flush.born = MAX(flush.born, born);
    } else {
        memmove(list->bytes + start + PREFIX_FLUSH_BYTES, list->bytes + start, size - start);
        size += PREFIX_FLUSH_BYTES;
    }
    list->size = start;
    prefix_flush_encode(list, &flush);
    list->size = size;
}

struct prefix_flush prefix_flushes_over(struct prefix_flushes list, uint64_t seed,
                                        const uint8_t *key, size_t size)
{
    struct prefix_flush latest = {0};
    for (size_t at = 0; at < list.count && name_at(list, at).size <= size;) {
        uint8_t length = name_at(list, at).size;
        if (seek(list, (struct prefix_name){key_hash(seed, key, length), length}, &at)) {
            struct prefix_flush flush = prefix_flush_at(list, at);
            latest.stamp = MAX(latest.stamp, flush.stamp);
            latest.born = MAX(latest.born, flush.born);
        }
        seek(list, (struct prefix_name){0, length + 1}, &at);
    }
    return latest;
}

#include "core/protocol/prefix_floor.h"

#define BORN_BYTES 6

void prefix_floor_encode(struct buffer *out, struct prefix_floor floor)
{
    buffer_put_u8(out, (uint8_t)floor.prefix.left);
    buffer_put(out, floor.prefix.next, floor.prefix.left);
    buffer_put(out, &(uint64_t){htole64(floor.born)}, BORN_BYTES);
}

struct prefix_floor prefix_floor_decode(struct reader *in)
{
    struct prefix_floor floor = {.prefix = reader_part(in, reader_u8(in))};
    floor.born = reader_integer(in, BORN_BYTES);
    return floor;
}

bool prefix_floors_valid(struct reader list)
{
    list.failed |= list.left > PREFIX_FLOORS_MAX_BYTES;
    while (list.left)
        if (!prefix_floor_decode(&list).prefix.left)
            return false;
    return !list.failed;
}

struct prefix_floor prefix_floors_over(struct reader list, const uint8_t *key, size_t size)
{
    struct prefix_floor longest = {.born = PREFIX_FLOOR_NONE};
    while (list.left) {
        struct prefix_floor floor = prefix_floor_decode(&list);
        if (floor.prefix.left > longest.prefix.left && floor.prefix.left <= size &&
            !memcmp(floor.prefix.next, key, floor.prefix.left))
            longest = floor;
    }
    return longest;
}

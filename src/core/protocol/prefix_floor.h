/*
 * The list in a state record of the floors on births that eviction has passed by.
 *
 *   {size:1 prefix born:6}
 *
 * A key goes by its longest prefix. Unlike flushed ones these are spelled out, since the list must
 * be crossed with policies that come after it.
 */
#ifndef CORE_PROTOCOL_PREFIX_FLOOR_H
#define CORE_PROTOCOL_PREFIX_FLOOR_H

#include "model/row.h"

#define PREFIX_FLOORS_MAX_BYTES 4096
#define PREFIX_FLOOR_NONE ((UINT64_C(1) << 48) - 1) /* above every birth */

struct prefix_floor {
    struct reader prefix;
    uint64_t born;
};

void prefix_floor_encode(struct buffer *out, struct prefix_floor floor);
struct prefix_floor prefix_floor_decode(struct reader *in);
bool prefix_floors_valid(struct reader list);
/* That of the key's longest prefix, or an empty prefix and PREFIX_FLOOR_NONE. */
struct prefix_floor prefix_floors_over(struct reader list, const uint8_t *key, size_t size);

#endif

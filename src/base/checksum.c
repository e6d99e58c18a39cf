#include "base/checksum.h"

#include <xxhash.h>
/* A library that chooses its code at run time installs this, which redefines the calls below. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include "base/check.h"

uint64_t checksum_of(const void *bytes, size_t size)
{
    return XXH3_64bits(bytes, size);
}

struct checksum *checksum_new(void)
{
    XXH3_state_t *state = XXH3_createState();
    CHECK(state);
    return (struct checksum *)state;
}

void checksum_free(struct checksum *checksum)
{
    XXH3_freeState((XXH3_state_t *)checksum);
}

void checksum_reset(struct checksum *checksum)
{
    XXH3_64bits_reset((XXH3_state_t *)checksum);
}

void checksum_add(struct checksum *checksum, const void *bytes, size_t size)
{
    XXH3_64bits_update((XXH3_state_t *)checksum, bytes, size);
}

uint64_t checksum_digest(const struct checksum *checksum)
{
    return XXH3_64bits_digest((const XXH3_state_t *)checksum);
}

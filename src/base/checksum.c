#include "base/checksum.h"

#include <xxhash.h>
/* A library that chooses its code at run time installs this, which redefines the call below. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

uint64_t checksum_of(const void *bytes, size_t size)
{
    return XXH3_64bits(bytes, size);
}

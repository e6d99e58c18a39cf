#include "daemon/allocator.h"

#ifdef HAVE_JEMALLOC
#include <jemalloc/jemalloc.h>

/*
 * Values and the disk's cache are allocated on one thread after another. With an arena for each
 * thread, each would keep its own peak.
 */
const char *malloc_conf = "narenas:1,dirty_decay_ms:1000,muzzy_decay_ms:0";

bool allocator_start(void)
{
    bool on = true;
    return mallctl("background_thread", NULL, NULL, &on, sizeof on) == 0;
}
#else
bool allocator_start(void)
{
    return true;
}
#endif

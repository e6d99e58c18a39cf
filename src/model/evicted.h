/* How the store and the core tell their host of each item that they evict. */
#ifndef MODEL_EVICTED_H
#define MODEL_EVICTED_H

#include <stdbool.h>
#include <stdint.h>

struct evicted_item {
    const uint8_t *key;
    uint32_t value_size;
    uint32_t now_s, expires_s; /* as in struct row */
    uint32_t idle_s;           /* since its last use that the evicting node knows of */
    uint8_t key_size;
    bool fetched;
};

struct eviction_observer {
    /* NULL while nobody watches. Any thread may change it. It must not call the node. */
    void (*_Atomic tell)(const struct evicted_item *item);
};

/* Accepts NULL. */
static inline bool evictions_observed(const struct eviction_observer *observer)
{
    return observer && observer->tell;
}

static inline void evictions_tell(const struct eviction_observer *observer,
                                  const struct evicted_item *item)
{
    void (*tell)(const struct evicted_item *) = observer ? observer->tell : 0;
    if (tell)
        tell(item);
}

#endif

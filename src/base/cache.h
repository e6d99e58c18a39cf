/* The processor's cache: its line size, and prefetching. */
#ifndef BASE_CACHE_H
#define BASE_CACHE_H

#define CACHE_LINE_BYTES 64

/* Without the asm, GCC takes a function that only prefetches for pure, and drops its calls. */
static inline void cache_prefetch(const void *address)
{
    __builtin_prefetch(address);
    __asm__ volatile("");
}

#endif

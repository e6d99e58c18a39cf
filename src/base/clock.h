/* The system's clocks. Inline, so that the layer check sees a use of them in the core. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <time.h>

#include "base/instant.h"

static inline uint64_t clock_us(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND_US + (uint64_t)time.tv_nsec / 1000;
}

static inline uint64_t instant_steady_us(void)
{
    return clock_us(CLOCK_BOOTTIME);
}

static inline struct instant instant_now(void)
{
    return (struct instant){.steady_us = instant_steady_us(), .wall_us = clock_us(CLOCK_REALTIME)};
}

#endif

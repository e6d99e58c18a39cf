/* The longest recent delay of some kind. It fades, so that a calm ring finds failures soon again.
 */
#ifndef RING_LOCAL_DELAY_H
#define RING_LOCAL_DELAY_H

#include "base/instant.h"

/* A longer one was a failure, and says nothing about load. */
#define DELAY_MAX_US (1500 * MILLISECOND_US)
#define DELAY_FADES_US (10 * SECOND_US)

/* All zeroes is none. */
struct recent_delay {
    uint64_t length_us, ended_us;
};

static inline uint64_t recent_delay_us(const struct recent_delay *delay, uint64_t now_us)
{
    uint64_t age_us = now_us - delay->ended_us;
    return age_us < DELAY_FADES_US ? delay->length_us * (DELAY_FADES_US - age_us) / DELAY_FADES_US
                                   : 0;
}

static inline void recent_delay_note(struct recent_delay *delay, uint64_t length_us,
                                     uint64_t now_us)
{
    if (length_us <= DELAY_MAX_US && length_us > recent_delay_us(delay, now_us))
        *delay = (struct recent_delay){length_us, now_us};
}

#endif

/* Time as a value, for code that may not read a clock. */
#ifndef BASE_INSTANT_H
#define BASE_INSTANT_H

#include <stdint.h>

#define MILLISECOND_US UINT64_C(1000)
#define SECOND_US UINT64_C(1000000)

/* One reading of both clocks. The core never reads a clock; it is handed these. */
struct instant {
    uint64_t steady_us; /* above 0, never steps, and counts through a suspend: timeouts, leases */
    uint64_t wall_us;   /* since 1970; may be wrong and may jump */
};

#endif

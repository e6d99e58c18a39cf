/* The bounds that the ring keeps its clocks to. ring/ring_time.h explains the clocks. */
#ifndef RING_API_TIME_H
#define RING_API_TIME_H

#include "base/instant.h"

/* A wall clock this far from the median is reported. */
#define RING_SKEW_WARNING_US (2 * SECOND_US)
#define RING_TIME_RECORD_INTERVAL_US SECOND_US

#endif

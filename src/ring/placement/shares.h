/* Divides totals by weight within bounds, in integers, so that every machine gets one answer. */
#ifndef RING_PLACEMENT_SHARES_H
#define RING_PLACEMENT_SHARES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct share_part {
    uint64_t weight; /* weight times its group's total must fit 63 bits */
    uint64_t least, most;
    uint32_t group;
    uint64_t share; /* out, rounded down */
    bool fixed;     /* scratch */
};

/* Divides totals[g] among the parts of group g, whose bounds must allow that. */
void shares_divide(struct share_part *parts, size_t count, const uint64_t *totals, size_t groups);

#endif

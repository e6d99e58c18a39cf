/*
 * Finds the first slot in a node's list that fits, as a plain scan would, but remembers those that
 * did not. Balancing asks the same few questions once for each move, and would otherwise take time
 * that grows with the square of the partitions.
 */
#ifndef RING_PLACEMENT_CANDIDATES_H
#define RING_PLACEMENT_CANDIDATES_H

#include <stdbool.h>
#include <stdint.h>

/* All zeroes remembers nothing. */
struct candidates {
    struct candidate_set **sets; /* by question; NULL where nothing is known */
    uint32_t questions;
};

struct candidate_question {
    uint32_t number, count; /* which question this is, and of how many */
    /* Its answer may change only for a position that is then reopened. */
    bool (*fits)(const void *context, uint32_t position);
    const void *context;
};

/* The first position from `from` to before `until` that fits, in a list of `size`; else `until`. */
uint32_t candidates_first(struct candidates *candidates, const struct candidate_question *question,
                          uint32_t size, uint32_t from, uint32_t until);
void candidates_reopen(struct candidates *candidates, uint32_t position);
/* Before the questions change their meaning or number. Frees all. */
void candidates_forget(struct candidates *candidates);

#endif

/* What a run saw, and its report. All zeroes is empty. */
#ifndef LOAD_TALLY_H
#define LOAD_TALLY_H

#include <stdbool.h>
#include <stddef.h>

#include "base/histogram.h"

struct latencies {
    struct histogram histogram;
    uint64_t max_us;
};

struct tally {
    /* Counts of keys. A request that gets an error reply or none counts each key as an error. */
    uint64_t hits, misses, done, refused, errors, wrong;
    uint64_t absent; /* misses that the plan meant; `misses` leaves them out */
    char first_error[100];
    struct latencies reads, writes; /* of whole requests */
};

void tally_latency(struct tally *tally, bool read, uint64_t duration_us);
/* Keeps the first reason that it is given. */
void tally_explain(struct tally *tally, const void *reason, size_t size);
/* One line of JSON on standard output. */
void tally_print(const struct tally *tally, double seconds);

#endif

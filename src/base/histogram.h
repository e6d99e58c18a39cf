/* Counts of durations, in buckets an eighth of a power of two wide. All zeroes is empty. */
#ifndef BASE_HISTOGRAM_H
#define BASE_HISTOGRAM_H

#include <stdint.h>

#define HISTOGRAM_BUCKETS 200 /* the last one takes everything from two minutes up */

struct histogram {
    uint64_t count;
    uint64_t sum_us;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_record(struct histogram *histogram, uint64_t duration_us, uint64_t times);
void histogram_add(struct histogram *histogram, const struct histogram *other);
/* `other` must have been added before. */
void histogram_subtract(struct histogram *histogram, const struct histogram *other);
/* The longest duration that the bucket counts. */
uint64_t histogram_bucket_limit_us(unsigned bucket);
/* The limit of the bucket that holds the quantile; 0 when empty. */
uint64_t histogram_quantile_us(const struct histogram *histogram, double quantile);

#endif

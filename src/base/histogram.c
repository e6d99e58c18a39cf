#include "base/histogram.h"

static unsigned bucket_of(uint64_t duration_us)
{
    if (duration_us < 8)
        return (unsigned)duration_us;
    unsigned shift = 60 - (unsigned)__builtin_clzll(duration_us);
    unsigned bucket = shift * 8 + (unsigned)(duration_us >> shift);
    return bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1;
}

void histogram_record(struct histogram *histogram, uint64_t duration_us, uint64_t times)
{
    histogram->count += times;
    histogram->sum_us += duration_us * times;
    histogram->buckets[bucket_of(duration_us)] += times;
}

void histogram_add(struct histogram *histogram, const struct histogram *other)
{
    histogram->count += other->count;
    histogram->sum_us += other->sum_us;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        histogram->buckets[i] += other->buckets[i];
}

void histogram_subtract(struct histogram *histogram, const struct histogram *other)
{
    histogram->count -= other->count;
    histogram->sum_us -= other->sum_us;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        histogram->buckets[i] -= other->buckets[i];
}

uint64_t histogram_bucket_limit_us(unsigned bucket)
{
    return bucket < 8 ? bucket : ((UINT64_C(9) + bucket % 8) << (bucket / 8 - 1)) - 1;
}

uint64_t histogram_quantile_us(const struct histogram *histogram, double quantile)
{
    uint64_t seen = 0;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if (seen && (double)seen >= quantile * (double)histogram->count)
            return histogram_bucket_limit_us(i);
    }
    return 0;
}

#include "client/sampler.h"

#include <math.h>
#include <sys/param.h>

#include "base/instant.h"
#include "base/random.h"

#define REQUEST_COST_MIN 64
#define FAILURES_PER_SECOND 16
/* Once a second has had too many samples, each further step of so many covers as much again. */
#define STEP_SAMPLES 32

void sampler_init(struct sampler *sampler, uint64_t seed)
{
    sampler->request_cost = REQUEST_COST_MIN;
    sampler->random = seed;
    pthread_mutex_init(&sampler->mutex, NULL);
}

void sampler_destroy(struct sampler *sampler)
{
    pthread_mutex_destroy(&sampler->mutex);
}

/* Exponential gaps keep no step with a client's pattern, and may be drawn anew at any time. */
static void draw_gap(struct sampler *sampler)
{
    double uniform = ldexp((double)(random_next(&sampler->random) >> 11) + 1, -53);
    sampler->until_next = (int64_t)(-sampler->stride * log(uniform));
}

/* So that as much traffic as there has been since the last tick gives that many samples. */
static void tune(struct sampler *sampler, unsigned samples)
{
    double cost = MAX(sampler->bytes / MAX(sampler->requests, 1), REQUEST_COST_MIN);
    sampler->request_cost = (int64_t)cost;
    sampler->stride =
        sampler->requests > samples ? (sampler->requests * cost + sampler->bytes) / samples : 0;
}

double sampler_weigh(struct sampler *sampler, uint32_t value_bytes, bool failed)
{
    bool certain = failed && sampler->failures < FAILURES_PER_SECOND;
    if (!certain && sampler->until_next >= 0)
        return 0;
    double cost = (double)(sampler->request_cost + value_bytes);
    double weight = certain || sampler->stride == 0 ? 1 : -1 / expm1(-cost / sampler->stride);
    sampler->failures += certain;
    sampler->requests += weight;
    sampler->bytes += weight * value_bytes;
    if (++sampler->taken > SAMPLES_PER_SECOND && sampler->taken % STEP_SAMPLES == 0)
        tune(sampler, STEP_SAMPLES);
    draw_gap(sampler);
    return weight;
}

void sampler_add(struct sampler *sampler, const struct request_sample *sample)
{
    pthread_mutex_lock(&sampler->mutex);
    sampler->samples[sampler->count++ % SAMPLES_KEPT] = *sample;
    pthread_mutex_unlock(&sampler->mutex);
}

void sampler_tick(struct sampler *sampler)
{
    tune(sampler, SAMPLES_PER_SECOND);
    draw_gap(sampler);
    sampler->requests = sampler->bytes = 0;
    sampler->taken = sampler->failures = 0;
}

static uint64_t age_us(const struct sampler *sampler, uint64_t index, uint64_t now_us)
{
    return now_us - MIN(now_us, sampler->samples[index % SAMPLES_KEPT].steady_us);
}

/* With the mutex. */
static uint64_t first_within(const struct sampler *sampler, uint64_t now_us, uint64_t window_us)
{
    uint64_t first = sampler->count - MIN(sampler->count, SAMPLES_KEPT);
    while (first < sampler->count && age_us(sampler, first, now_us) > window_us)
        first++;
    return first;
}

uint64_t sampler_span_us(struct sampler *sampler, uint64_t now_us, uint64_t window_us)
{
    pthread_mutex_lock(&sampler->mutex);
    uint64_t first = first_within(sampler, now_us, window_us);
    uint64_t span_us = first < sampler->count ? age_us(sampler, first, now_us) : 0;
    pthread_mutex_unlock(&sampler->mutex);
    return span_us;
}

void sampler_copy(struct sampler *sampler, uint64_t now_us, uint64_t window_us, struct buffer *out)
{
    pthread_mutex_lock(&sampler->mutex);
    uint64_t first = first_within(sampler, now_us, window_us);
    double scale = 1;
    if (first && sampler->count - first == SAMPLES_KEPT)
        scale = (double)window_us / (double)MAX(age_us(sampler, first, now_us), SECOND_US);
    for (uint64_t i = first; i < sampler->count; i++) {
        struct request_sample sample = sampler->samples[i % SAMPLES_KEPT];
        sample.weight *= scale;
        buffer_put(out, &sample, sizeof sample);
    }
    pthread_mutex_unlock(&sampler->mutex);
}

/*
 * One worker's sample of the requests that it has answered, from which the busiest keys and clients
 * are estimated.
 *
 * A request's chance to be taken rises with its value's size, such that half of the samples go by
 * requests and half by bytes: a rare large value is seen, and hides no frequent small one. A sample
 * weighs the inverse of its chance, so sums of weights are unbiased. The chances follow the load,
 * to give about SAMPLES_PER_SECOND; below that rate every request is taken.
 */
#ifndef CLIENT_SAMPLER_H
#define CLIENT_SAMPLER_H

#include <pthread.h>

#include "model/row.h"

#define SAMPLES_KEPT 1024
#define SAMPLES_PER_SECOND 64
#define SAMPLE_CLIENT_MAX_BYTES 100

struct request_sample {
    uint64_t steady_us;
    double weight;
    uint32_t value_bytes;
    bool failed;
    uint8_t key_size, client_size;
    uint8_t key[KEY_MAX_BYTES];
    char client[SAMPLE_CLIENT_MAX_BYTES];
};

struct sampler {
    /* A request costs `request_cost` and its value's bytes. Samples are `stride` apart. */
    int64_t until_next, request_cost;
    double stride;
    uint64_t random;

    /* Since the last tick; the first two are estimates. */
    double requests, bytes;
    unsigned taken, failures;

    pthread_mutex_t mutex; /* of the rest */
    uint64_t count;
    struct request_sample samples[SAMPLES_KEPT];
};

/* It is all zeroes before. */
void sampler_init(struct sampler *sampler, uint64_t seed);
void sampler_destroy(struct sampler *sampler);

/* For every request. After true, sampler_weigh must follow. */
static inline bool sampler_count(struct sampler *sampler, uint32_t value_bytes)
{
    return (sampler->until_next -= sampler->request_cost + value_bytes) < 0;
}

/*
 * The weight of the request that was counted last; 0 if it is not to be added. Ask for every one
 * that failed: the first few of each second are all taken.
 */
double sampler_weigh(struct sampler *sampler, uint32_t value_bytes, bool failed);
void sampler_add(struct sampler *sampler, const struct request_sample *sample);
/* Once a second. */
void sampler_tick(struct sampler *sampler);

/* ---- Safe on any thread ---- */

/* The age of the oldest sample within the window; 0 if there is none. */
uint64_t sampler_span_us(struct sampler *sampler, uint64_t now_us, uint64_t window_us);
/* Appends the window's samples. If some are gone already, the rest weigh that much more. */
void sampler_copy(struct sampler *sampler, uint64_t now_us, uint64_t window_us, struct buffer *out);

#endif

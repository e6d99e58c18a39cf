/* Ranks the keys that the workers have sampled. */
#include <stdlib.h>

#include "admin/report.h"
#include "base/check.h"
#include "proto/control.h"

#define WINDOW_US (60 * SECOND_US)
#define KEYS_SHOWN 20

/* Keys point into the workers' samples, which stay put during a turn. */
struct hot_key {
    const uint8_t *key;
    size_t size;
    uint64_t count;
};

struct hot_key_samples {
    struct buffer samples;
    uint64_t now_us, span_us;
};

static void collect(void *context, const uint8_t *key, size_t size, uint64_t steady_us)
{
    struct hot_key_samples *sampling = context;
    uint64_t age_us = sampling->now_us > steady_us ? sampling->now_us - steady_us : 0;
    if (age_us > WINDOW_US)
        return;
    if (age_us > sampling->span_us)
        sampling->span_us = age_us;
    struct hot_key sample = {.key = key, .size = size, .count = 1};
    buffer_put(&sampling->samples, &sample, sizeof sample);
}

static int by_key(const void *left_sample, const void *right_sample)
{
    const struct hot_key *left = left_sample;
    const struct hot_key *right = right_sample;
    if (left->size != right->size)
        return left->size < right->size ? -1 : 1;
    return memcmp(left->key, right->key, left->size);
}

static int by_falling_count(const void *left_sample, const void *right_sample)
{
    const struct hot_key *left = left_sample;
    const struct hot_key *right = right_sample;
    if (left->count != right->count)
        return left->count > right->count ? -1 : 1;
    return by_key(left, right);
}

/* Leaves one sample for each key, the most frequent first, and returns how many. */
static size_t rank(struct hot_key *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, by_key);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++) {
        if (distinct && by_key(&samples[distinct - 1], &samples[i]) == 0)
            samples[distinct - 1].count++;
        else
            samples[distinct++] = samples[i];
    }
    qsort(samples, distinct, sizeof *samples, by_falling_count);
    return distinct;
}

json_t *report_hot_keys(const struct clients *clients)
{
    struct hot_key_samples sampling = {.now_us = instant_now().steady_us, .span_us = 1};
    buffer_reserve(&sampling.samples, sizeof(struct hot_key));
    clients_sampled_keys(clients, collect, &sampling);
    struct hot_key *samples = BUFFER_ITEMS(&sampling.samples, struct hot_key);
    size_t count = BUFFER_COUNT(&sampling.samples, struct hot_key);
    size_t distinct = rank(samples, count);

    json_t *keys = json_array();
    for (size_t i = 0; i < distinct && i < KEYS_SHOWN && samples[i].count > 1; i++) {
        uint64_t per_second = samples[i].count * KEY_SAMPLE_ONE_IN * SECOND_US / sampling.span_us;
        json_array_append_new(keys, json_pack("{so sI sI}", "key",
                                              control_text(samples[i].key, samples[i].size),
                                              "samples", (json_int_t)samples[i].count, "per_second",
                                              (json_int_t)per_second));
    }
    buffer_free(&sampling.samples);
    return json_pack("{sI si sI so}", "samples", (json_int_t)count, "one_in", KEY_SAMPLE_ONE_IN,
                     "span_us", (json_int_t)sampling.span_us, "keys", keys);
}

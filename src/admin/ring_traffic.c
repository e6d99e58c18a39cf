#include "admin/ring_traffic.h"

#include <stdlib.h>
#include <sys/param.h>

#include "admin/traffic.h"
#include "base/check.h"
#include "client/clients.h"
#include "ring/members.h"

#define WINDOW_US (VITALS_WINDOW_S * SECOND_US)
#define HOT_KEYS_WINDOW_US (60 * SECOND_US)
#define HOT_KEYS_SHOWN 20
/* However many ask. */
#define SUM_EVERY_US (500 * MILLISECOND_US)

struct ring_traffic {
    const struct daemon *daemon;
    struct event *sum;
    struct buffer own; /* encoded */
    uint64_t summed_us;
    bool wanted; /* by this node's operator */
    bool unsent;
};

/* Its policy's, or else up to its first delimiter but a leading one, as Django's keys have. */
static size_t prefix_size_of(const struct daemon *daemon, const struct request_sample *sample)
{
    size_t rule = clients_prefix_of(daemon->clients, sample->key, sample->key_size);
    if (rule != NO_PREFIX)
        return daemon->options->rules[rule].prefix_size;
    for (size_t i = 1; i < sample->key_size; i++)
        if (sample->key[i] == (uint8_t)*daemon->options->detail_delimiter)
            return i + 1;
    return 0;
}

static struct traffic own_traffic(const struct daemon *daemon, uint64_t now_us, uint64_t window_us)
{
    struct traffic own = {0};
    struct buffer copies = {0};
    struct sampler *sampler;
    for (unsigned worker = 0; (sampler = clients_sampler(daemon->clients, worker)); worker++) {
        copies.size = 0;
        sampler_copy(sampler, now_us, window_us, &copies);
        for (size_t i = 0; i < BUFFER_COUNT(&copies, struct request_sample); i++) {
            const struct request_sample *sample = &BUFFER_ITEMS(&copies, struct request_sample)[i];
            traffic_add(&own, sample, prefix_size_of(daemon, sample));
        }
    }
    buffer_free(&copies);
    return own;
}

static void on_sum(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct ring_traffic *traffic = context;
    traffic->summed_us = instant_steady_us();
    struct traffic own = own_traffic(traffic->daemon, traffic->summed_us, WINDOW_US);
    traffic->own.size = 0;
    traffic_encode(&own, &traffic->own);
    traffic_free(&own);
    traffic->wanted = false;
    traffic->unsent = true;
}

struct ring_traffic *ring_traffic_new(const struct daemon *daemon)
{
    struct ring_traffic *traffic = must_calloc(1, sizeof *traffic);
    traffic->daemon = daemon;
    traffic->sum = event_new(daemon->base, -1, 0, on_sum, traffic);
    CHECK(traffic->sum);
    return traffic;
}

void ring_traffic_free(struct ring_traffic *traffic)
{
    event_free(traffic->sum);
    buffer_free(&traffic->own);
    free(traffic);
}

static uint64_t own_age_us(const struct ring_traffic *traffic)
{
    return traffic->summed_us ? traffic->daemon->turns->now.steady_us - traffic->summed_us
                              : UINT64_MAX;
}

void ring_traffic_tick(struct ring_traffic *traffic, const struct ring_prefixes *prefixes)
{
    struct ring *ring = node_ring(traffic->daemon->turns->node);
    if (traffic->unsent && ring_details_wanted(ring)) {
        struct buffer details = {0};
        ring_prefixes_encode(prefixes, &details);
        buffer_put(&details, traffic->own.bytes,
                   MIN(traffic->own.size, RING_DETAILS_MAX_BYTES - details.size));
        ring_answer_details(ring, &details);
        buffer_free(&details);
    }
    traffic->unsent = false;
    if ((traffic->wanted || ring_details_wanted(ring)) && own_age_us(traffic) >= SUM_EVERY_US)
        event_active(traffic->sum, 0, 0);
}

struct ring_answers {
    struct traffic sum;
    int asked, answered;
    uint64_t age_us;
};

static void add_answer(struct ring_answers *answers, struct reader in, uint64_t age_us)
{
    answers->asked++;
    if (age_us > DETAILS_MAX_AGE_US)
        return;
    answers->answered++;
    answers->age_us = MAX(answers->age_us, age_us);
    traffic_merge(&answers->sum, in);
}

json_t *ring_traffic_report(struct ring_traffic *traffic)
{
    struct ring *ring = node_ring(traffic->daemon->turns->node);
    struct ring_answers answers = {0};
    add_answer(&answers, reader_of(traffic->own.bytes, traffic->own.size), own_age_us(traffic));
    struct ring_details details;
    for (size_t cursor = 0; ring_next_details(ring, &cursor, &details);) {
        ring_prefixes_take(&details.bytes);
        add_answer(&answers, details.bytes, details.age_us);
    }
    ring_ask_details(ring);
    traffic->wanted = true;

    json_t *report =
        json_pack("{sI si si sI}", "span_us", (json_int_t)WINDOW_US, "asked", answers.asked,
                  "answered", answers.answered, "age_us", (json_int_t)answers.age_us);
    json_object_update_new(report, traffic_report(&answers.sum));
    traffic_free(&answers.sum);
    return report;
}

json_t *ring_traffic_hot_keys(const struct daemon *daemon)
{
    uint64_t now_us = instant_steady_us(), span_us = SECOND_US;
    struct sampler *sampler;
    for (unsigned worker = 0; (sampler = clients_sampler(daemon->clients, worker)); worker++) {
        uint64_t own_us = sampler_span_us(sampler, now_us, HOT_KEYS_WINDOW_US);
        span_us = MAX(span_us, own_us);
    }
    struct traffic own = own_traffic(daemon, now_us, span_us);
    json_t *tables = traffic_report(&own), *keys = json_array();
    for (size_t i = 0; i < MIN(json_array_size(json_object_get(tables, "keys")), HOT_KEYS_SHOWN);
         i++) {
        json_t *key = json_array_get(json_object_get(tables, "keys"), i);
        uint64_t requests = (uint64_t)json_integer_value(json_object_get(key, "requests"));
        json_object_set_new(key, "per_second",
                            json_integer((json_int_t)(requests * SECOND_US / span_us)));
        json_array_append(keys, key);
    }
    json_t *report =
        json_pack("{sI sI sI sO so}", "samples", (json_int_t)own.total.samples, "one_in",
                  (json_int_t)MAX(own.total.requests / MAX(own.total.samples, 1), 1), "span_us",
                  (json_int_t)span_us, "total", json_object_get(tables, "total"), "keys", keys);
    json_decref(tables);
    traffic_free(&own);
    return report;
}

#include "admin/ring_prefixes.h"

#include <stdlib.h>

#include "admin/own_vitals.h"
#include "admin/prefix_readings.h"
#include "base/check.h"
#include "proto/control.h"

struct ring_prefixes {
    const struct daemon *daemon;
    uint64_t period;
    /* For each rule, its totals at the start of each of the last periods. */
    struct prefix_readings (*totals)[VITALS_SAMPLES];
};

struct ring_prefixes *ring_prefixes_new(const struct daemon *daemon)
{
    struct ring_prefixes *prefixes = must_calloc(1, sizeof *prefixes);
    prefixes->daemon = daemon;
    prefixes->totals = must_calloc(daemon->options->rule_count + 1, sizeof *prefixes->totals);
    return prefixes;
}

void ring_prefixes_free(struct ring_prefixes *prefixes)
{
    free(prefixes->totals);
    free(prefixes);
}

/* {size:1 prefix figure:8...}, with counters over the window. */
static struct buffer encode_own(const struct ring_prefixes *prefixes)
{
    const struct options *options = prefixes->daemon->options;
    struct buffer out = {0};
    for (size_t i = 0; i < options->rule_count; i++) {
        const struct policy_rule *rule = &options->rules[i];
        const struct prefix_readings *totals = prefixes->totals[i];
        const struct prefix_readings *latest = &totals[prefixes->period % VITALS_SAMPLES];
        const struct prefix_readings *oldest = &totals[(prefixes->period + 1) % VITALS_SAMPLES];
        if (sizeof(uint32_t) + out.size + 1 + rule->prefix_size + sizeof *latest >
            RING_DETAILS_MAX_BYTES)
            break;
        buffer_put_u8(&out, rule->prefix_size);
        buffer_put(&out, rule->prefix, rule->prefix_size);
#define PUT_FIGURE(name, kind, help) \
    buffer_put_u64(&out, latest->name - ((kind) == METRIC_COUNTER ? oldest->name : 0));
        PREFIX_METRICS(PUT_FIGURE)
    }
    return out;
}

void ring_prefixes_encode(const struct ring_prefixes *prefixes, struct buffer *details)
{
    struct buffer own = encode_own(prefixes);
    buffer_put_u32(details, (uint32_t)own.size);
    buffer_put(details, own.bytes, own.size);
    buffer_free(&own);
}

struct reader ring_prefixes_take(struct reader *details)
{
    size_t size = reader_u32(details);
    const uint8_t *bytes = reader_bytes(details, size);
    return reader_of(bytes, details->failed ? 0 : size);
}

void ring_prefixes_sample(struct ring_prefixes *prefixes, uint64_t period)
{
    const struct daemon *daemon = prefixes->daemon;
    for (size_t i = 0; i < daemon->options->rule_count; i++) {
        struct prefix_readings now;
        prefix_readings_take(&now, daemon, i);
        vitals_window_put(prefixes->totals[i], sizeof now, prefixes->period, period, &now);
    }
    prefixes->period = period;
}

static void add_figure(json_t *sum, const char *name, uint64_t value)
{
    uint64_t total = (uint64_t)json_integer_value(json_object_get(sum, name)) + value;
    json_object_set_new(sum, name, json_integer((json_int_t)total));
}

/* Nodes need not have the same policies. What is malformed is left out. */
static void add_details(json_t *sums, struct reader in)
{
    while (in.left) {
        size_t size = reader_u8(&in);
        const char *prefix = (const char *)reader_bytes(&in, size);
        struct prefix_readings figures;
#define GET_FIGURE(name, kind, help) figures.name = reader_u64(&in);
        PREFIX_METRICS(GET_FIGURE)
        if (in.failed)
            return;
        json_t *sum = json_object_getn(sums, prefix, size);
        if (!sum) {
            sum = json_pack("{so}", "prefix", control_text(prefix, size));
            json_object_setn_new_nocheck(sums, prefix, size, sum);
        }
#define ADD_FIGURE(name, kind, help) add_figure(sum, #name, figures.name);
        PREFIX_METRICS(ADD_FIGURE)
    }
}

json_t *ring_prefixes_report(const struct ring_prefixes *prefixes)
{
    struct ring *ring = node_ring(prefixes->daemon->turns->node);
    json_t *sums = json_object();
    struct buffer own = encode_own(prefixes);
    add_details(sums, reader_of(own.bytes, own.size));
    buffer_free(&own);

    int asked = 1, answered = 1;
    struct ring_details details;
    for (size_t cursor = 0; ring_next_details(ring, &cursor, &details); asked++)
        if (details.age_us <= DETAILS_MAX_AGE_US) {
            add_details(sums, ring_prefixes_take(&details.bytes));
            answered++;
        }
    ring_ask_details(ring);

    json_t *list = json_array();
    for (void *each = json_object_iter(sums); each; each = json_object_iter_next(sums, each))
        json_array_append(list, json_object_iter_value(each));
    json_decref(sums);
    return json_pack("{si si so}", "asked", asked, "answered", answered, "prefixes", list);
}

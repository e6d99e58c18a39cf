#include "admin/own_vitals.h"

#include <sys/param.h>

/* Sizes on disk creep even on an idle node, which would have its vitals sent again and again. */
#define DISK_GRAIN_BYTES 100000
#define FREE_GRAIN_BYTES 1000000

void vitals_window_put(void *samples, size_t size, uint64_t last, uint64_t period,
                       const void *sample)
{
    uint8_t *bytes = samples;
    /* Nothing was served in the periods that the node slept through. */
    for (uint64_t i = last + 1; i < MIN(period, last + VITALS_SAMPLES); i++)
        memcpy(bytes + i % VITALS_SAMPLES * size, bytes + last % VITALS_SAMPLES * size, size);
    memcpy(bytes + period % VITALS_SAMPLES * size, sample, size);
}

void own_vitals_sample(struct vitals_window *window, uint64_t period,
                       const struct client_metrics *clients)
{
    struct ring_vitals totals = {0};
#define TOTAL(name, metric) totals.name = clients->metric;
    VITALS_TRAFFIC(TOTAL)
    VITALS_FAILURES(TOTAL)
    vitals_window_put(window->totals, sizeof totals, window->period, period, &totals);
    window->period = period;
}

static uint64_t symptoms_of_links(const struct report_situation *situation)
{
    uint64_t symptoms = situation->primaries_overdue ? SYMPTOM_NO_PRIMARY : 0;
    for (size_t i = 0; i < situation->members.count; i++) {
        symptoms |= situation->presences[i] == PRESENCE_DOWN ? SYMPTOM_MEMBER_DOWN : 0;
        symptoms |= situation->presences[i] == PRESENCE_RELAYED ? SYMPTOM_RELAYED : 0;
    }
    if (situation->conflict)
        symptoms |= situation->conflict->of_this_ring ? SYMPTOM_RING_SPLIT : SYMPTOM_OTHER_RING;
    return symptoms;
}

static uint64_t symptoms_of(const struct report_situation *situation)
{
    const struct metric_readings *now = &situation->readings;
    bool at_limit = now->store.disk_full && !now->store.disk_low;
    bool slow =
        now->admission.threshold_us && now->admission.read_p99_us > now->admission.threshold_us;
    return symptoms_of_links(situation) | (situation->stopping ? SYMPTOM_STOPPING : 0) |
           (now->store.disk_low ? SYMPTOM_DISK_LOW : 0) |
           (now->process.memory_full ? SYMPTOM_MEMORY_FULL : 0) |
           (at_limit && situation->options->disk_limit_mb ? SYMPTOM_AT_DISK_LIMIT : 0) |
           (now->front.old_servers_down ? SYMPTOM_OLD_SERVER_DOWN : 0) |
           (now->front.old_servers_owed ? SYMPTOM_OLD_SERVER_OWED : 0) |
           (slow ? SYMPTOM_SLOW_READS : 0);
}

static void add_disk(struct ring_vitals *vitals, const struct store_metrics *store,
                     const struct options *options)
{
    uint64_t limit = options->disk_limit_mb << 20, free_bytes = store->disk_free_bytes;
    if (limit)
        free_bytes = MIN(free_bytes, limit - MIN(limit, store->disk_bytes));
    vitals->disk_bytes = roundup(store->disk_bytes, DISK_GRAIN_BYTES);
    vitals->disk_free_bytes = free_bytes - free_bytes % FREE_GRAIN_BYTES;
}

struct ring_vitals own_vitals(const struct vitals_window *window,
                              const struct report_situation *situation)
{
    const struct metric_readings *now = &situation->readings;
    const struct ring_vitals *latest = &window->totals[window->period % VITALS_SAMPLES];
    const struct ring_vitals *oldest = &window->totals[(window->period + 1) % VITALS_SAMPLES];
    struct ring_vitals vitals = {.symptoms = symptoms_of(situation),
                                 .quorums = options_quorums(situation->options),
                                 .connections = now->clients.curr_connections,
                                 .read_p99_us = now->admission.read_p99_us,
                                 .ram_bytes = now->store.ram_bytes,
                                 .ram_limit_bytes = now->store.ram_limit_bytes};
#define SAMPLED(name, metric) vitals.name = latest->name - oldest->name;
#define CURRENT(name, metric) vitals.name = now->clients.metric - oldest->name;
    VITALS_TRAFFIC(SAMPLED)
    VITALS_FAILURES(CURRENT)
    if (!situation->options->memory_only)
        add_disk(&vitals, &now->store, situation->options);
    return vitals;
}

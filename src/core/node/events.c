#include "core/node/events.h"

#include "base/check.h"
#include "ring/ring.h"

#define LOG_EVERY_US SECOND_US
/* Of what goes on for as long as its cause does. */
#define REPEAT_EVERY_US (60 * SECOND_US)
#define COUNTER(name) offsetof(struct node_metrics, name)

static const struct event_kind {
    size_t counter;
    enum log_level level;
    bool lasts;
    const char *before, *after;
} events[] = {
    {COUNTER(handovers), LOG_LEVEL_INFO, false, "handed over", "partitions"},
    {COUNTER(step_downs), LOG_LEVEL_WARNING, false, "ceased to be primary of", "partitions"},
    {COUNTER(elections_won), LOG_LEVEL_INFO, false, "was elected primary of", "partitions"},
    {COUNTER(refills), LOG_LEVEL_INFO, false, "was filled with", "partitions"},
    {COUNTER(evicted_items), LOG_LEVEL_INFO, true, "evicted", "items"},
    {COUNTER(degraded_writes), LOG_LEVEL_WARNING, true, "took", "writes without a majority"},
    {COUNTER(hints_delivered), LOG_LEVEL_INFO, true, "handed off", "hints"},
    {COUNTER(forced_collections), LOG_LEVEL_WARNING, true,
     "reached --tombstone-limit, and collected", "times without a member"},
    {COUNTER(quorum_errors), LOG_LEVEL_WARNING, true, "refused", "requests for want of a quorum"},
};

_Static_assert(COUNT_OF(events) == EVENT_KINDS, "each event has its place in the log's state");

void events_log(const struct node *node, struct event_log *log, const struct node_metrics *metrics)
{
    uint64_t now_us = node->now.steady_us;
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        const struct event_kind *event = &events[i];
        uint64_t total;
        memcpy(&total, (const char *)metrics + event->counter, sizeof total);
        if (total == log->logged[i].total || now_us < log->logged[i].next_us)
            continue;
        ring_log(node->ring, event->level, "%s %" PRIu64 " %s", event->before,
                 total - log->logged[i].total, event->after);
        log->logged[i].total = total;
        log->logged[i].next_us = now_us + (event->lasts ? REPEAT_EVERY_US : LOG_EVERY_US);
    }
}

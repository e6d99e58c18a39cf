#include "core/node/events.h"

#include "base/check.h"
#include "core/replica/partition.h"
#include "ring/ring.h"

#define LOG_EVERY_US SECOND_US
/* Of what goes on for as long as its cause does. */
#define REPEAT_EVERY_US (60 * SECOND_US)
/* Between two ticks. Peers take a node for down a little sooner. */
#define HELD_UP_US (500 * MILLISECOND_US)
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

static void log_counts(const struct node *node, struct event_log *log, bool paced)
{
    uint64_t now_us = node->now.steady_us;
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        const struct event_kind *event = &events[i];
        uint64_t total;
        memcpy(&total, (const char *)&node->counters + event->counter, sizeof total);
        if (total == log->logged[i].total ||
            ((paced || event->lasts) && now_us < log->logged[i].next_us))
            continue;
        ring_log(node->ring, event->level, "%s %" PRIu64 " %s", event->before,
                 total - log->logged[i].total, event->after);
        log->logged[i].total = total;
        log->logged[i].next_us = now_us + (event->lasts ? REPEAT_EVERY_US : LOG_EVERY_US);
    }
}

static uint64_t since_ms(const struct node *node, uint64_t then_us)
{
    return (node->now.steady_us - then_us) / MILLISECOND_US;
}

static void log_catching_up(const struct node *node, struct event_log *log,
                            const struct node_metrics *metrics)
{
    if (metrics->partitions_behind && metrics->members > 1) {
        if (!log->most_behind)
            log->behind_since_us = node->now.steady_us;
        log->most_behind = MAX(log->most_behind, metrics->partitions_behind);
    } else if (log->most_behind && !metrics->partitions_behind) {
        ring_log(node->ring, LOG_LEVEL_INFO,
                 "has caught up on %" PRIu64 " partitions, after about %" PRIu64 " ms",
                 log->most_behind, since_ms(node, log->behind_since_us));
        log->most_behind = 0;
    }
}

void events_log(const struct node *node, struct event_log *log, const struct node_metrics *metrics)
{
    log_counts(node, log, true);
    log_catching_up(node, log, metrics);
}

void events_flush(const struct node *node, struct event_log *log)
{
    log_counts(node, log, false);
}

static uint32_t count_leaderless(const struct node *node)
{
    uint32_t count = 0;
    for (uint32_t i = 0; node->partitions && i < node->identity.partitions; i++)
        count += !contact_up(node->partitions[i].route.primary);
    return count;
}

void events_review_members(const struct node *node, struct event_log *log)
{
    unsigned before = log->members_up;
    log->members_up = node->partitions ? ring_members_up(node->ring) : 0;
    uint32_t leaderless = log->members_up < before ? count_leaderless(node) : 0;
    if (!leaderless || node->self.stopping)
        return;
    ring_log(node->ring, LOG_LEVEL_WARNING,
             "%" PRIu32 " partitions have no primary; %u of %u members are up", leaderless,
             log->members_up, ring_member_count(node->ring));
    if (!log->leaderless_since_us)
        log->leaderless_since_us = node->now.steady_us;
}

void events_tick(const struct node *node, struct event_log *log)
{
    if (log->ticked_us && node->now.steady_us - log->ticked_us >= HELD_UP_US)
        ring_log(node->ring, LOG_LEVEL_WARNING,
                 "this node stood still for %" PRIu64 " ms: it was paused, or short of CPU",
                 since_ms(node, log->ticked_us));
    /* The first turns replay the journal. */
    log->ticked_us = node->starting ? 0 : node->now.steady_us;
    if (!log->leaderless_since_us || count_leaderless(node))
        return;
    events_flush(node, log);
    ring_log(node->ring, LOG_LEVEL_INFO,
             "every partition has a primary again, after %" PRIu64 " ms",
             since_ms(node, log->leaderless_since_us));
    log->leaderless_since_us = 0;
}

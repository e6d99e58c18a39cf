#include "world.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/check.h"
#include "base/random.h"

#define AWAIT_STEP_US (20 * MILLISECOND_US)
#define AWAIT_MAX_US (180 * SECOND_US)

struct event {
    uint64_t due_us, serial;
    world_action *action;
    void *subject;
    uint64_t detail;
};

uint32_t world_partition_of(const struct world *world, const char *key)
{
    return hash_partition(key_hash(world->ring_id, (const uint8_t *)key, strlen(key)),
                          world->settings.partitions);
}

uint64_t world_between(struct world *world, uint64_t low, uint64_t high)
{
    return low + random_below(&world->random, high - low + 1);
}

bool world_one_in(struct world *world, uint64_t count)
{
    return random_below(&world->random, count) == 0;
}

uint64_t world_span(struct world *world, uint64_t limit)
{
    return world_between(world, 0, limit >> world_between(world, 0, 5));
}

static bool sooner(const struct event *a, const struct event *b)
{
    return a->due_us != b->due_us ? a->due_us < b->due_us : a->serial < b->serial;
}

void world_schedule(struct world *world, uint64_t delay_us, world_action *action, void *subject,
                    uint64_t detail)
{
    if (world->event_count == world->event_capacity) {
        world->event_capacity = 2 * world->event_capacity + 64;
        world->events = must_realloc(world->events, world->event_capacity * sizeof *world->events);
    }
    struct event event = {world->now_us + delay_us, world->events_made++, action, subject, detail};
    size_t at = world->event_count++;
    for (; at && sooner(&event, &world->events[(at - 1) / 2]); at = (at - 1) / 2)
        world->events[at] = world->events[(at - 1) / 2];
    world->events[at] = event;
}

static struct event take_first(struct world *world)
{
    struct event *heap = world->events;
    struct event first = heap[0];
    struct event last = heap[--world->event_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < world->event_count; at = child) {
        child += child + 1 < world->event_count && sooner(&heap[child + 1], &heap[child]);
        if (sooner(&last, &heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

void world_run(struct world *world, uint64_t span_us)
{
    uint64_t end_us = world->now_us + span_us;
    while (!world->failed && world->event_count && world->events[0].due_us <= end_us) {
        struct event event = take_first(world);
        world->now_us = event.due_us;
        event.action(world, event.subject, event.detail);
    }
    world->now_us = end_us;
}

static void await(struct world *world, const char *(*obstacle)(struct world *), const char *goal,
                  uint64_t step_us)
{
    uint64_t deadline_us = world->now_us + AWAIT_MAX_US;
    for (const char *reason; !world->failed && (reason = obstacle(world));) {
        if (world->now_us > deadline_us)
            world_fail(world, "waited in vain until %s: %s", goal, reason);
        world_run(world, step_us);
    }
    if (!world->failed)
        world_trace(world, TRACE_EVENTS, "== %s", goal);
}

void world_await(struct world *world, const char *(*obstacle)(struct world *), const char *goal)
{
    await(world, obstacle, goal, AWAIT_STEP_US);
}

void world_await_closely(struct world *world, const char *(*obstacle)(struct world *),
                         const char *goal)
{
    await(world, obstacle, goal, world->settings.latency_us / 4 + 1);
}

void world_digest(struct world *world, const void *bytes, size_t size)
{
    world->digest = XXH3_64bits(bytes, size) ^ random_mix(world->digest + world->now_us);
}

bool world_traces(const struct world *world, unsigned level)
{
    if (world->verbosity < level)
        return false;
    uint64_t time_us = world_time_us(world);
    printf("%3" PRIu64 ".%06" PRIu64 " ", time_us / SECOND_US, time_us % SECOND_US);
    return true;
}

static void print_line(const char *format, va_list arguments)
{
    vprintf(format, arguments);
    putchar('\n');
}

void world_trace(const struct world *world, unsigned level, const char *format, ...)
{
    if (!world_traces(world, level))
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

void world_fail(struct world *world, const char *format, ...)
{
    if (world->failed)
        return;
    world->failed = world_traces(world, 0);
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

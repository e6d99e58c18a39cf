/*
 * One simulated run: a clock, a queue of events and a random stream, which together decide all that
 * happens to the machines, the network between them and the clients.
 */
#ifndef SIM_WORLD_H
#define SIM_WORLD_H

#include "coverage.h"
#include "expectation.h"

#define WORLD_MACHINES_MAX 320

struct world;
typedef void world_action(struct world *world, void *subject, uint64_t detail);

struct world {
    struct settings settings;
    uint64_t random;
    uint64_t now_us;     /* orders events */
    uint64_t skipped_us; /* time that passed in one step, with no event in it */
    struct event *events;
    size_t event_count, event_capacity;
    uint64_t events_made;

    struct machine *machines[WORLD_MACHINES_MAX];
    unsigned machine_count;
    struct network *network;
    struct load *load;
    struct damage *damage;
    struct evictions *evictions;
    struct expectation expectation;
    uint64_t ring_id;
    unsigned faults_planned, faults_active; /* not yet begun, and not yet ended */
    bool faults_barred;                     /* none may begin for now */
    bool policies_mixed;                    /* some node has had the second policies */
    bool month_planned;

    struct history history;
    struct coverage *coverage;
    uint64_t digest; /* of all that happened, to tell whether a replay was exact */
    unsigned verbosity;
    bool failed;
    /* If set, it may rewrite what a node sends. */
    void (*tamper)(struct world *world, struct buffer *frames);
};

enum {
    TRACE_EVENTS = 1, /* faults and the nodes' logs */
    TRACE_OPERATIONS,
    TRACE_FRAMES,
};

/* The true time, as histories and traces give it. */
static inline uint64_t world_time_us(const struct world *world)
{
    return world->now_us + world->skipped_us;
}

uint32_t world_partition_of(const struct world *world, const char *key);

/* Both ends included. */
uint64_t world_between(struct world *world, uint64_t low, uint64_t high);
bool world_one_in(struct world *world, uint64_t count);
/* Up to `limit`, with short and long spans about equally likely. */
uint64_t world_span(struct world *world, uint64_t limit);

void world_schedule(struct world *world, uint64_t delay_us, world_action *action, void *subject,
                    uint64_t detail);
/* These two return early once the run has failed. */
void world_run(struct world *world, uint64_t span_us);
/* Runs until `obstacle` returns NULL. If that takes too long, fails with what it returned. */
void world_await(struct world *world, const char *(*obstacle)(struct world *), const char *goal);
/* The same, but looks so often that no message is answered between two looks. */
void world_await_closely(struct world *world, const char *(*obstacle)(struct world *),
                         const char *goal);

void world_digest(struct world *world, const void *bytes, size_t size);
/* Starts a line of the trace, if that level is on. */
bool world_traces(const struct world *world, unsigned level);
void world_trace(const struct world *world, unsigned level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void world_fail(struct world *world, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif

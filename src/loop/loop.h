/*
 * One thread's event loop. Each iteration has three steps, so that one turn, one journal batch and
 * one write for each socket cover everything that was ready:
 *
 *   libevent's callbacks read  ->  one turn runs what needs the node  ->  the rest write
 *
 * Only the loop's own thread may call these; others reach it by event_active.
 */
#ifndef LOOP_LOOP_H
#define LOOP_LOOP_H

#include <event2/event.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "base/clock.h"

TAILQ_HEAD(deferred_queue, deferred);

/*
 * A deferred callback, embedded in its subject. It waits in one queue at most; queueing it again
 * does nothing.
 */
struct deferred {
    void (*run)(struct deferred *deferred);
    struct deferred_queue *queue;
    TAILQ_ENTRY(deferred) in_queue;
    uint64_t iteration;
};

/* What the loop calls around each turn. Embedded in whatever the loops share. */
struct turn_hooks {
    void (*begin)(struct turn_hooks *hooks);
    void (*end)(struct turn_hooks *hooks);
};

struct loop {
    struct event_base *base;
    struct turn_hooks *hooks;
    struct deferred_queue in_turn, after_turn;
    uint64_t iteration;
    uint64_t woke_us; /* 0 until asked for */
    uint64_t gathering_since_us;
    bool wants_turn;
    bool done; /* set it to make loop_run return */
};

void loop_init(struct loop *loop, struct turn_hooks *hooks);
void loop_destroy(struct loop *loop);
void loop_run(struct loop *loop);
/* Whether the calling thread is inside loop_run of this loop. Any thread may ask. */
bool loop_is_mine(const struct loop *loop);

/* The steady time at which this iteration first asked: what counts as its input's arrival. */
static inline uint64_t loop_woke_us(struct loop *loop)
{
    if (!loop->woke_us)
        loop->woke_us = instant_steady_us();
    return loop->woke_us;
}

/* An event that fires only by event_active or event_add. Free it with event_free. */
struct event *loop_event(struct loop *loop, event_callback_fn callback, void *context);
struct event *loop_every(struct loop *loop, unsigned period_ms, event_callback_fn callback,
                         void *context);
void event_add_ms(struct event *event, unsigned delay_ms);

/* Runs the callback in this loop's next turn, which comes soon only if `wants_turn` is set. */
void loop_in_turn(struct loop *loop, struct deferred *deferred);
/* Runs the callback in the third step; if that is under way, in the next iteration's. */
void loop_after_turn(struct loop *loop, struct deferred *deferred);
void deferred_cancel(struct deferred *deferred);

#endif

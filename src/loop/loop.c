#include "loop/loop.h"

#include "base/check.h"
#include "base/thread.h"
#include "log/log.h"

#define GATHER_MAX_US 200

static _Thread_local const struct loop *running;

void loop_init(struct loop *loop, struct turn_hooks *hooks)
{
    *loop = (struct loop){.base = event_base_new(), .hooks = hooks};
    if (!loop->base)
        log_fatal("cannot make an event loop: out of descriptors or memory");
    TAILQ_INIT(&loop->in_turn);
    TAILQ_INIT(&loop->after_turn);
}

void loop_destroy(struct loop *loop)
{
    event_base_free(loop->base);
}

bool loop_is_mine(const struct loop *loop)
{
    return running == loop;
}

struct event *loop_event(struct loop *loop, event_callback_fn callback, void *context)
{
    struct event *event = event_new(loop->base, -1, 0, callback, context);
    CHECK(event);
    return event;
}

struct event *loop_every(struct loop *loop, unsigned period_ms, event_callback_fn callback,
                         void *context)
{
    struct event *event = event_new(loop->base, -1, EV_PERSIST, callback, context);
    CHECK(event);
    event_add_ms(event, period_ms);
    return event;
}

void event_add_ms(struct event *event, unsigned delay_ms)
{
    struct timeval delay = {.tv_sec = delay_ms / 1000, .tv_usec = delay_ms % 1000 * 1000L};
    CHECK(event_add(event, &delay) == 0);
}

static void enqueue(const struct loop *loop, struct deferred_queue *queue,
                    struct deferred *deferred)
{
    if (deferred->queue)
        return;
    deferred->queue = queue;
    deferred->iteration = loop->iteration;
    TAILQ_INSERT_TAIL(queue, deferred, in_queue);
}

void loop_in_turn(struct loop *loop, struct deferred *deferred)
{
    enqueue(loop, &loop->in_turn, deferred);
}

void loop_after_turn(struct loop *loop, struct deferred *deferred)
{
    enqueue(loop, &loop->after_turn, deferred);
}

void deferred_cancel(struct deferred *deferred)
{
    if (deferred->queue)
        TAILQ_REMOVE(deferred->queue, deferred, in_queue);
    deferred->queue = NULL;
}

/* Callbacks queued meanwhile wait, so that none can keep the loop from its sockets. */
static void run_queued(struct loop *loop, struct deferred_queue *queue)
{
    uint64_t last = loop->iteration++;
    struct deferred *deferred;
    while ((deferred = TAILQ_FIRST(queue)) && deferred->iteration <= last) {
        deferred_cancel(deferred);
        deferred->run(deferred);
    }
}

/*
 * A turn costs a write to each peer and to the journal, however little it carries. So it waits
 * while clients' input keeps coming, though never for input that has not come.
 */
static bool gathers_more(struct loop *loop)
{
    if (!loop->gathering_since_us)
        loop->gathering_since_us = loop->woke_us;
    return loop->woke_us && loop->woke_us - loop->gathering_since_us < GATHER_MAX_US;
}

void loop_run(struct loop *loop)
{
    running = loop;
    thread_wake_promptly();
    while (!loop->done) {
        bool busy = loop->wants_turn || !TAILQ_EMPTY(&loop->after_turn);
        int flags = EVLOOP_ONCE | EVLOOP_NO_EXIT_ON_EMPTY | (busy ? EVLOOP_NONBLOCK : 0);
        loop->woke_us = 0;
        CHECK(event_base_loop(loop->base, flags) == 0);
        if (loop->wants_turn && !gathers_more(loop)) {
            loop->wants_turn = false;
            loop->gathering_since_us = 0;
            loop->hooks->begin(loop->hooks);
            run_queued(loop, &loop->in_turn);
            loop->hooks->end(loop->hooks);
        }
        run_queued(loop, &loop->after_turn);
    }
    running = NULL;
}

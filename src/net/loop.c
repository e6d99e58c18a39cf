#include "net/loop.h"

#include "base/check.h"
#include "base/thread.h"
#include "net/log.h"

#define GATHER_MAX_US 200

static _Thread_local const struct loop *running;

void loop_init(struct loop *loop, struct turns *turns)
{
    *loop = (struct loop){.base = event_base_new(), .turns = turns};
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

static void enqueue(const struct loop *loop, struct chore_queue *queue, struct chore *chore)
{
    if (chore->queue)
        return;
    chore->queue = queue;
    chore->iteration = loop->iteration;
    TAILQ_INSERT_TAIL(queue, chore, in_queue);
}

void loop_in_turn(struct loop *loop, struct chore *chore)
{
    enqueue(loop, &loop->in_turn, chore);
}

void loop_after_turn(struct loop *loop, struct chore *chore)
{
    enqueue(loop, &loop->after_turn, chore);
}

void chore_cancel(struct chore *chore)
{
    if (chore->queue)
        TAILQ_REMOVE(chore->queue, chore, in_queue);
    chore->queue = NULL;
}

/* Chores queued meanwhile wait, so that none can keep the loop from its sockets. */
static void run_queued(struct loop *loop, struct chore_queue *queue)
{
    uint64_t last = loop->iteration++;
    struct chore *chore;
    while ((chore = TAILQ_FIRST(queue)) && chore->iteration <= last) {
        chore_cancel(chore);
        chore->run(chore);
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
            turns_begin(loop->turns);
            run_queued(loop, &loop->in_turn);
            turns_end(loop->turns);
        }
        run_queued(loop, &loop->after_turn);
    }
    running = NULL;
}

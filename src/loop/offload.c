#include "loop/offload.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/check.h"
#include "log/log.h"

struct offload {
    pthread_t thread;
    struct event *finished;
    void (*work)(void *context);
    void (*done)(void *context);
    void (*release)(void *context);
    void *context;
    bool worked, abandoned; /* under the mutex */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void offload_free(struct offload *offload)
{
    if (offload->release)
        offload->release(offload->context);
    free(offload);
}

static void *run(void *context)
{
    struct offload *offload = context;
    offload->work(offload->context);
    pthread_mutex_lock(&mutex);
    bool abandoned = offload->abandoned;
    offload->worked = true;
    if (!abandoned)
        event_active(offload->finished, 0, 0);
    pthread_mutex_unlock(&mutex);
    if (abandoned)
        offload_free(offload);
    return NULL;
}

static void on_finished(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct offload *offload = context;
    offload->done(offload->context);
    offload_cancel(offload, true);
}

struct offload *offload_start(struct loop *loop, void (*work)(void *context),
                              void (*done)(void *context), void (*release)(void *context),
                              void *context)
{
    struct offload *offload = must_malloc(sizeof *offload);
    *offload = (struct offload){.work = work, .done = done, .release = release, .context = context};
    offload->finished = loop_event(loop, on_finished, offload);
    pthread_mutex_lock(&mutex);
    if (pthread_create(&offload->thread, NULL, run, offload) != 0)
        log_fatal("cannot start a thread: out of memory or over the limit on processes");
    pthread_mutex_unlock(&mutex);
    return offload;
}

void offload_cancel(struct offload *offload, bool wait)
{
    struct event *finished = offload->finished;
    pthread_mutex_lock(&mutex);
    pthread_t thread = offload->thread;
    bool abandoned = offload->abandoned = !wait && !offload->worked;
    pthread_mutex_unlock(&mutex);
    if (abandoned) {
        pthread_detach(thread);
    } else {
        pthread_join(thread, NULL);
        offload_free(offload);
    }
    event_free(finished);
}

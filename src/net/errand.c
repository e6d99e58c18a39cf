#include "net/errand.h"

#include <stdlib.h>

#include "base/check.h"
#include "net/log.h"

struct errand {
    pthread_t thread;
    struct event *finished;
    void (*work)(void *context);
    void (*done)(void *context);
    void (*release)(void *context);
    void *context;
    bool worked, abandoned; /* under the mutex */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void errand_free(struct errand *errand)
{
    if (errand->release)
        errand->release(errand->context);
    free(errand);
}

static void *run(void *context)
{
    struct errand *errand = context;
    errand->work(errand->context);
    pthread_mutex_lock(&mutex);
    bool abandoned = errand->abandoned;
    errand->worked = true;
    if (!abandoned)
        event_active(errand->finished, 0, 0);
    pthread_mutex_unlock(&mutex);
    if (abandoned)
        errand_free(errand);
    return NULL;
}

static void on_finished(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct errand *errand = context;
    errand->done(errand->context);
    errand_cancel(errand, true);
}

struct errand *errand_start(struct loop *loop, void (*work)(void *context),
                            void (*done)(void *context), void (*release)(void *context),
                            void *context)
{
    struct errand *errand = must_malloc(sizeof *errand);
    *errand = (struct errand){.work = work, .done = done, .release = release, .context = context};
    errand->finished = loop_event(loop, on_finished, errand);
    pthread_mutex_lock(&mutex);
    if (pthread_create(&errand->thread, NULL, run, errand) != 0)
        log_fatal("cannot start a thread: out of memory or over the limit on processes");
    pthread_mutex_unlock(&mutex);
    return errand;
}

void errand_cancel(struct errand *errand, bool wait)
{
    struct event *finished = errand->finished;
    pthread_mutex_lock(&mutex);
    pthread_t thread = errand->thread;
    bool abandoned = errand->abandoned = !wait && !errand->worked;
    pthread_mutex_unlock(&mutex);
    if (abandoned) {
        pthread_detach(thread);
    } else {
        pthread_join(thread, NULL);
        errand_free(errand);
    }
    event_free(finished);
}

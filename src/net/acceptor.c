#include "net/acceptor.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "log/log.h"

struct acceptor {
    struct sockets sockets;
    struct event *ready[SOCKETS_MAX];
    struct event *rested;
    void (*accepted)(void *context, int descriptor);
    void *context;
    bool starved; /* since the last success */
};

/* Descriptors are the process's, and so are these. */
static _Atomic uint64_t pauses;
static atomic_uint resting;

static void watch(struct acceptor *acceptor, bool on)
{
    for (size_t i = 0; i < acceptor->sockets.count; i++)
        CHECK((on ? event_add(acceptor->ready[i], NULL) : event_del(acceptor->ready[i])) == 0);
}

static void on_rested(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    resting--;
    watch(context, true);
}

/* One connection for each wakeup: a flood then shares the loop, and no call is wasted on EAGAIN. */
static void on_ready(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    struct acceptor *acceptor = context;
    int descriptor = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor >= 0) {
        acceptor->starved = false;
        acceptor->accepted(acceptor->context, descriptor);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        if (!acceptor->starved)
            log_line(LOG_LEVEL_WARNING, "cannot accept connections for now: %s", strerror(errno));
        acceptor->starved = true;
        pauses++;
        resting++;
        watch(acceptor, false);
        event_add_ms(acceptor->rested, ACCEPT_PAUSE_MS);
    }
}

struct acceptor *acceptor_open(struct loop *loop, struct sockets *sockets,
                               void (*accepted)(void *context, int descriptor), void *context)
{
    struct acceptor *acceptor = must_malloc(sizeof *acceptor);
    *acceptor = (struct acceptor){.sockets = *sockets, .accepted = accepted, .context = context};
    acceptor->rested = loop_event(loop, on_rested, acceptor);
    for (size_t i = 0; i < sockets->count; i++)
        acceptor->ready[i] = event_new(loop->base, sockets->descriptors[i], EV_READ | EV_PERSIST,
                                       on_ready, acceptor);
    sockets->count = 0;
    watch(acceptor, true);
    return acceptor;
}

void acceptor_close(struct acceptor *acceptor)
{
    if (!acceptor)
        return;
    for (size_t i = 0; i < acceptor->sockets.count; i++)
        event_free(acceptor->ready[i]);
    event_free(acceptor->rested);
    sockets_close(&acceptor->sockets);
    free(acceptor);
}

uint64_t acceptor_pauses(void)
{
    return pauses;
}

bool acceptor_resting(void)
{
    return resting != 0;
}

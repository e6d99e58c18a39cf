/*
 * ringload: one thread that drives all connections. In a closed loop each connection sends its next
 * batch when the last is answered. In an open loop requests fall due at a fixed rate whatever the
 * server does, so a stall is charged to every request that it delays.
 */
#include <err.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sysexits.h>
#include <time.h>

#include "base/check.h"
#include "session.h"
#include "wire.h"

#define SECOND_NS UINT64_C(1000000000)
#define IDLE_WAIT_NS (SECOND_NS / 20)
#define OPEN_LOOP_WINDOW 8192 /* keys in flight on a connection; further ones wait, still timed */

struct client {
    struct wire wire;
    struct session session;
    uint16_t port;
    uint32_t events; /* that epoll watches; 0 before it knows the socket */
    bool busy;
};

struct run {
    struct plan plan;
    struct script script;
    SSL_CTX *tls;
    struct client *clients;
    int epoll;
    uint64_t busy_count, lost_count;
    uint64_t start_ns, heard_ns, scheduled;
};

static volatile sig_atomic_t interrupted;

static void interrupt(int number)
{
    (void)number;
    interrupted = 1;
}

static uint64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

static void note_busy(struct run *run, struct client *client)
{
    run->busy_count -= client->busy;
    client->busy = session_waiting(&client->session) > 0;
    run->busy_count += client->busy;
}

static void lose(struct run *run, struct client *client, const char *reason)
{
    session_abandon(&client->session, &run->script, reason);
    wire_close(&client->wire);
    note_busy(run, client);
    run->lost_count++;
}

static void flush(struct run *run, struct client *client)
{
    if (!wire_send(&client->wire, &client->session.out)) {
        lose(run, client, "the connection was lost");
        return;
    }
    note_busy(run, client);
    struct epoll_event event = {EPOLLIN | (client->session.out.size ? EPOLLOUT : 0), {client}};
    if (event.events != client->events &&
        epoll_ctl(run->epoll, client->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, client->wire.socket,
                  &event))
        err(EX_OSERR, "epoll_ctl");
    client->events = event.events;
}

static void ask_batch(struct run *run, struct client *client, uint64_t now_ns)
{
    if (run->plan.reconnect && run->script.keys_left) {
        wire_close(&client->wire);
        wire_open(&client->wire, client->port, run->tls);
        client->events = 0;
    }
    for (uint64_t i = 0; i < run->plan.depth && run->script.keys_left; i++)
        session_ask(&client->session, &run->script, now_ns);
}

static void serve(struct run *run, struct client *client, uint32_t events)
{
    if (events != EPOLLOUT) {
        bool open = wire_receive(&client->wire, &client->session.in);
        run->heard_ns = clock_ns();
        if (!session_hear(&client->session, &run->script, run->heard_ns)) {
            lose(run, client, "a reply that fits no request");
            return;
        }
        if (!open) {
            lose(run, client, "the server closed the connection");
            return;
        }
        if (!run->plan.rate && !session_waiting(&client->session))
            ask_batch(run, client, run->heard_ns);
    }
    flush(run, client);
}

/* Sends some of what is due in an open loop, and returns how long the next may wait. */
static uint64_t ask_due(struct run *run, uint64_t now_ns)
{
    for (uint64_t i = 0; i < run->plan.connections && run->script.keys_left; i++) {
        double due_s = (double)run->scheduled / (double)run->plan.rate;
        uint64_t due_ns = run->start_ns + (uint64_t)(due_s * (double)SECOND_NS);
        struct client *client = &run->clients[run->scheduled % run->plan.connections];
        if (due_ns > now_ns)
            return MIN(due_ns - now_ns, IDLE_WAIT_NS);
        if (session_waiting(&client->session) >= OPEN_LOOP_WINDOW)
            return IDLE_WAIT_NS;
        run->scheduled++;
        session_ask(&client->session, &run->script, due_ns);
        flush(run, client);
    }
    return run->script.keys_left ? 0 : IDLE_WAIT_NS;
}

static void poll_clients(struct run *run, uint64_t wait_ns)
{
    struct epoll_event events[256];
    const struct timespec timeout = {.tv_nsec = (long)wait_ns};
    int count = epoll_pwait2(run->epoll, events, COUNT_OF(events), &timeout, NULL);
    if (count < 0 && errno != EINTR)
        err(EX_OSERR, "epoll_pwait2");
    for (int i = 0; i < count; i++)
        serve(run, events[i].data.ptr, events[i].events);
}

static void lose_the_silent(struct run *run)
{
    for (uint64_t i = 0; i < run->plan.connections; i++)
        if (run->clients[i].busy)
            lose(run, &run->clients[i], "no reply");
}

/* Returns the seconds that it took. The first lost connection ends the asking. */
static double drive(struct run *run)
{
    run->start_ns = run->heard_ns = clock_ns();
    uint64_t end_ns = run->start_ns + run->plan.duration_ms * (SECOND_NS / 1000);
    for (uint64_t i = 0; i < run->plan.connections; i++) {
        if (!run->plan.rate)
            ask_batch(run, &run->clients[i], clock_ns());
        flush(run, &run->clients[i]);
    }
    for (;;) {
        uint64_t now_ns = clock_ns();
        if (now_ns - run->heard_ns > WIRE_PATIENCE_S * SECOND_NS)
            lose_the_silent(run);
        if (now_ns >= end_ns || interrupted || run->lost_count)
            run->script.keys_left = 0;
        if (!run->script.keys_left && !run->busy_count)
            return (double)(now_ns - run->start_ns) / (double)SECOND_NS;
        poll_clients(run, run->plan.rate ? ask_due(run, now_ns) : IDLE_WAIT_NS);
    }
}

static void open_run(struct run *run)
{
    static const struct codec *const codecs[] = {&text_codec, &meta_codec, &binary_codec,
                                                 &redis_codec};
    const struct plan *plan = &run->plan;
    run->script.codec = codecs[plan->dialect];
    run->script.keys_left = plan->operations ? plan->operations : UINT64_MAX;
    if (plan->order == ORDER_SEQUENTIAL)
        run->script.keys_left = MIN(run->script.keys_left, plan->keys);
    workload_open(&run->script.workload, plan);
    run->tls = plan->tls ? wire_tls_context() : NULL;
    run->epoll = epoll_create1(0);
    run->clients = must_calloc(plan->connections, sizeof *run->clients);
    for (uint64_t i = 0; i < plan->connections; i++) {
        run->clients[i].port = plan->ports[i % plan->port_count];
        wire_open(&run->clients[i].wire, run->clients[i].port, run->tls);
    }
}

static void close_run(struct run *run)
{
    for (uint64_t i = 0; i < run->plan.connections; i++) {
        wire_close(&run->clients[i].wire);
        session_free(&run->clients[i].session);
    }
    free(run->clients);
    SSL_CTX_free(run->tls);
    workload_close(&run->script.workload);
}

/* Lets the caller read the server's CPU clock without the cost of connecting and closing. */
static void pause_if_asked(const struct plan *plan, const char *state)
{
    if (!plan->pause)
        return;
    puts(state);
    (void)fflush(stdout);
    for (int byte = 0; byte != '\n' && byte != EOF;)
        byte = getchar();
}

int main(int argc, char **argv)
{
    static struct run run;
    plan_parse(&run.plan, argc, argv);
    (void)signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_TIMERSLACK, 1); /* the default 50 us would be charged to the server */
    /* So would a wait for the core. Only root may have this. */
    if (run.plan.rate)
        sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
    open_run(&run);
    (void)signal(SIGINT, interrupt);
    (void)signal(SIGTERM, interrupt);
    pause_if_asked(&run.plan, "connected");
    tally_print(&run.script.tally, drive(&run));
    pause_if_asked(&run.plan, "finished");
    bool failed = run.script.tally.errors || run.script.tally.wrong;
    close_run(&run);
    return failed;
}

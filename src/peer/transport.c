/*
 *   dial:    NEW -> RESOLVING -> HANDSHAKING -> OPEN -> CLOSED
 *   accept:                      HANDSHAKING -> OPEN -> CLOSED
 *
 * The ring hears of a change, and gets the input, in the loop's next turn (`report`). What the
 * ring asks for reaches the loop through the `asked` list (`attend`). A wire is freed once it is
 * closed and the ring has let go of it.
 */
#include "peer/transport.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/check.h"
#include "log/log.h"
#include "net/acceptor.h"
#include "net/resolver.h"

#define READ_BYTES (256u << 10)
#define GATHER_BYTES (128u << 10)
/* An empty buffer that has grown past this is given back. */
#define KEPT_BYTES (2u << 20)
/* When this much has left, a sender may be waiting to hear so: that is worth a turn of its own. */
#define DRAINED_NEWS_BYTES (64u << 10)

enum wire_state {
    WIRE_NEW,
    WIRE_RESOLVING,
    WIRE_HANDSHAKING,
    WIRE_OPEN,
    WIRE_CLOSED,
};

struct wire {
    struct links *links;
    struct link *link; /* under the node's lock; NULL until accepted, and once the ring lets go */

    /* Under the mutex. */
    TAILQ_ENTRY(wire) in_asked;
    struct buffer queued;
    size_t unsent_bytes; /* of `queued` and `sending` */
    bool is_asked, released;

    /* The loop's. */
    TAILQ_ENTRY(wire) in_all;
    enum wire_state state;
    bool dialed, established, announced, lingering;
    char address[ADDRESS_TEXT_BYTES];
    char failure[128];
    struct question question;
    struct resolved candidates;
    size_t tried;
    struct event *deadline;
    struct stream stream;
    struct buffer input, sending;
    size_t sent_bytes, unreported_bytes;
    struct deferred report;
};

TAILQ_HEAD(wire_list, wire);

struct links {
    struct loop *loop;
    struct turns *turns;
    struct peer_tls *tls;
    struct acceptor *acceptor;
    struct resolver *resolver;
    struct wire_list all; /* oldest first */
    size_t strangers;
    struct deferred attend;
    struct event *wake;
    pthread_mutex_t mutex;
    struct wire_list asked;
};

static void connect_next(struct wire *wire, const char *failure);

static void trim(struct buffer *buffer)
{
    if (!buffer->size && buffer->capacity > KEPT_BYTES)
        buffer_free(buffer);
}

static void swap(struct buffer *one, struct buffer *other)
{
    struct buffer kept = *one;
    *one = *other;
    *other = kept;
}

static bool is_stranger(const struct wire *wire)
{
    return !wire->dialed && wire->state == WIRE_HANDSHAKING;
}

static void set_state(struct wire *wire, enum wire_state state)
{
    wire->links->strangers -= is_stranger(wire);
    wire->state = state;
    wire->links->strangers += is_stranger(wire);
}

static void disconnect(struct wire *wire)
{
    question_cancel(&wire->question);
    event_del(wire->deadline);
    stream_close(&wire->stream);
    set_state(wire, WIRE_CLOSED);
}

static void wire_free(struct wire *wire)
{
    struct links *links = wire->links;
    pthread_mutex_lock(&links->mutex);
    if (wire->is_asked)
        TAILQ_REMOVE(&links->asked, wire, in_asked);
    pthread_mutex_unlock(&links->mutex);
    disconnect(wire);
    TAILQ_REMOVE(&links->all, wire, in_all);
    deferred_cancel(&wire->report);
    event_free(wire->deadline);
    buffer_free(&wire->queued);
    buffer_free(&wire->input);
    buffer_free(&wire->sending);
    free(wire);
}

static void report_soon(struct wire *wire)
{
    loop_in_turn(wire->links->loop, &wire->report);
    wire->links->loop->wants_turn = true;
}

static void fail(struct wire *wire, const char *reason)
{
    snprintf(wire->failure, sizeof wire->failure, "%s", reason);
    disconnect(wire);
    report_soon(wire);
}

/* ---- Telling the ring ---- */

static void deliver(struct wire *wire, struct ring *ring)
{
    if (wire->link && wire->input.size)
        buffer_consume(&wire->input,
                       ring_link_receive(ring, wire->link, wire->input.bytes, wire->input.size));
    if (!wire->link)
        wire->input.size = 0;
    trim(&wire->input);
}

static void report(struct deferred *deferred)
{
    struct wire *wire = CONTAINER_OF(deferred, struct wire, report);
    struct ring *ring = node_ring(wire->links->turns->node);
    if (wire->established && !wire->announced) {
        wire->announced = true;
        if (!wire->dialed)
            wire->link = ring_link_accepted(ring, wire);
        else if (wire->link)
            ring_link_opened(ring, wire->link);
    }
    if (wire->link && wire->unreported_bytes) {
        pthread_mutex_lock(&wire->links->mutex);
        size_t unsent_bytes = wire->unsent_bytes;
        pthread_mutex_unlock(&wire->links->mutex);
        wire->unreported_bytes = 0;
        ring_link_drained(ring, wire->link, unsent_bytes);
    }
    deliver(wire, ring);
    if (wire->state == WIRE_CLOSED) {
        if (wire->link)
            ring_link_closed(ring, wire->link, wire->failure);
        wire_free(wire);
    }
}

/* ---- Moving bytes ---- */

static void transmit(struct wire *wire)
{
    struct links *links = wire->links;
    ssize_t sent = 0;
    for (bool first = true;; first = false) {
        pthread_mutex_lock(&links->mutex);
        wire->unsent_bytes -= (size_t)sent;
        if (wire->sent_bytes == wire->sending.size) {
            wire->sent_bytes = wire->sending.size = 0;
            trim(&wire->sending);
            swap(&wire->sending, &wire->queued);
        }
        pthread_mutex_unlock(&links->mutex);
        if (!first && (wire->stream.writing || !wire->sending.size))
            break;

        struct iovec part = {.iov_len = wire->sending.size - wire->sent_bytes};
        if (part.iov_len)
            part.iov_base = wire->sending.bytes + wire->sent_bytes;
        sent = stream_write(&wire->stream, &part, 1);
        if (sent < 0) {
            fail(wire, stream_failure(&wire->stream));
            return;
        }
        wire->sent_bytes += (size_t)sent;
        wire->unreported_bytes += (size_t)sent;
        if (!wire->stream.writing && wire->sent_bytes == wire->sending.size)
            stream_renew_key(&wire->stream);
    }
    if (wire->lingering && !wire->stream.writing) {
        /* Closing now could reset the connection, and the other end would lose our last words. */
        shutdown(wire->stream.descriptor, SHUT_WR);
    } else if (wire->unreported_bytes >= DRAINED_NEWS_BYTES) {
        report_soon(wire);
    } else if (wire->unreported_bytes) {
        loop_in_turn(links->loop, &wire->report);
    }
}

static void receive(struct wire *wire)
{
    ssize_t got = stream_read(&wire->stream, buffer_reserve(&wire->input, READ_BYTES), READ_BYTES);
    if (got < 0) {
        fail(wire, stream_failure(&wire->stream));
    } else if (got) {
        wire->input.size += (size_t)got;
        report_soon(wire);
    }
}

static void refuse(struct wire *wire, const char *reason)
{
    char line[LOG_LINE_MAX_BYTES];
    const char *port = strrchr(wire->address, ':');
    int host_size = (int)(port ? (size_t)(port - wire->address) : strlen(wire->address));
    snprintf(line, sizeof line, "refused a peer link from %.*s: %s", host_size, wire->address,
             reason);
    log_news(LOG_LEVEL_WARNING, line);
    fail(wire, reason);
}

static void shake_hands(struct wire *wire)
{
    const char *failure;
    stream_watch_room(&wire->stream, false);
    ssize_t outcome = peer_tls_handshake(&wire->stream, &failure);
    if (outcome > 0) {
        set_state(wire, WIRE_OPEN);
        wire->established = true;
        event_del(wire->deadline);
        stream_gather_records(&wire->stream, GATHER_BYTES);
        report_soon(wire);
        receive(wire);
    } else if (outcome < 0 && wire->dialed) {
        connect_next(wire, failure);
    } else if (outcome < 0 && wire->stream.tls_error) {
        refuse(wire, failure);
    } else if (outcome < 0) {
        fail(wire, failure); /* a health check that only connects is not worth a line */
    }
}

static void on_ready(struct stream *stream, bool readable)
{
    struct wire *wire = CONTAINER_OF(stream, struct wire, stream);
    if (wire->state == WIRE_HANDSHAKING)
        shake_hands(wire);
    else if (readable)
        receive(wire);
    else
        transmit(wire);
}

/* ---- Opening ---- */

static void on_deadline(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct wire *wire = context;
    if (is_stranger(wire))
        refuse(wire, "no handshake in time");
    else
        fail(wire, wire->state == WIRE_RESOLVING ? "the name did not resolve in time"
                                                 : "no answer in time");
}

static struct wire *wire_new(struct links *links)
{
    struct wire *wire = must_calloc(1, sizeof *wire);
    wire->links = links;
    wire->report.run = report;
    return wire;
}

static void adopt(struct wire *wire)
{
    TAILQ_INSERT_TAIL(&wire->links->all, wire, in_all);
    wire->deadline = loop_event(wire->links->loop, on_deadline, wire);
    event_add_ms(wire->deadline, LINK_TIMEOUT_MS);
}

static void start_handshake(struct wire *wire, int descriptor)
{
    struct links *links = wire->links;
    stream_open(&wire->stream, links->loop, descriptor, peer_tls_session(links->tls, wire->dialed),
                on_ready);
    set_state(wire, WIRE_HANDSHAKING);
    stream_watch_room(&wire->stream, wire->dialed);
}

/* Tries the name's next address; `failure` is why the last one would not do. */
static void connect_next(struct wire *wire, const char *failure)
{
    stream_close(&wire->stream);
    while (wire->tried < wire->candidates.count) {
        const struct endpoint *endpoint = &wire->candidates.endpoints[wire->tried++];
        const struct sockaddr *address = (const struct sockaddr *)&endpoint->socket;
        int on = 1;
        int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (descriptor < 0) {
            failure = strerror(errno);
            continue;
        }
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        if (connect(descriptor, address, endpoint->size) == 0 || errno == EINPROGRESS) {
            start_handshake(wire, descriptor);
            return;
        }
        failure = strerror(errno);
        close(descriptor);
    }
    fail(wire, failure);
}

static void on_resolved(struct question *question, const struct resolved *resolved)
{
    struct wire *wire = CONTAINER_OF(question, struct wire, question);
    wire->candidates = *resolved;
    connect_next(wire, gai_strerror(resolved->error));
}

static void start_dial(struct wire *wire)
{
    struct address address;
    adopt(wire);
    if (!wire->links->tls) {
        fail(wire, "this node was started without --secret-file");
    } else if (!address_parse(&address, wire->address, 0)) {
        fail(wire, "its address is not HOST:PORT");
    } else {
        set_state(wire, WIRE_RESOLVING);
        wire->question.answered = on_resolved;
        resolver_ask(wire->links->resolver, &address, &wire->question);
    }
}

static void on_accepted(void *context, int descriptor)
{
    struct links *links = context;
    struct wire *wire;
    TAILQ_FOREACH (wire, &links->all, in_all) {
        if (links->strangers < LINK_STRANGERS_MAX)
            break;
        if (is_stranger(wire))
            refuse(wire, "too many handshakes at once");
    }
    wire = wire_new(links);
    adopt(wire);
    start_handshake(wire, descriptor);
    stream_address(&wire->stream, true, wire->address);
}

/* ---- What the ring asks ---- */

static void attend_to(struct wire *wire, bool released)
{
    if (wire->state == WIRE_NEW)
        start_dial(wire);
    if (released && wire->state != WIRE_OPEN) {
        wire_free(wire);
        return;
    }
    if (released && !wire->lingering) {
        wire->lingering = true;
        event_add_ms(wire->deadline, LINK_TIMEOUT_MS);
    }
    if (wire->state == WIRE_OPEN && !wire->stream.writing)
        transmit(wire);
}

static void attend(struct deferred *deferred)
{
    struct links *links = CONTAINER_OF(deferred, struct links, attend);
    struct wire *wire;
    pthread_mutex_lock(&links->mutex);
    while ((wire = TAILQ_FIRST(&links->asked))) {
        TAILQ_REMOVE(&links->asked, wire, in_asked);
        wire->is_asked = false;
        bool released = wire->released;
        pthread_mutex_unlock(&links->mutex);
        attend_to(wire, released);
        pthread_mutex_lock(&links->mutex);
    }
    pthread_mutex_unlock(&links->mutex);
}

static void on_wake(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct links *links = context;
    attend(&links->attend);
}

/* Called with the mutex, and lets go of it: the loop may free a released wire at once. */
static void ask_and_unlock(struct wire *wire)
{
    struct links *links = wire->links;
    if (!wire->is_asked)
        TAILQ_INSERT_TAIL(&links->asked, wire, in_asked);
    wire->is_asked = true;
    pthread_mutex_unlock(&links->mutex);
    if (loop_is_mine(links->loop))
        loop_after_turn(links->loop, &links->attend);
    else
        event_active(links->wake, 0, 0);
}

void *links_dial(struct links *links, struct link *link, const char *address)
{
    struct wire *wire = wire_new(links);
    wire->link = link;
    wire->dialed = true;
    snprintf(wire->address, sizeof wire->address, "%s", address);
    pthread_mutex_lock(&links->mutex);
    ask_and_unlock(wire);
    return wire;
}

uint64_t links_send(void *context, void *handle, struct buffer *out)
{
    (void)context;
    struct wire *wire = handle;
    pthread_mutex_lock(&wire->links->mutex);
    size_t unsent_bytes = wire->unsent_bytes += out->size;
    if (wire->queued.size)
        buffer_put(&wire->queued, out->bytes, out->size);
    else
        swap(&wire->queued, out);
    out->size = 0;
    ask_and_unlock(wire);
    trim(out);
    return unsent_bytes;
}

void links_hang_up(void *context, void *handle)
{
    (void)context;
    struct wire *wire = handle;
    wire->link = NULL;
    pthread_mutex_lock(&wire->links->mutex);
    wire->released = true;
    ask_and_unlock(wire);
}

struct links *links_open(struct loop *loop, struct turns *turns, struct peer_tls *tls,
                         struct sockets *sockets)
{
    struct links *links = must_malloc(sizeof *links);
    *links = (struct links){.loop = loop, .turns = turns, .tls = tls, .attend.run = attend};
    TAILQ_INIT(&links->all);
    TAILQ_INIT(&links->asked);
    pthread_mutex_init(&links->mutex, NULL);
    links->wake = loop_event(loop, on_wake, links);
    links->resolver = resolver_open(loop);
    links->acceptor = acceptor_open(loop, sockets, on_accepted, links);
    return links;
}

void links_close(struct links *links)
{
    struct wire *wire;
    TAILQ_FOREACH (wire, &links->asked, in_asked)
        if (wire->state == WIRE_NEW)
            adopt(wire);
    for (struct wire *next = TAILQ_FIRST(&links->all); (wire = next);) {
        next = TAILQ_NEXT(wire, in_all);
        wire_free(wire);
    }
    deferred_cancel(&links->attend);
    acceptor_close(links->acceptor);
    resolver_close(links->resolver);
    event_free(links->wake);
    pthread_mutex_destroy(&links->mutex);
    free(links);
}

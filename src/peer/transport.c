/*
 * One TCP connection for each of the ring's links.
 *
 *   dial:    NEW -> RESOLVING -> HANDSHAKING -> OPEN -> CLOSED
 *   accept:                      HANDSHAKING -> OPEN -> CLOSED
 *
 * The ring hears of a change, and gets the input, in the loop's next turn (`report`). The ring's
 * own calls come from any thread, so they only note what is wanted and put the connection on the
 * `dirty` list; the loop does the rest (`service`). A connection is freed once it is closed and the
 * ring has let go of it.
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
#define DRAINED_REPORT_BYTES (64u << 10)

enum peer_connection_state {
    CONNECTION_NEW,
    CONNECTION_RESOLVING,
    CONNECTION_HANDSHAKING,
    CONNECTION_OPEN,
    CONNECTION_CLOSED,
};

struct peer_connection {
    struct transport *transport;
    struct link *link; /* under the node's lock; NULL until accepted, and once the ring lets go */

    /* Under the mutex. */
    TAILQ_ENTRY(peer_connection) in_dirty;
    struct buffer queued;
    size_t unsent_bytes; /* of `queued` and `sending` */
    bool is_dirty, released;

    /* The loop's. */
    TAILQ_ENTRY(peer_connection) in_all;
    enum peer_connection_state state;
    bool dialed, established, announced, lingering;
    char address[ADDRESS_TEXT_BYTES];
    char failure[128];
    struct resolver_query query;
    struct resolved candidates;
    size_t tried;
    struct event *deadline;
    struct stream stream;
    struct buffer input, sending;
    size_t sent_bytes, unreported_bytes;
    struct deferred report;
};

TAILQ_HEAD(peer_connection_list, peer_connection);

struct transport {
    struct loop *loop;
    struct turns *turns;
    struct peer_tls *tls;
    struct acceptor *acceptor;
    struct resolver *resolver;
    struct peer_connection_list all; /* oldest first */
    size_t unauthenticated;
    struct deferred service;
    struct event *wake;
    pthread_mutex_t mutex;
    struct peer_connection_list dirty;
};

static void connect_next(struct peer_connection *connection, const char *failure);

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

static bool is_unauthenticated(const struct peer_connection *connection)
{
    return !connection->dialed && connection->state == CONNECTION_HANDSHAKING;
}

static void set_state(struct peer_connection *connection, enum peer_connection_state state)
{
    connection->transport->unauthenticated -= is_unauthenticated(connection);
    connection->state = state;
    connection->transport->unauthenticated += is_unauthenticated(connection);
}

static void disconnect(struct peer_connection *connection)
{
    resolver_cancel(&connection->query);
    event_del(connection->deadline);
    stream_close(&connection->stream);
    set_state(connection, CONNECTION_CLOSED);
}

static void connection_free(struct peer_connection *connection)
{
    struct transport *transport = connection->transport;
    pthread_mutex_lock(&transport->mutex);
    if (connection->is_dirty)
        TAILQ_REMOVE(&transport->dirty, connection, in_dirty);
    pthread_mutex_unlock(&transport->mutex);
    disconnect(connection);
    TAILQ_REMOVE(&transport->all, connection, in_all);
    deferred_cancel(&connection->report);
    event_free(connection->deadline);
    buffer_free(&connection->queued);
    buffer_free(&connection->input);
    buffer_free(&connection->sending);
    free(connection);
}

static void report_soon(struct peer_connection *connection)
{
    loop_in_turn(connection->transport->loop, &connection->report);
    connection->transport->loop->wants_turn = true;
}

static void fail(struct peer_connection *connection, const char *reason)
{
    snprintf(connection->failure, sizeof connection->failure, "%s", reason);
    disconnect(connection);
    report_soon(connection);
}

/* ---- Telling the ring ---- */

static void deliver(struct peer_connection *connection, struct ring *ring)
{
    if (connection->link && connection->input.size)
        buffer_consume(&connection->input,
                       ring_link_receive(ring, connection->link, connection->input.bytes,
                                         connection->input.size));
    if (!connection->link)
        connection->input.size = 0;
    trim(&connection->input);
}

static void report(struct deferred *deferred)
{
    struct peer_connection *connection = CONTAINER_OF(deferred, struct peer_connection, report);
    struct ring *ring = node_ring(connection->transport->turns->node);
    if (connection->established && !connection->announced) {
        connection->announced = true;
        if (!connection->dialed)
            connection->link = ring_link_accepted(ring, connection);
        else if (connection->link)
            ring_link_opened(ring, connection->link);
    }
    if (connection->link && connection->unreported_bytes) {
        pthread_mutex_lock(&connection->transport->mutex);
        size_t unsent_bytes = connection->unsent_bytes;
        pthread_mutex_unlock(&connection->transport->mutex);
        connection->unreported_bytes = 0;
        ring_link_drained(ring, connection->link, unsent_bytes);
    }
    deliver(connection, ring);
    if (connection->state == CONNECTION_CLOSED) {
        if (connection->link)
            ring_link_closed(ring, connection->link, connection->failure);
        connection_free(connection);
    }
}

/* ---- Moving bytes ---- */

static void transmit(struct peer_connection *connection)
{
    struct transport *transport = connection->transport;
    ssize_t sent = 0;
    for (bool first = true;; first = false) {
        pthread_mutex_lock(&transport->mutex);
        connection->unsent_bytes -= (size_t)sent;
        if (connection->sent_bytes == connection->sending.size) {
            connection->sent_bytes = connection->sending.size = 0;
            trim(&connection->sending);
            swap(&connection->sending, &connection->queued);
        }
        pthread_mutex_unlock(&transport->mutex);
        if (!first && (connection->stream.writing || !connection->sending.size))
            break;

        struct iovec part = {.iov_len = connection->sending.size - connection->sent_bytes};
        if (part.iov_len)
            part.iov_base = connection->sending.bytes + connection->sent_bytes;
        sent = stream_write(&connection->stream, &part, 1);
        if (sent < 0) {
            fail(connection, stream_failure(&connection->stream));
            return;
        }
        connection->sent_bytes += (size_t)sent;
        connection->unreported_bytes += (size_t)sent;
        if (!connection->stream.writing && connection->sent_bytes == connection->sending.size)
            stream_renew_key(&connection->stream);
    }
    if (connection->lingering && !connection->stream.writing) {
        /* Closing now could reset the connection, and the other end would lose what was sent. */
        shutdown(connection->stream.descriptor, SHUT_WR);
    } else if (connection->unreported_bytes >= DRAINED_REPORT_BYTES) {
        report_soon(connection);
    } else if (connection->unreported_bytes) {
        loop_in_turn(transport->loop, &connection->report);
    }
}

static void receive(struct peer_connection *connection)
{
    ssize_t got = stream_read(&connection->stream, buffer_reserve(&connection->input, READ_BYTES),
                              READ_BYTES);
    if (got < 0) {
        fail(connection, stream_failure(&connection->stream));
    } else if (got) {
        connection->input.size += (size_t)got;
        report_soon(connection);
    }
}

static void refuse(struct peer_connection *connection, const char *reason)
{
    char line[LOG_LINE_MAX_BYTES];
    const char *port = strrchr(connection->address, ':');
    int host_size =
        (int)(port ? (size_t)(port - connection->address) : strlen(connection->address));
    snprintf(line, sizeof line, "refused a peer link from %.*s: %s", host_size, connection->address,
             reason);
    log_unless_repeated(LOG_LEVEL_WARNING, line);
    fail(connection, reason);
}

static void continue_handshake(struct peer_connection *connection)
{
    const char *failure;
    stream_watch_room(&connection->stream, false);
    ssize_t outcome = peer_tls_handshake(&connection->stream, &failure);
    if (outcome > 0) {
        set_state(connection, CONNECTION_OPEN);
        connection->established = true;
        event_del(connection->deadline);
        stream_gather_records(&connection->stream, GATHER_BYTES);
        report_soon(connection);
        receive(connection);
    } else if (outcome < 0 && connection->dialed) {
        connect_next(connection, failure);
    } else if (outcome < 0 && connection->stream.tls_error) {
        refuse(connection, failure);
    } else if (outcome < 0) {
        fail(connection, failure); /* a health check that only connects is not worth a line */
    }
}

static void on_ready(struct stream *stream, bool readable)
{
    struct peer_connection *connection = CONTAINER_OF(stream, struct peer_connection, stream);
    if (connection->state == CONNECTION_HANDSHAKING)
        continue_handshake(connection);
    else if (readable)
        receive(connection);
    else
        transmit(connection);
}

/* ---- Opening ---- */

static void on_deadline(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct peer_connection *connection = context;
    if (is_unauthenticated(connection))
        refuse(connection, "no handshake in time");
    else
        fail(connection, connection->state == CONNECTION_RESOLVING
                             ? "the name did not resolve in time"
                             : "no answer in time");
}

static struct peer_connection *connection_new(struct transport *transport)
{
    struct peer_connection *connection = must_calloc(1, sizeof *connection);
    connection->transport = transport;
    connection->report.run = report;
    return connection;
}

static void adopt(struct peer_connection *connection)
{
    TAILQ_INSERT_TAIL(&connection->transport->all, connection, in_all);
    connection->deadline = loop_event(connection->transport->loop, on_deadline, connection);
    event_add_ms(connection->deadline, TRANSPORT_TIMEOUT_MS);
}

static void start_handshake(struct peer_connection *connection, int descriptor)
{
    struct transport *transport = connection->transport;
    stream_open(&connection->stream, transport->loop, descriptor,
                peer_tls_session(transport->tls, connection->dialed), on_ready);
    set_state(connection, CONNECTION_HANDSHAKING);
    stream_watch_room(&connection->stream, connection->dialed);
}

/* Tries the name's next address; `failure` is why the last one would not do. */
static void connect_next(struct peer_connection *connection, const char *failure)
{
    stream_close(&connection->stream);
    while (connection->tried < connection->candidates.count) {
        const struct endpoint *endpoint = &connection->candidates.endpoints[connection->tried++];
        const struct sockaddr *address = (const struct sockaddr *)&endpoint->socket;
        int on = 1;
        int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (descriptor < 0) {
            failure = strerror(errno);
            continue;
        }
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        if (connect(descriptor, address, endpoint->size) == 0 || errno == EINPROGRESS) {
            start_handshake(connection, descriptor);
            return;
        }
        failure = strerror(errno);
        close(descriptor);
    }
    fail(connection, failure);
}

static void on_resolved(struct resolver_query *query, const struct resolved *resolved)
{
    struct peer_connection *connection = CONTAINER_OF(query, struct peer_connection, query);
    connection->candidates = *resolved;
    connect_next(connection, gai_strerror(resolved->error));
}

static void start_dial(struct peer_connection *connection)
{
    struct address address;
    adopt(connection);
    if (!connection->transport->tls) {
        fail(connection, "this node was started without --secret-file");
    } else if (!address_parse(&address, connection->address, 0)) {
        fail(connection, "its address is not HOST:PORT");
    } else {
        set_state(connection, CONNECTION_RESOLVING);
        connection->query.answered = on_resolved;
        resolver_ask(connection->transport->resolver, &address, &connection->query);
    }
}

static void on_accepted(void *context, int descriptor)
{
    struct transport *transport = context;
    struct peer_connection *connection;
    TAILQ_FOREACH (connection, &transport->all, in_all) {
        if (transport->unauthenticated < TRANSPORT_UNAUTHENTICATED_MAX)
            break;
        if (is_unauthenticated(connection))
            refuse(connection, "too many handshakes at once");
    }
    connection = connection_new(transport);
    adopt(connection);
    start_handshake(connection, descriptor);
    stream_address(&connection->stream, true, connection->address);
}

/* ---- What the ring asks ---- */

static void service_connection(struct peer_connection *connection, bool released)
{
    if (connection->state == CONNECTION_NEW)
        start_dial(connection);
    if (released && connection->state != CONNECTION_OPEN) {
        connection_free(connection);
        return;
    }
    if (released && !connection->lingering) {
        connection->lingering = true;
        event_add_ms(connection->deadline, TRANSPORT_TIMEOUT_MS);
    }
    if (connection->state == CONNECTION_OPEN && !connection->stream.writing)
        transmit(connection);
}

static void service(struct deferred *deferred)
{
    struct transport *transport = CONTAINER_OF(deferred, struct transport, service);
    struct peer_connection *connection;
    pthread_mutex_lock(&transport->mutex);
    while ((connection = TAILQ_FIRST(&transport->dirty))) {
        TAILQ_REMOVE(&transport->dirty, connection, in_dirty);
        connection->is_dirty = false;
        bool released = connection->released;
        pthread_mutex_unlock(&transport->mutex);
        service_connection(connection, released);
        pthread_mutex_lock(&transport->mutex);
    }
    pthread_mutex_unlock(&transport->mutex);
}

static void on_wake(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct transport *transport = context;
    service(&transport->service);
}

/* Called with the mutex, and lets go of it: the loop may free a released connection at once. */
static void set_dirty_and_unlock(struct peer_connection *connection)
{
    struct transport *transport = connection->transport;
    if (!connection->is_dirty)
        TAILQ_INSERT_TAIL(&transport->dirty, connection, in_dirty);
    connection->is_dirty = true;
    pthread_mutex_unlock(&transport->mutex);
    if (loop_is_mine(transport->loop))
        loop_after_turn(transport->loop, &transport->service);
    else
        event_active(transport->wake, 0, 0);
}

void *transport_dial(struct transport *transport, struct link *link, const char *address)
{
    struct peer_connection *connection = connection_new(transport);
    connection->link = link;
    connection->dialed = true;
    snprintf(connection->address, sizeof connection->address, "%s", address);
    pthread_mutex_lock(&transport->mutex);
    set_dirty_and_unlock(connection);
    return connection;
}

uint64_t transport_send(void *context, void *handle, struct buffer *out)
{
    (void)context;
    struct peer_connection *connection = handle;
    pthread_mutex_lock(&connection->transport->mutex);
    size_t unsent_bytes = connection->unsent_bytes += out->size;
    if (connection->queued.size)
        buffer_put(&connection->queued, out->bytes, out->size);
    else
        swap(&connection->queued, out);
    out->size = 0;
    set_dirty_and_unlock(connection);
    trim(out);
    return unsent_bytes;
}

void transport_hang_up(void *context, void *handle)
{
    (void)context;
    struct peer_connection *connection = handle;
    connection->link = NULL;
    pthread_mutex_lock(&connection->transport->mutex);
    connection->released = true;
    set_dirty_and_unlock(connection);
}

struct transport *transport_open(struct loop *loop, struct turns *turns, struct peer_tls *tls,
                                 struct sockets *sockets)
{
    struct transport *transport = must_malloc(sizeof *transport);
    *transport =
        (struct transport){.loop = loop, .turns = turns, .tls = tls, .service.run = service};
    TAILQ_INIT(&transport->all);
    TAILQ_INIT(&transport->dirty);
    pthread_mutex_init(&transport->mutex, NULL);
    transport->wake = loop_event(loop, on_wake, transport);
    transport->resolver = resolver_open(loop);
    transport->acceptor = acceptor_open(loop, sockets, on_accepted, transport);
    return transport;
}

void transport_close(struct transport *transport)
{
    struct peer_connection *connection;
    TAILQ_FOREACH (connection, &transport->dirty, in_dirty)
        if (connection->state == CONNECTION_NEW)
            adopt(connection);
    for (struct peer_connection *next = TAILQ_FIRST(&transport->all); (connection = next);) {
        next = TAILQ_NEXT(connection, in_all);
        connection_free(connection);
    }
    deferred_cancel(&transport->service);
    acceptor_close(transport->acceptor);
    resolver_close(transport->resolver);
    event_free(transport->wake);
    pthread_mutex_destroy(&transport->mutex);
    free(transport);
}

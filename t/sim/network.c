#include "network.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"

#define DIAL_TIMEOUT_US (2 * SECOND_US)
#define RETRANSMIT_MAX_US (200 * MILLISECOND_US)
#define ROUND_TRIPS_US (50 * MILLISECOND_US)
#define PACKET_CLOSES (UINT64_C(1) << 63) /* the rest of a packet is how far the stream has got */

/* One end of a connection, with the bytes that travel towards it. */
struct socket {
    struct network_host *host;
    struct socket *other;
    struct link *link;
    struct buffer inbound; /* from `consumed` to `sent` */
    uint64_t consumed, arrived, sent;
    uint64_t queued; /* how far the stream has come to a narrow link */
    bool queued_close, trickling;
    uint64_t last_packet_us;
    bool dialled, reached, opened;
    bool closing, closed; /* the end of the stream: sent, arrived */
    bool gone;            /* its process has no more use for it */
    bool vanished;        /* nor does anything answer in its place */
    bool stalled, backlogged, ready;
    STAILQ_ENTRY(socket) in_ready;
    LIST_ENTRY(socket) in_host;
};

struct connection {
    struct socket ends[2];
    struct connection *next;
};

struct network {
    struct network_host *hosts[WORLD_MACHINES_MAX];
    struct connection *connections; /* events point into them, so they last as long as the run */
};

struct network *network_new(void)
{
    return must_calloc(1, sizeof(struct network));
}

void network_free(struct network *network)
{
    for (struct connection *next; network->connections; network->connections = next) {
        next = network->connections->next;
        buffer_free(&network->connections->ends[0].inbound);
        buffer_free(&network->connections->ends[1].inbound);
        free(network->connections);
    }
    free(network);
}

void network_host_init(struct network_host *host, struct world *world, const char *name,
                       unsigned index, void (*wake)(struct network_host *host))
{
    *host = (struct network_host){.world = world, .name = name, .index = index, .wake = wake};
    world->network->hosts[index] = host;
    STAILQ_INIT(&host->ready_sockets);
}

static void notify(struct socket *socket)
{
    if (!socket->ready)
        STAILQ_INSERT_TAIL(&socket->host->ready_sockets, socket, in_ready);
    socket->ready = true;
    socket->host->wake(socket->host);
}

static void enlist(struct socket *socket)
{
    LIST_INSERT_HEAD(&socket->host->sockets, socket, in_host);
}

static void release(struct socket *socket)
{
    socket->gone = true;
    LIST_REMOVE(socket, in_host);
}

static world_action arrive;

static void send_packet(struct socket *to, uint64_t packet, uint64_t delay_us)
{
    struct world *world = to->host->world;
    uint64_t latency_us = world->settings.latency_us + to->host->lag_us + to->other->host->lag_us;
    uint64_t due_us = world->now_us + delay_us + world_between(world, latency_us / 4, latency_us);
    if (due_us > to->last_packet_us)
        to->last_packet_us = due_us;
    world_schedule(world, to->last_packet_us - world->now_us, arrive, to, packet);
}

static void transmit(struct socket *to, uint64_t delay_us)
{
    send_packet(to, to->sent | (to->closing ? PACKET_CLOSES : 0), delay_us);
}

static void close_towards(struct socket *to)
{
    to->closing = true;
    transmit(to, 0);
}

static void lose_tail(struct socket *to)
{
    uint64_t lost = world_between(to->host->world, 0, to->sent - to->arrived);
    to->sent -= lost;
    if (!to->gone)
        to->inbound.size -= lost;
}

/* Takes in all that has come or, behind a narrow link, a millisecond's worth at a time. */
static void take_queued(struct world *world, void *subject, uint64_t detail)
{
    (void)detail;
    struct socket *socket = subject;
    if (socket->gone)
        return;
    uint64_t rate = socket->host->bytes_per_ms, end = MIN(socket->queued, socket->sent);
    socket->trickling = rate && end > socket->arrived + rate;
    socket->arrived = socket->trickling ? socket->arrived + rate : end;
    if (socket->trickling)
        world_schedule(world, MILLISECOND_US, take_queued, socket, 0);
    else
        socket->closed |= socket->queued_close;
    notify(socket);
    if (socket->other->backlogged && !socket->other->gone)
        notify(socket->other);
}

static void arrive(struct world *world, void *subject, uint64_t packet)
{
    struct socket *socket = subject;
    struct network_host *host = socket->host;
    if (host->cuts_from[socket->other->host->index] || !host->powered || socket->vanished) {
        socket->stalled = true;
        return;
    }
    if (!socket->reached && !socket->dialled) {
        socket->gone = !host->listening;
        if (host->listening)
            enlist(socket);
    }
    socket->reached = true;
    if (socket->gone) {
        if (!socket->other->gone)
            close_towards(socket->other);
        return;
    }
    socket->queued = packet & ~PACKET_CLOSES;
    socket->queued_close |= (packet & PACKET_CLOSES) != 0;
    if (!socket->trickling)
        take_queued(world, socket, 0);
}

static void give_up_dialling(struct world *world, void *subject, uint64_t detail)
{
    (void)world, (void)detail;
    struct socket *socket = subject;
    if (!socket->reached && !socket->gone) {
        socket->closed = true;
        notify(socket);
    }
}

void *network_dial(struct network_host *from, struct network_host *to, struct link *link)
{
    struct world *world = from->world;
    struct connection *connection = must_calloc(1, sizeof *connection);
    struct socket *near = &connection->ends[0];
    struct socket *far = &connection->ends[1];
    connection->next = world->network->connections;
    world->network->connections = connection;
    *near = (struct socket){.host = from, .other = far, .link = link, .dialled = true};
    *far = (struct socket){.host = to, .other = near};
    enlist(near);
    transmit(far, 0);
    world_schedule(world, DIAL_TIMEOUT_US, give_up_dialling, near, 0);
    return near;
}

static uint64_t backlog_bytes(struct socket *from)
{
    uint64_t travelling = from->other->sent - from->other->arrived;
    uint64_t window = from->host->world->settings.window_bytes;
    from->backlogged = travelling > window;
    return from->backlogged ? travelling - window : 0;
}

static void trace_frames(const struct socket *to, const char *event, const uint8_t *bytes,
                         size_t size)
{
    if (!size || !world_traces(to->host->world, TRACE_FRAMES))
        return;
    printf("%s > %s %s", to->other->host->name, to->host->name, event);
    for (struct reader in = reader_of(bytes, size); in.left;) {
        uint32_t body_size = reader_u32(&in);
        printf(" %u(%u)", reader_u8(&in), body_size);
        reader_bytes(&in, body_size);
    }
    putchar('\n');
}

uint64_t network_send(void *context, void *handle, struct buffer *out)
{
    (void)context;
    struct socket *from = handle;
    struct world *world = from->host->world;
    struct socket *to = from->other;
    CHECK(!from->gone);
    if (world->tamper)
        world->tamper(world, out);
    world->coverage->peer_bytes += out->size;
    world_digest(world, out->bytes, out->size);
    trace_frames(to, "sent", out->bytes, out->size);
    if (!to->closing) {
        if (world_one_in(world, 16))
            send_packet(to, to->sent + world_between(world, 0, out->size), 0);
        if (!to->gone)
            buffer_put(&to->inbound, out->bytes, out->size);
        to->sent += out->size;
        transmit(to, 0);
    }
    out->size = 0;
    return backlog_bytes(from);
}

void network_hang_up(void *context, void *handle)
{
    (void)context;
    struct socket *socket = handle;
    CHECK(!socket->gone);
    release(socket);
    if (socket->backlogged)
        lose_tail(socket->other);
    close_towards(socket->other);
}

static void open_link(struct socket *socket, struct ring *ring)
{
    socket->opened = true;
    if (socket->dialled) {
        ring_link_opened(ring, socket->link);
    } else {
        transmit(socket->other, 0);
        socket->link = ring_link_accepted(ring, socket);
    }
}

static void deliver(struct socket *socket, struct ring *ring)
{
    if (!socket->opened && (socket->arrived || !socket->closed))
        open_link(socket, ring);
    if (!socket->gone && socket->arrived > socket->consumed) {
        size_t used = ring_link_receive(ring, socket->link, socket->inbound.bytes,
                                        socket->arrived - socket->consumed);
        trace_frames(socket, "taken", socket->inbound.bytes, used);
        buffer_consume(&socket->inbound, used);
        socket->consumed += used;
    }
    if (!socket->gone && socket->closed) {
        release(socket);
        if (socket->link)
            ring_link_closed(ring, socket->link, "connection lost");
        close_towards(socket->other);
    } else if (!socket->gone && socket->backlogged) {
        ring_link_drained(ring, socket->link, backlog_bytes(socket));
    }
}

void network_deliver(struct network_host *host, struct ring *ring)
{
    for (struct socket *socket; (socket = STAILQ_FIRST(&host->ready_sockets));) {
        STAILQ_REMOVE_HEAD(&host->ready_sockets, in_ready);
        socket->ready = false;
        if (!socket->gone)
            deliver(socket, ring);
    }
}

void network_abandon(struct network_host *host)
{
    host->listening = false;
    STAILQ_INIT(&host->ready_sockets);
    for (struct socket *socket; (socket = LIST_FIRST(&host->sockets));) {
        release(socket);
        lose_tail(socket->other);
        if (host->powered && !socket->vanished)
            close_towards(socket->other);
    }
}

void network_vanish(struct network_host *host)
{
    struct socket *socket;
    LIST_FOREACH (socket, &host->sockets, in_host)
        socket->vanished = true;
    network_abandon(host);
}

unsigned network_connections(const struct network_host *host)
{
    unsigned count = 0;
    const struct socket *socket;
    LIST_FOREACH (socket, &host->sockets, in_host)
        count += socket->other->reached && !socket->other->gone;
    return count;
}

bool network_half_open(const struct network_host *host)
{
    const struct socket *socket;
    LIST_FOREACH (socket, &host->sockets, in_host)
        if (socket->other->gone && socket->other->host->listening && !socket->closing)
            return true;
    return false;
}

void network_block(struct network_host *from, struct network_host *to)
{
    world_trace(to->world, TRACE_EVENTS, "%s > %s cut", from->name, to->name);
    to->cuts_from[from->index]++;
}

void network_unblock(struct network_host *from, struct network_host *to, uint64_t resend_max_us)
{
    struct world *world = to->world;
    if (--to->cuts_from[from->index])
        return;
    world_trace(world, TRACE_EVENTS, "%s > %s mended", from->name, to->name);
    struct socket *socket;
    LIST_FOREACH (socket, &to->sockets, in_host) {
        if (socket->stalled && socket->other->host == from) {
            socket->stalled = false;
            transmit(socket, world_span(world, resend_max_us));
        }
    }
}

/* A mended cut lasts, for the nodes, until what it held up has been sent again and answered. */
static void end_silence(struct world *world, void *subject, uint64_t detail)
{
    (void)subject, (void)detail;
    world->faults_active--;
}

static void end_cut(struct world *world, void *subject, uint64_t from)
{
    network_unblock(world->network->hosts[from], subject, RETRANSMIT_MAX_US);
    world_schedule(world, RETRANSMIT_MAX_US + ROUND_TRIPS_US, end_silence, NULL, 0);
}

void network_cut(struct network_host *from, struct network_host *to, uint64_t span_us)
{
    network_block(from, to);
    to->world->faults_active++;
    world_schedule(to->world, span_us, end_cut, to, from->index);
}

void network_break(struct network_host *host)
{
    struct world *world = host->world;
    struct socket *socket;
    LIST_FOREACH (socket, &host->sockets, in_host) {
        if (world_one_in(world, 2))
            continue;
        world_trace(world, TRACE_EVENTS, "%s - %s broken", host->name, socket->other->host->name);
        lose_tail(socket);
        lose_tail(socket->other);
        close_towards(socket);
        close_towards(socket->other);
    }
}

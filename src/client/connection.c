/* A client's socket: reading and parsing, when replies leave, and when it closes. */
#include <openssl/ssl.h>
#include <stdlib.h>

#include "base/check.h"
#include "client/worker.h"
#include "log/log.h"

/*
 * Replies wait for the others that were asked for with them, so that one write carries all; but
 * not past this size, nor this long.
 */
#define CORK_BYTES (32u << 10)
#define CORK_MS 2
/*
 * A client that sends large values is read in three steps: a little, for the command; the value,
 * straight to where it will stay; and its end.
 */
#define HEADER_READ_BYTES 4096
#define READS_PER_VISIT 3
/*
 * Of a value. The kernel would go on for as long as the client does, and each page of a new value
 * is a fault: in a virtual machine, 2 MB can take 20 ms.
 */
#define VALUE_BYTES_PER_VISIT (256u << 10)
/* The most input that a closing connection throws away. */
#define UNREAD_MAX_BYTES (16u << 20)
/*
 * How long a client may stall on budget that others wait for. It is counted in sweeps, a second
 * apart, so that a pause of this process is not held against the client.
 */
#define QUIET_SWEEPS_MAX 3

static void uncork(struct connection *connection)
{
    if (connection->corked)
        LIST_REMOVE(connection, in_corked);
    connection->corked = false;
}

static void touch(struct connection *connection)
{
    atomic_store_explicit(&connection->active_us, loop_woke_us(connection->worker->loop),
                          memory_order_relaxed);
    connection->quiet_sweeps = 0;
}

/* ---- Closing ---- */

/* The reason is as `watch` words it. */
static void disconnect(struct connection *connection, const char *reason)
{
    struct client_worker *worker = connection->worker;
    if (connection->closed)
        return;
    pthread_mutex_lock(&worker->mutex);
    connection->closed = true;
    pthread_mutex_unlock(&worker->mutex);
    watch_end(connection);
    watch_connection(connection, reason);
    worker_lost_connection(worker);
    stream_close(&connection->stream);
    uncork(connection);
}

void connection_destroy(struct connection *connection)
{
    struct client_worker *worker = connection->worker;
    disconnect(connection, "shutdown");
    pthread_mutex_lock(&worker->mutex);
    LIST_REMOVE(connection, in_worker);
    pthread_mutex_unlock(&worker->mutex);
    deferred_cancel(&connection->resume);
    pipeline_ungather(connection);
    pipeline_clear(connection);
    output_clear(&connection->output, &worker->spares);
    proto_parser_close(&connection->parser);
    identity_close(connection);
    buffer_free(&connection->input);
    charges_close(connection);
    free(connection);
}

/* The memory goes once the node has given all its requests back. */
static void close_now(struct connection *connection)
{
    disconnect(connection, connection->worker->draining ? "shutdown" : "normal");
    if (!connection->submitted)
        connection_destroy(connection);
}

static void close_for(struct connection *connection, const char *reason)
{
    disconnect(connection, reason);
    close_now(connection);
}

static void close_answered(struct connection *connection)
{
    /* Closing over unread input resets the connection, which loses the replies still in transit. */
    struct client_worker *worker = connection->worker;
    for (size_t total = 0; total < UNREAD_MAX_BYTES; total += sizeof worker->input)
        if (recv(connection->stream.descriptor, worker->input, sizeof worker->input, 0) <
            (ssize_t)sizeof worker->input)
            break;
    close_now(connection);
}

static void close_failed(struct connection *connection)
{
    const struct stream *stream = &connection->stream;
    if (stream->tls && !SSL_is_init_finished(stream->tls)) {
        counter_add(&connection->worker->counters.ssl_handshake_errors, 1);
        if (log_verbosity()) {
            char address[ADDRESS_TEXT_BYTES];
            identity_address_text(connection, address);
            log_line(LOG_LEVEL_WARNING, "no TLS with client %s: %s", address,
                     stream_failure(stream));
        }
    }
    close_for(connection, "error");
}

/* ---- Input ---- */

/* Returns the bytes used. */
static size_t parse(struct connection *connection, uint8_t *bytes, size_t size)
{
    struct proto_request *requests = connection->worker->batch;
    size_t used = 0, room;
    struct charges *charges = &connection->charges;
    connection->unparsed = true;
    charges->upload_refused = false;
    while (connection->unparsed && !charges->upload_refused && (room = pipeline_room(connection))) {
        struct proto_batch batch =
            proto_parse(&connection->parser, bytes + used, size - used, requests, room);
        used += batch.consumed;
        connection->unparsed = batch.count || batch.consumed || charges->upload_refused;
        if (!batch.count)
            continue;
        if (requests[batch.count - 1].kind == PROTO_CLOSE) {
            connection->ending = true;
            connection->unparsed = false;
            used = size;
        }
        confinement_apply(connection, requests, batch.count);
        pipeline_add(connection, requests, batch.count);
        if (charges->upload_bytes && !proto_in_body(&connection->parser))
            charge_end_upload(connection);
    }
    if (connection->tail)
        connection->tail->ends_input = true;
    return used;
}

/* Parses the `size` bytes in the worker's buffer, and keeps what is left of them. */
static void parse_and_keep(struct connection *connection, size_t size)
{
    uint8_t *bytes = connection->worker->input;
    size_t used = parse(connection, bytes, size);
    connection->input.size = 0;
    if (used < size)
        buffer_put(&connection->input, bytes + used, size - used);
    else if (connection->input.capacity)
        buffer_free(&connection->input);
}

static void parse_kept(struct connection *connection)
{
    struct buffer *input = &connection->input;
    if (!input->size) {
        parse_and_keep(connection, 0);
        return;
    }
    buffer_consume(input, parse(connection, input->bytes, input->size));
    if (!input->size)
        buffer_free(input);
}

static bool wants_input(const struct connection *connection)
{
    return !connection->ending && !connection->unparsed && pipeline_room(connection);
}

/* Returns as stream_read does. Sets `more` if it took less than it might have. */
static ssize_t read_and_parse(struct connection *connection, bool *more)
{
    struct client_worker *worker = connection->worker;
    size_t kept = connection->input.size;
    uint8_t *room = NULL;
    size_t size = kept ? 0 : proto_body_room(&connection->parser, &room);
    bool into_value = size != 0;
    if (!into_value) {
        room = worker->input + kept;
        size = connection->sends_large || connection->output.lean ? HEADER_READ_BYTES
                                                                  : sizeof worker->input - kept;
    }
    ssize_t got = stream_read(&connection->stream, room,
                              into_value ? MIN(size, VALUE_BYTES_PER_VISIT) : size);
    if (got <= 0)
        return got;

    touch(connection);
    counter_add(&worker->counters.bytes_read, (size_t)got);
    counter_add(&connection->counters.bytes_read, (size_t)got);
    if (into_value)
        proto_body_filled(&connection->parser, (size_t)got);
    else if (kept)
        memcpy(worker->input, connection->input.bytes, kept);
    parse_and_keep(connection, into_value ? 0 : kept + (size_t)got);

    bool filled = (size_t)got == size;
    *more = filled && (into_value || connection->sends_large);
    if (filled)
        connection->sends_large = into_value || proto_body_room(&connection->parser, &room);
    return got;
}

/* False if the connection is gone. */
static bool receive(struct connection *connection)
{
    ssize_t got = 0;
    bool more = true;
    charge_update(connection);
    for (int i = 0; i < READS_PER_VISIT && more && wants_input(connection); i++) {
        more = false;
        got = read_and_parse(connection, &more);
    }
    if (got == STREAM_FAILED) {
        close_failed(connection);
        return false;
    }
    connection->ending |= got == STREAM_ENDED;
    if (got == STREAM_ENDED && !connection->head && output_empty(&connection->output)) {
        close_now(connection);
        return false;
    }
    return true;
}

/* ---- Output ---- */

static void time_blocking(struct connection *connection)
{
    uint64_t now_us = loop_woke_us(connection->worker->loop);
    if (connection->blocked_us)
        connection->waited.client += (uint32_t)(now_us - connection->blocked_us);
    connection->blocked_us = connection->stream.writing ? now_us : 0;
}

/* False if the connection is gone. */
static bool transmit(struct connection *connection)
{
    struct client_worker *worker = connection->worker;
    bool was_full = output_full(&connection->output);
    uncork(connection);
    connection->due = false;
    ssize_t sent = output_send(&connection->output, &connection->stream, &worker->spares);
    if (sent < 0) {
        close_failed(connection);
        return false;
    }
    if (sent)
        touch(connection);
    counter_add(&worker->counters.bytes_written, (size_t)sent);
    counter_add(&connection->counters.bytes_written, (size_t)sent);
    if (connection->stream.writing || connection->blocked_us)
        time_blocking(connection);
    if ((was_full && !output_full(&connection->output)) ||
        (connection->watcher && output_empty(&connection->output)))
        loop_after_turn(worker->loop, &connection->resume);
    return true;
}

static void cork(struct connection *connection)
{
    struct client_worker *worker = connection->worker;
    if (connection->corked)
        return;
    connection->corked = true;
    LIST_INSERT_HEAD(&worker->corked, connection, in_corked);
    if (!evtimer_pending(worker->uncork, NULL))
        event_add_ms(worker->uncork, CORK_MS);
}

static const char *state_of(const struct connection *connection)
{
    if (connection->watcher)
        return "conn_watch";
    if (connection->stream.writing)
        return "conn_mwrite";
    return connection->head ? "conn_io_queue" : "conn_waiting";
}

/* One that cannot be saved gets the replies that its socket takes. */
static void save_when_answered(struct connection *connection)
{
    struct client_worker *worker = connection->worker;
    if (!saving_possible(connection)) {
        if (connection->head && !connection->stream.writing)
            return;
        worker->saving->closed++;
        close_answered(connection);
        return;
    }
    if (saving_widen_output(connection))
        loop_after_turn(worker->loop, &connection->resume);
    if (!connection->head) {
        saving_save(connection);
        close_now(connection);
    }
}

/* Ends every visit to a connection: sends what is due, and decides what to wait for. */
static void end_visit(struct connection *connection)
{
    struct output *output = &connection->output;
    if (output_empty(output)) {
        connection->due = false;
        if (output->writer.bytes.capacity)
            output_clear(output, &connection->worker->spares);
    } else if (!connection->stream.writing) {
        if (connection->head && !connection->due && output_size(output) < CORK_BYTES)
            cork(connection);
        else if (!transmit(connection))
            return;
    }
    charge_update(connection);
    atomic_store_explicit(&connection->state, state_of(connection), memory_order_relaxed);
    if (wants_input(connection))
        stream_watch_input(&connection->stream, true);
    else if (connection->ending && !connection->unparsed && !connection->head &&
             output_empty(output))
        close_answered(connection);
    else if (connection->worker->saving)
        save_when_answered(connection);
}

/* ---- Events ---- */

static void resume(struct deferred *deferred)
{
    struct connection *connection = CONTAINER_OF(deferred, struct connection, resume);
    if (connection->closed) {
        close_now(connection);
        return;
    }
    charge_update(connection);
    pipeline_advance(connection);
    if (connection->unparsed)
        parse_kept(connection);
    if (connection->watcher && !connection->ending && output_empty(&connection->output))
        watch_take_lines(connection);
    end_visit(connection);
}

static void on_ready(struct stream *stream, bool readable)
{
    struct connection *connection = CONTAINER_OF(stream, struct connection, stream);
    if (!readable) {
        if (!transmit(connection))
            return;
    } else if (wants_input(connection)) {
        if (!receive(connection))
            return;
    } else if (!connection->resume.queue) {
        /* Only now, as most clients send nothing more while they wait. */
        stream_watch_input(stream, false);
        counter_add(&connection->worker->counters.conn_yields, 1);
    }
    /* What goes into this iteration's turn may come out of it too, and share the write. */
    if (connection->gathered || (connection->submitted && connection->worker->loop->wants_turn)) {
        charge_update(connection);
        loop_after_turn(connection->worker->loop, &connection->resume);
    } else {
        end_visit(connection);
    }
}

void connection_on_grant(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct connection *connection = context;
    /* The client of an upload could not move while it waited. */
    if (!connection->stream.writing)
        touch(connection);
    loop_after_turn(connection->worker->loop, &connection->resume);
}

void connection_admit(struct client_worker *worker, const struct accepted_socket *socket)
{
    struct connection *connection = must_calloc(1, sizeof *connection);
    connection->worker = worker;
    connection->client = socket->client;
    connection->descriptor = socket->descriptor;
    connection->opened_us = loop_woke_us(worker->loop);
    identity_open(connection);
    watch_connection(connection, NULL);
    connection->resume.run = resume;
    connection->output.writer.counters = &worker->proto_counters;
    connection->ending = worker->draining;
    connection->sends_large = true; /* until it shows otherwise: its upload may have to wait */
    connection->charges.read_bytes = connection->charges.row_bytes = BYTES_UNKNOWN;
    proto_parser_open(&connection->parser, &worker->config->proto);
    connection->parser.dialect = socket->mode.dialect;
    stream_open(&connection->stream, worker->loop, socket->descriptor,
                client_tls_session(worker->config->tls, socket->mode.security), on_ready);
    touch(connection);
    connection->state = state_of(connection);
    pthread_mutex_lock(&worker->mutex);
    LIST_INSERT_HEAD(&worker->connections, connection, in_worker);
    pthread_mutex_unlock(&worker->mutex);
    struct reader in = reader_of(socket->saved.bytes, socket->saved.size);
    struct saved_connection saved;
    if (!in.left)
        end_visit(connection);
    else if (saved_connection_next(&in, &saved) && saving_restore(connection, &saved))
        loop_after_turn(worker->loop, &connection->resume);
    else
        close_now(connection);
}

void connections_uncork(struct client_worker *worker)
{
    struct connection *connection;
    while ((connection = LIST_FIRST(&worker->corked))) {
        uncork(connection);
        connection->due = true;
        loop_after_turn(worker->loop, &connection->resume);
    }
}

/* Whether the client owes something: room for replies, the rest of a request, or its login. */
static bool awaits_client(const struct connection *connection)
{
    const struct stream *stream = &connection->stream;
    bool amid_request = connection->input.size || proto_in_body(&connection->parser);
    return stream->writing || (amid_request && wants_input(connection)) ||
           (stream->tls && !SSL_is_init_finished(stream->tls)) ||
           (connection->worker->config->logins && !connection->parser.authenticated);
}

static bool overdue(const struct connection *connection, uint64_t now_us)
{
    const struct clients_config *config = connection->worker->config;
    uint64_t quiet_s = (now_us - connection->active_us) / SECOND_US;
    if ((connection->head || connection->charges.queued || connection->watcher) &&
        !connection->stream.writing)
        return false;
    return (config->idle_timeout_s && quiet_s >= config->idle_timeout_s) ||
           (config->stall_timeout_s && quiet_s >= config->stall_timeout_s &&
            awaits_client(connection));
}

/* A slow reader shows in the kernel's queue long before the socket has room for another write. */
static void observe_client(struct connection *connection)
{
    if (connection->stream.writing) {
        unsigned unsent_bytes = stream_unsent(&connection->stream);
        if (unsent_bytes != connection->unsent_bytes)
            touch(connection);
        connection->unsent_bytes = unsent_bytes;
    }
    connection->quiet_sweeps = awaits_client(connection) ? connection->quiet_sweeps + 1 : 0;
}

void connections_sweep(struct client_worker *worker)
{
    uint64_t now_us = loop_woke_us(worker->loop);
    struct connection *connection, *next = LIST_FIRST(&worker->connections);
    while ((connection = next)) {
        next = LIST_NEXT(connection, in_worker);
        if (connection->closed)
            continue;
        observe_client(connection);
        if (overdue(connection, now_us)) {
            counter_add(&worker->counters.idle_kicks, 1);
            close_for(connection, "idle_timeout");
        } else if (connection->quiet_sweeps >= QUIET_SWEEPS_MAX &&
                   charge_blocks_others(connection)) {
            counter_add(&worker->counters.budget_kicks, 1);
            char address[ADDRESS_TEXT_BYTES];
            identity_address_text(connection, address);
            log_line(LOG_LEVEL_WARNING,
                     "closed a stalled client whose memory others waited for, at %s", address);
            close_for(connection, "idle_timeout");
        }
    }
}

void connections_save(struct client_worker *worker, struct saving *saving)
{
    worker->saving = saving;
    struct connection *connection;
    LIST_FOREACH (connection, &worker->connections, in_worker)
        loop_after_turn(worker->loop, &connection->resume);
}

void connections_drain(struct client_worker *worker)
{
    worker->draining = true;
    struct connection *connection;
    LIST_FOREACH (connection, &worker->connections, in_worker) {
        connection->ending = true;
        loop_after_turn(worker->loop, &connection->resume);
    }
}

/*
 * Takes a connection through a restart. It parses no more, its requests are answered, and what is
 * left is bytes: those not parsed, those not sent, and the parser's place in the stream.
 *
 * A client that takes no replies would keep its requests from ending, and so make all others wait.
 * Its output may therefore grow past the usual bound, and counts against one of its own instead.
 */
#include <fcntl.h>
#include <unistd.h>

#include "client/worker.h"

/* Of all connections together, beside one largest value. Past it, clients must read. */
#define SAVED_OUTPUT_MAX_BYTES (64u << 20)

bool saving_possible(const struct connection *connection)
{
    return !connection->stream.tls && !connection->watcher;
}

bool saving_widen_output(struct connection *connection)
{
    struct client_worker *worker = connection->worker;
    struct output *output = &connection->output;
    size_t size = output_size(output), more = size - connection->saving_bytes;
    size_t total = atomic_fetch_add(&worker->saving->output_bytes, more) + more;
    connection->saving_bytes = size;
    bool was_full = output_full(output);
    output->unbounded = total <= SAVED_OUTPUT_MAX_BYTES + worker->config->proto.value_max_bytes;
    if (output->unbounded)
        charge_release_output(connection);
    return was_full && output->unbounded;
}

static struct reader view_of(const struct buffer *buffer)
{
    return reader_of(buffer->bytes, buffer->size);
}

void saving_save(struct connection *connection)
{
    int descriptor = fcntl(connection->stream.descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (descriptor < 0) {
        connection->worker->saving->closed++;
        return;
    }
    struct buffer unsent = {0}, parser = {0};
    output_copy_unsent(&connection->output, &unsent);
    proto_save(&connection->parser, &connection->output.writer, &parser);
    saved_connection_encode(
        &connection->worker->saved,
        &(struct saved_connection){
            .descriptor = descriptor,
            .ending = connection->ending,
            .names = view_of(&connection->access.identities[ACCESS_BY_LOGIN].names),
            .input = view_of(&connection->input),
            .output = view_of(&unsent),
            .parser = view_of(&parser)});
    buffer_free(&unsent);
    buffer_free(&parser);
}

bool saving_admits(const struct clients_config *config, const struct saved_connection *saved)
{
    if (!config->logins || !proto_saved_authenticated(saved->parser))
        return true;
    return saved->names.left && logins_include(config->logins, (const char *)saved->names.next);
}

bool saving_restore(struct connection *connection, const struct saved_connection *saved)
{
    struct proto_writer *writer = connection_writer(connection);
    if (!proto_restore(&connection->parser, writer, saved->parser))
        return false;
    if (connection->worker->config->logins)
        buffer_put(&connection->access.identities[ACCESS_BY_LOGIN].names, saved->names.next,
                   saved->names.left);
    identity_name(connection);
    buffer_put(&writer->bytes, saved->output.next, saved->output.left);
    buffer_put(&connection->input, saved->input.next, saved->input.left);
    charge_resume_upload(connection, proto_body_size(&connection->parser));
    connection->ending |= saved->ending;
    connection->unparsed = true;
    return true;
}

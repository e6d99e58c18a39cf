/* Who a connection's client is: its login, and the names in its certificate. */
#include <stdio.h>
#include <stdlib.h>

#include "base/check.h"
#include "client/worker.h"
#include "log/log.h"
#include "proto/admin.h"

void identity_open(struct connection *connection)
{
    socklen_t size = sizeof connection->address;
    getpeername(connection->descriptor, (struct sockaddr *)&connection->address, &size);
}

bool identity_address(const struct connection *connection, struct address *address)
{
    const struct sockaddr *socket = (const struct sockaddr *)&connection->address;
    if (address_of_socket(address, socket, sizeof connection->address))
        return true;
    *address = (struct address){0};
    snprintf(address->host, sizeof address->host, "%s",
             socket->sa_family == AF_UNIX ? "unix" : "unknown");
    return false;
}

void identity_address_text(const struct connection *connection, char text[ADDRESS_TEXT_BYTES])
{
    struct address address;
    if (identity_address(connection, &address))
        address_format(&address, text);
    else
        snprintf(text, ADDRESS_TEXT_BYTES, "%s", address.host);
}

void identity_name(struct connection *connection)
{
    const struct buffer *names = &connection->access.identities[ACCESS_BY_LOGIN].names;
    if (!names->size)
        names = &connection->access.identities[ACCESS_BY_CERTIFICATE].names;
    pthread_mutex_lock(&connection->worker->mutex);
    free(connection->user);
    connection->user = names->size ? must_strdup((const char *)names->bytes) : NULL;
    pthread_mutex_unlock(&connection->worker->mutex);
}

void identity_find_grants(struct connection *connection)
{
    struct buffer *names = &connection->access.identities[ACCESS_BY_CERTIFICATE].names;
    if (connection->stream.tls && !names->size)
        client_tls_names(connection->stream.tls, names);
    access_refresh(&connection->access, connection->worker->config->grants);
    identity_name(connection);
}

void identity_refresh(struct connection *connection)
{
    if (connection->access.version != access_list_version(connection->worker->config->grants))
        identity_find_grants(connection);
}

static void on_hashed(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct connection *connection = context;
    loop_after_turn(connection->worker->loop, &connection->resume);
}

/* False while it waits for the hasher. */
static bool check_login(struct connection *connection, struct login_attempt *attempt)
{
    struct client_worker *worker = connection->worker;
    if (connection->hashing && !hash_job_done(connection->hashing, &attempt->proven_hash))
        return false;
    struct buffer hashes = {0};
    if (worker->config->logins)
        logins_check(worker->config->logins, attempt, &hashes);
    bool needs_hash = hashes.size && !connection->hashing;
    hash_job_free(connection->hashing);
    connection->hashing = NULL;
    if (needs_hash)
        connection->hashing = hasher_start(worker->hasher, &hashes, attempt->password,
                                           loop_event(worker->loop, on_hashed, connection));
    buffer_free(&hashes);
    return !needs_hash;
}

bool identity_log_in(struct connection *connection, const struct pending_request *login)
{
    struct login_attempt attempt = {.user = login->admin.word, .password = login->admin.password};
    if (!check_login(connection, &attempt))
        return false;
    bool accepted = attempt.names.size != 0;
    struct buffer *names = &connection->access.identities[ACCESS_BY_LOGIN].names;
    buffer_free(names);
    *names = attempt.names;
    identity_find_grants(connection);
    connection->parser.authenticated = accepted;
    admin_reply_login(connection_writer(connection), &login->context, accepted);
    if (!accepted && log_verbosity()) {
        char address[ADDRESS_TEXT_BYTES];
        identity_address_text(connection, address);
        log_line(LOG_LEVEL_WARNING, "refused a login from %s", address);
    }
    return true;
}

void identity_close(struct connection *connection)
{
    hash_job_free(connection->hashing);
    access_clear(&connection->access);
    free(connection->user);
}

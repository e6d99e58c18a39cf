/*
 * Holds a confined client to its grants. Requests are judged as parsed, so keys are decoded and all
 * protocols are alike. What this file does not name is denied, and so is any command added later.
 */
#include "client/worker.h"
#include "log/log.h"
#include "proto/watch.h"

/* With any other option a get may change the item. */
#define READ_OPTIONS (OPTION_NO_VALUE | OPTION_NO_BUMP | OPTION_UNLESS_CAS | OPTION_CLAIM)

/* ACCESS_NONE if no grant allows it. */
static enum access_level level_needed(const struct command *command)
{
    switch (command->verb) {
    case VERB_GET:
    case VERB_VERSIONS_GET:
        return command->options & ~READ_OPTIONS ? ACCESS_WRITE : ACCESS_READ;
    case VERB_SET:
    case VERB_ADD:
    case VERB_REPLACE:
    case VERB_APPEND:
    case VERB_PREPEND:
    case VERB_DELETE:
    case VERB_INCREMENT:
    case VERB_DECREMENT:
    case VERB_VERSIONS_SET:
        return ACCESS_WRITE;
    case VERB_FLUSH:
        return ACCESS_ADMIN;
    default:
        return ACCESS_NONE;
    }
}

static bool admit_command(const struct client_access *access, struct command *command)
{
    enum access_level needed = level_needed(command);
    enum access_level level = command->verb == VERB_FLUSH
                                  ? access_to_prefix(access, command->key, command->key_size)
                                  : access_to_key(access, command->key, command->key_size);
    /* A reader that won a stale item could not refill it, and would keep writers from winning. */
    if (level == ACCESS_READ)
        command->options &= (uint16_t)~OPTION_CLAIM;
    return needed != ACCESS_NONE && level >= needed;
}

/* Dumps, `watch` and `stats prefixes` go on to leave out what the client may not see. */
static bool admit_admin(const struct client_access *access, const struct proto_admin *admin)
{
    switch (admin->verb) {
    case ADMIN_LOGIN:
    case ADMIN_CLUSTER:
        return true;
    case ADMIN_STATS:
        return span_equals(admin->word, "prefixes");
    case ADMIN_DUMP:
        return access_administers_any(access);
    case ADMIN_WATCH:
        return access_administers_any(access) && !(admin->number & WATCH_CONNECTIONS);
    default:
        return false;
    }
}

static bool admit_request(const struct client_access *access, struct proto_request *request)
{
    if (request->kind == PROTO_COMMAND)
        return admit_command(access, &request->command);
    if (request->kind == PROTO_ADMIN)
        return admit_admin(access, &request->admin);
    if (request->kind != PROTO_FIXED)
        return request->kind == PROTO_CLOSE;
    enum proto_subject subject = proto_fixed_subject(&request->context);
    return subject == SUBJECT_NONE || (subject == SUBJECT_KEYS && access_administers_any(access));
}

static void log_denial(const struct connection *connection, const struct proto_request *request)
{
    const struct command *command = &request->command;
    struct buffer what = {0};
    if (request->kind == PROTO_COMMAND && command->key_size) {
        buffer_printf(&what, "%s access to %s ", access_level_names[level_needed(command)],
                      command->verb == VERB_FLUSH ? "prefix" : "key");
        log_put_quoted(&what, command->key, command->key_size);
    } else {
        buffer_printf(&what, "%s",
                      request->kind == PROTO_COMMAND ? "a command for every key"
                                                     : "a command to the server");
    }
    char address[ADDRESS_TEXT_BYTES];
    identity_address_text(connection, address);
    log_line(LOG_LEVEL_WARNING, "denied user \"%s\" at %s %s", connection->access.user, address,
             (char *)what.bytes);
    buffer_free(&what);
}

void confinement_apply(struct connection *connection, struct proto_request *requests, size_t count)
{
    identity_refresh(connection);
    if (!connection->access.user)
        return;
    for (struct proto_request *request = requests; request < requests + count; request++) {
        if (admit_request(&connection->access, request))
            continue;
        counter_add(&connection->worker->counters.access_denied, 1);
        if (request->kind == PROTO_COMMAND)
            prefix_count_denial(connection->worker, &request->command);
        log_denial(connection, request);
        proto_deny(request);
    }
}

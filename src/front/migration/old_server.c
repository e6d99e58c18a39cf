#include "front/migration/old_server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/check.h"
#include "log/log.h"

/* Waits are counted in ticks, so that a stall of this process is not taken for the server's. */
#define TICK_MS 50
#define PING_TICKS (1000 / TICK_MS)
#define REDIAL_TICKS (250 / TICK_MS)
/* A server that keeps answering may keep one request this many timeouts. */
#define SLOW_TIMEOUTS 5
#define OPTIONS (BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS)

enum old_server_stage {
    STAGE_IDLE,
    STAGE_RESOLVING,
    STAGE_DIALING,
    STAGE_GREETING,
    STAGE_LOGGING_IN,
    STAGE_IDENTIFYING,
    STAGE_UP,
};

struct old_server {
    const struct old_server_config *config;
    struct address address;
    char name[ADDRESS_TEXT_BYTES];
    char fault[160]; /* empty unless it is down */
    enum old_server_stage stage;
    struct event *timer;
    uint64_t tick, heard_tick; /* the latter also of the start of a stage */

    struct resolver_query query;
    struct resolved resolved;
    size_t endpoint;
    struct bufferevent *connection;
    struct evbuffer *unsent; /* until it is up */

    STAILQ_HEAD(, old_request) requests;
    struct old_request ping;
    struct pool_reply reply; /* whose value is coming */
    uint64_t skip_bytes;     /* of that value, if it is too large */
    bool in_value;
};

/* ---- Going down ---- */

static void enter(struct old_server *server, enum old_server_stage stage)
{
    server->stage = stage;
    server->heard_tick = server->tick;
}

static void disconnect(struct old_server *server)
{
    resolver_cancel(&server->query);
    if (server->connection)
        bufferevent_free(server->connection);
    ERR_clear_error();
    server->connection = NULL;
    server->in_value = false;
    server->skip_bytes = 0;
    enter(server, STAGE_IDLE);
}

static void answer(struct old_server *server, const struct pool_reply *reply, const uint8_t *value)
{
    struct old_request *request = STAILQ_FIRST(&server->requests);
    STAILQ_REMOVE_HEAD(&server->requests, link);
    request->answered(request, reply, value);
}

static void drop_requests(struct old_server *server)
{
    evbuffer_drain(server->unsent, evbuffer_get_length(server->unsent));
    while (!STAILQ_EMPTY(&server->requests))
        answer(server, NULL, NULL);
}

static void go_down(struct old_server *server, const char *fault)
{
    if (!*server->fault)
        log_line(LOG_LEVEL_WARNING, "the old server %s is down: %s", server->name, fault);
    snprintf(server->fault, sizeof server->fault, "%s", fault);
    disconnect(server);
    drop_requests(server);
}

static void on_nonsense(struct old_server *server, const char *line)
{
    char fault[sizeof server->fault];
    snprintf(fault, sizeof fault, "it answered \"%.60s\"%s", line,
             strcmp(line, "ERROR") == 0 ? "; it must be memcached 1.6 or later" : "");
    go_down(server, fault);
}

/* ---- Reading ---- */

static void say(struct old_server *server, enum old_server_stage stage, const void *text,
                size_t size)
{
    enter(server, stage);
    CHECK(bufferevent_write(server->connection, text, size) == 0);
}

#define SAY(server, stage, text) say(server, stage, text, strlen(text))

static void come_up(struct old_server *server)
{
    if (*server->fault)
        log_line(LOG_LEVEL_INFO, "the old server %s is up", server->name);
    *server->fault = '\0';
    enter(server, STAGE_UP);
    CHECK(bufferevent_write_buffer(server->connection, server->unsent) == 0);
}

static void take_greeting(struct old_server *server, const char *line)
{
    const struct buffer *login = &server->config->access->login;
    bool demand = strcmp(line, POOL_LOGIN_DEMAND) == 0;
    if (server->stage == STAGE_LOGGING_IN && strcmp(line, "STORED") == 0)
        SAY(server, STAGE_GREETING, "mn\r\n");
    else if (server->stage == STAGE_LOGGING_IN)
        go_down(server, "it refused the login of --migrate-login");
    else if (demand && login->size)
        say(server, STAGE_LOGGING_IN, login->bytes, login->size);
    else if (demand)
        go_down(server, "it demands a login: give --migrate-login");
    else if (strcmp(line, "MN") == 0)
        SAY(server, STAGE_IDENTIFYING, "stats ring\r\n");
    else
        on_nonsense(server, line);
}

/* Writes would go round for ever if the old pool had a node of this very ring. */
static void take_identity(struct old_server *server, const char *line)
{
    static const char migrates[] = "STAT old_servers ";
    if (strncmp(line, migrates, strlen(migrates)) == 0 && line[strlen(migrates)] != '0')
        go_down(server, "it is a ringcached that has --migrate-from itself");
    else if (strncmp(line, "STAT ", strlen("STAT ")) != 0)
        come_up(server);
}

static void take_reply(struct old_server *server, const char *line)
{
    server->reply = pool_parse_reply(line);
    if (server->reply.code == POOL_NONSENSE || STAILQ_EMPTY(&server->requests) ||
        server->reply.size > UINT32_MAX) {
        on_nonsense(server, line);
    } else if (server->reply.code != POOL_VALUE) {
        answer(server, &server->reply, NULL);
    } else if (server->reply.size <= server->config->value_max_bytes) {
        server->in_value = true;
    } else {
        server->skip_bytes = server->reply.size + 2;
        answer(server, &server->reply, NULL);
    }
}

/* These return false if they need more input. */

static bool take_line(struct old_server *server, struct evbuffer *input)
{
    char *line = evbuffer_readln(input, NULL, EVBUFFER_EOL_CRLF);
    if (!line) {
        if (evbuffer_get_length(input) > POOL_LINE_MAX_BYTES)
            go_down(server, "it sent an endless line");
        return false;
    }
    if (server->stage == STAGE_UP)
        take_reply(server, line);
    else if (server->stage == STAGE_IDENTIFYING)
        take_identity(server, line);
    else
        take_greeting(server, line);
    free(line);
    return true;
}

static bool take_value(struct old_server *server, struct evbuffer *input)
{
    size_t size = server->reply.size;
    const uint8_t *value = evbuffer_pullup(input, (ssize_t)size + 2);
    if (!value)
        return false;
    if (memcmp(value + size, "\r\n", 2) != 0) {
        go_down(server, "it sent a value of another size than it announced");
        return false;
    }
    server->in_value = false;
    answer(server, &server->reply, value);
    evbuffer_drain(input, size + 2);
    return true;
}

static bool skip_value(struct old_server *server, struct evbuffer *input)
{
    size_t size = evbuffer_get_length(input);
    size = size < server->skip_bytes ? size : server->skip_bytes;
    evbuffer_drain(input, size);
    server->skip_bytes -= size;
    return !server->skip_bytes;
}

static void on_input(struct bufferevent *connection, void *context)
{
    struct old_server *server = context;
    struct evbuffer *input = bufferevent_get_input(connection);
    if (server->stage == STAGE_UP)
        server->heard_tick = server->tick;
    for (bool more = true; more && server->connection;)
        more = server->skip_bytes ? skip_value(server, input)
               : server->in_value ? take_value(server, input)
                                  : take_line(server, input);
}

/* ---- Connecting ---- */

static void dial(struct old_server *server);
static void resolve(struct old_server *server);

static void dial_failed(struct old_server *server, const char *fault)
{
    if (++server->endpoint >= server->resolved.count) {
        go_down(server, fault);
        return;
    }
    disconnect(server);
    dial(server);
}

static void on_event(struct bufferevent *connection, short what, void *context)
{
    struct old_server *server = context;
    int error = errno;
    if (what & BEV_EVENT_CONNECTED) {
        setsockopt(bufferevent_getfd(connection), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        SAY(server, STAGE_GREETING, "mn\r\n");
        return;
    }
    const SSL *session = bufferevent_openssl_get_ssl(connection);
    const char *fault =
        session ? pool_tls_failure(session, bufferevent_get_openssl_error(connection)) : NULL;
    if (!fault)
        fault = what & BEV_EVENT_ERROR && error ? strerror(error) : "it closed the connection";
    if (server->stage == STAGE_DIALING) {
        dial_failed(server, fault);
    } else if (server->stage != STAGE_UP) {
        go_down(server, fault);
    } else {
        /* A proxy on the way may have dropped it, and the server be well. */
        disconnect(server);
        drop_requests(server);
        resolve(server);
    }
}

static void dial(struct old_server *server)
{
    struct event_base *base = server->config->loop->base;
    const struct endpoint *endpoint = &server->resolved.endpoints[server->endpoint];
    SSL *session = pool_access_session(server->config->access, server->address.host);
    server->connection =
        session
            ? bufferevent_openssl_socket_new(base, -1, session, BUFFEREVENT_SSL_CONNECTING, OPTIONS)
            : bufferevent_socket_new(base, -1, OPTIONS);
    CHECK(server->connection);
    enter(server, STAGE_DIALING);
    bufferevent_setcb(server->connection, on_input, NULL, on_event, server);
    bufferevent_enable(server->connection, EV_READ);
    if (bufferevent_socket_connect(server->connection, (const struct sockaddr *)&endpoint->socket,
                                   (int)endpoint->size) != 0)
        dial_failed(server, strerror(errno));
}

static void on_resolved(struct resolver_query *query, const struct resolved *resolved)
{
    struct old_server *server = CONTAINER_OF(query, struct old_server, query);
    server->resolved = *resolved;
    server->endpoint = 0;
    if (resolved->count)
        dial(server);
    else
        go_down(server, gai_strerror(resolved->error));
}

static void resolve(struct old_server *server)
{
    enter(server, STAGE_RESOLVING);
    resolver_ask(server->config->resolver, &server->address, &server->query);
}

static void on_pong(struct old_request *request, const struct pool_reply *reply,
                    const uint8_t *value)
{
    (void)request, (void)reply, (void)value;
}

static void on_tick(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct old_server *server = context;
    uint64_t timeout_ticks = (server->config->timeout_ms + TICK_MS - 1) / TICK_MS;
    uint64_t silence = ++server->tick - server->heard_tick;
    const struct old_request *oldest = STAILQ_FIRST(&server->requests);
    if (server->stage == STAGE_IDLE) {
        if (silence >= REDIAL_TICKS)
            resolve(server);
    } else if (server->stage == STAGE_UP && !oldest) {
        struct buffer noop = {.bytes = (uint8_t *)"mn\r\n", .size = 4};
        if (silence >= PING_TICKS)
            old_server_send(server, &server->ping, &noop, NULL);
    } else if (server->stage == STAGE_RESOLVING) {
        /* The resolver has its own patience, after which it gives the last answer. */
        if (silence > timeout_ticks + RESOLVER_STALE_AFTER_MS / TICK_MS)
            go_down(server, "the lookup of its name takes too long");
    } else if (silence > timeout_ticks && server->stage == STAGE_DIALING) {
        dial_failed(server, "it does not answer");
    } else if (silence > timeout_ticks) {
        go_down(server, "it does not answer");
    } else if (oldest && server->tick - oldest->tick > SLOW_TIMEOUTS * timeout_ticks) {
        go_down(server, "it is too slow");
    }
}

struct old_server *old_server_open(const struct old_server_config *config,
                                   const struct address *address)
{
    struct old_server *server = must_calloc(1, sizeof *server);
    server->config = config;
    server->address = *address;
    address_format(address, server->name);
    server->query.answered = on_resolved;
    server->ping.answered = on_pong;
    STAILQ_INIT(&server->requests);
    server->unsent = evbuffer_new();
    CHECK(server->unsent);
    server->timer = loop_every(config->loop, TICK_MS, on_tick, server);
    resolve(server);
    return server;
}

void old_server_close(struct old_server *server)
{
    disconnect(server);
    evbuffer_free(server->unsent);
    event_free(server->timer);
    free(server);
}

const char *old_server_name(const struct old_server *server)
{
    return server->name;
}

bool old_server_up(const struct old_server *server)
{
    return server->stage == STAGE_UP;
}

const char *old_server_fault(const struct old_server *server)
{
    return *server->fault ? server->fault : NULL;
}

static void on_sent(const void *bytes, size_t size, void *blob)
{
    (void)bytes, (void)size;
    blob_release(blob);
}

void old_server_send(struct old_server *server, struct old_request *request,
                     const struct buffer *line, struct blob *value)
{
    CHECK(!*server->fault);
    bool up = server->stage == STAGE_UP;
    if (up && STAILQ_EMPTY(&server->requests))
        server->heard_tick = server->tick;
    request->tick = server->tick;
    STAILQ_INSERT_TAIL(&server->requests, request, link);
    struct evbuffer *out = up ? bufferevent_get_output(server->connection) : server->unsent;
    CHECK(evbuffer_add(out, line->bytes, line->size) == 0);
    if (!value)
        return;
    CHECK((value->size < BLOB_MIN_BYTES
               ? evbuffer_add(out, value->bytes, value->size)
               : evbuffer_add_reference(out, value->bytes, value->size, on_sent,
                                        blob_retain(value))) == 0);
    CHECK(evbuffer_add(out, "\r\n", 2) == 0);
}

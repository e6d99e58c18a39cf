#include "net/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>

#include "base/check.h"

#define LISTENER_REST_US 100000

/* evhttp does not tell when a connection ends. The cookie shows whether the socket is still it. */
struct tracked_socket {
    int descriptor;
    uint64_t cookie;
};

struct http {
    struct evhttp *server;
    const struct http_page *pages;
    size_t page_count;
    void *context;
    struct tracked_socket sockets[HTTP_CONNECTIONS_MAX]; /* the oldest first */
    size_t socket_count;
    struct bufferevent *newcomer; /* made, but given its socket only afterwards */
    struct event *admit;
};

static void resume_listener(evutil_socket_t unused, short what, void *listener)
{
    (void)unused, (void)what;
    evconnlistener_enable(listener);
}

static void rest_listener(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_listener, listener,
                    &(struct timeval){.tv_usec = LISTENER_REST_US});
}

struct evconnlistener *http_listener_new(struct event_base *base, int descriptor)
{
    struct evconnlistener *listener = evconnlistener_new(
        base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, descriptor);
    CHECK(listener);
    evconnlistener_set_error_cb(listener, rest_listener);
    return listener;
}

/* 0 if the descriptor is no socket. */
static uint64_t cookie_of(int descriptor)
{
    uint64_t cookie = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

static void make_room(struct http *http)
{
    size_t kept = 0;
    for (size_t i = 0; i < http->socket_count; i++)
        if (cookie_of(http->sockets[i].descriptor) == http->sockets[i].cookie)
            http->sockets[kept++] = http->sockets[i];
    if (kept == HTTP_CONNECTIONS_MAX) {
        shutdown(http->sockets[0].descriptor, SHUT_RDWR);
        memmove(http->sockets, http->sockets + 1, --kept * sizeof http->sockets[0]);
    }
    http->socket_count = kept;
}

/* Runs before the loop polls again, so before evhttp can have freed the newcomer. */
static void admit_newcomer(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct http *http = context;
    if (!http->newcomer)
        return;
    int descriptor = bufferevent_getfd(http->newcomer);
    http->newcomer = NULL;
    make_room(http);
    struct tracked_socket socket = {descriptor, cookie_of(descriptor)};
    if (socket.cookie)
        http->sockets[http->socket_count++] = socket;
}

static struct bufferevent *new_connection(struct event_base *base, void *context)
{
    struct http *http = context;
    admit_newcomer(-1, 0, http);
    http->newcomer = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    CHECK(http->newcomer);
    /* evhttp goes on reading while it writes a reply. */
    bufferevent_setwatermark(http->newcomer, EV_READ, 0, 2 * HTTP_HEADERS_MAX_BYTES);
    event_active(http->admit, 0, 0);
    return http->newcomer;
}

static void send_page(struct http *http, struct evhttp_request *request,
                      const struct http_page *page)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", page->content_type);
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Content-Security-Policy",
                      "default-src 'none'; script-src 'self'; connect-src 'self'; "
                      "style-src 'unsafe-inline'; img-src data:");
    struct buffer body = {0};
    bool well = page->write(http->context, &body);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), body.bytes, body.size);
    buffer_free(&body);
    evhttp_send_reply(request, well ? HTTP_OK : HTTP_SERVUNAVAIL, NULL, NULL);
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct http *http = context;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    for (size_t i = 0; path && i < http->page_count; i++) {
        if (strcmp(path, http->pages[i].path) == 0) {
            send_page(http, request, &http->pages[i]);
            return;
        }
    }
    evhttp_send_error(request, HTTP_NOTFOUND, NULL);
}

struct http *http_open(struct event_base *base, const struct sockets *sockets,
                       const struct http_page *pages, size_t page_count, void *context)
{
    struct http *http = must_malloc(sizeof *http);
    *http = (struct http){.server = evhttp_new(base),
                          .admit = event_new(base, -1, 0, admit_newcomer, http),
                          .pages = pages,
                          .page_count = page_count,
                          .context = context};
    CHECK(http->server && http->admit);
    evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http->server, HTTP_HEADERS_MAX_BYTES);
    evhttp_set_max_body_size(http->server, 0);
    evhttp_set_timeout(http->server, HTTP_TIMEOUT_S);
    evhttp_set_bevcb(http->server, new_connection, http);
    evhttp_set_gencb(http->server, on_request, http);
    for (size_t i = 0; i < sockets->count; i++)
        CHECK(evhttp_bind_listener(http->server, http_listener_new(base, sockets->descriptors[i])));
    return http;
}

void http_close(struct http *http)
{
    evhttp_free(http->server);
    event_free(http->admit);
    free(http);
}

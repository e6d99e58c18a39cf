/* A read-only HTTP server with bounded connections, requests and waits. One thread only. */
#ifndef NET_HTTP_H
#define NET_HTTP_H

#include "base/buffer.h"
#include "net/sockets.h"

/* One more connection closes the oldest, so that idle ones cannot lock a health check out. */
#define HTTP_CONNECTIONS_MAX 64
#define HTTP_HEADERS_MAX_BYTES 16384
#define HTTP_TIMEOUT_S 30

struct evconnlistener;
struct event_base;
struct http;

struct http_page {
    const char *path;
    const char *content_type;
    /* Fills the body. False makes the status 503 instead of 200. */
    bool (*write)(void *context, struct buffer *body);
};

/* Takes over the sockets. The pages outlive the server. */
struct http *http_open(struct event_base *base, const struct sockets *sockets,
                       const struct http_page *pages, size_t page_count, void *context);
/* After the event loop has ended. */
void http_close(struct http *http);

/* A listener, without a callback yet, that rests rather than spins when descriptors run out. */
struct evconnlistener *http_listener_new(struct event_base *base, int descriptor);

#endif

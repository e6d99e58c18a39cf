#include "daemon/listeners.h"

#include <unistd.h>

#include "base/check.h"

#define PLAIN_PREFIX "notls:"

bool client_listener_parse(struct client_listener *listener, const struct options *options,
                           const char *text)
{
    bool plain = strncmp(text, PLAIN_PREFIX, strlen(PLAIN_PREFIX)) == 0;
    if (plain)
        text += strlen(PLAIN_PREFIX);
    listener->encrypted = options->tls && !plain;
    bool has_port = address_parse(&listener->address, text, (unsigned)options->port);
    listener->wanted = has_port && !options->unix_socket;
    return has_port || address_parse(&listener->address, text, 1);
}

static bool listen_if_given(struct sockets *sockets, const char *text, int backlog)
{
    struct address address;
    if (!text)
        return true;
    CHECK(address_parse(&address, text, 0));
    return sockets_listen(sockets, &address, backlog);
}

bool listeners_open(struct listeners *listeners, const struct options *options)
{
    int backlog = (int)options->backlog;
    if (options->unix_socket) {
        if (!sockets_listen_unix(&listeners->plain, options->unix_socket,
                                 (unsigned)options->unix_mask, backlog))
            return false;
        listeners->unix_path = options->unix_socket;
    }
    for (size_t i = 0; i < options->listen.count; i++) {
        struct client_listener listener;
        CHECK(client_listener_parse(&listener, options, options->listen.items[i]));
        struct sockets *sockets = listener.encrypted ? &listeners->encrypted : &listeners->plain;
        if (listener.wanted && !sockets_listen(sockets, &listener.address, backlog))
            return false;
    }
    return listen_if_given(&listeners->peers, options->peer_listen, SOMAXCONN) &&
           listen_if_given(&listeners->http, options->http_listen, SOMAXCONN);
}

void listeners_close(struct listeners *listeners)
{
    sockets_close(&listeners->plain);
    sockets_close(&listeners->encrypted);
    sockets_close(&listeners->peers);
    sockets_close(&listeners->http);
    if (listeners->unix_path)
        unlink(listeners->unix_path);
}

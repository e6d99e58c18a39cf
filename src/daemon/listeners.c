#include "daemon/listeners.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "daemon/process.h"
#include "log/log.h"
#include "options/listen.h"

static struct sockets *sockets_for(struct listeners *listeners, struct listener_mode mode)
{
    struct client_sockets *set = listeners->clients, *end = set + listeners->client_count;
    while (set < end && !listener_mode_equal(set->mode, mode))
        set++;
    listeners->client_count += set == end;
    set->mode = mode;
    return &set->sockets;
}

/* A trial of a restart listens in earnest, since there an address that is in use is an obstacle. */
static bool listen_at(struct sockets *sockets, const struct options *options,
                      struct inheritance *inherited, const struct address *address, int backlog)
{
    if (options->check_config && !inherited->present)
        return sockets_could_listen(address);
    sockets_adopt(sockets, &inherited->listeners, address, backlog);
    return sockets_listen(sockets, address, backlog);
}

static bool listen_if_given(struct sockets *sockets, const struct options *options,
                            struct inheritance *inherited, const char *text)
{
    struct address address;
    if (!text)
        return true;
    CHECK(address_parse(&address, text, 0));
    return listen_at(sockets, options, inherited, &address, SOMAXCONN);
}

static bool listen_on_path(struct listeners *listeners, const struct options *options,
                           struct inheritance *inherited)
{
    const char *path = options->unix_socket;
    struct listener_mode mode = {SECURITY_PLAIN, (uint8_t)options->protocol};
    bool adopted = sockets_adopt_unix(sockets_for(listeners, mode), &inherited->listeners, path,
                                      (int)options->backlog);
    if (options->check_config)
        return adopted || sockets_could_listen_unix(path);
    if (adopted) {
        listeners->unix_path = path;
        chmod(path, (mode_t)options->unix_mask);
        return true;
    }
    if (!sockets_listen_unix(sockets_for(listeners, mode), path, (unsigned)options->unix_mask,
                             (int)options->backlog))
        return false;
    listeners->unix_path = path;
    return process_give_away(options, path) ||
           log_failure("cannot give %s to %s: %s", path, options->user, strerror(errno));
}

static void list_ports(struct buffer *out, const struct sockets *sockets)
{
    for (size_t i = 0; i < sockets->count; i++) {
        struct address address;
        if (address_of_descriptor(&address, sockets->descriptors[i]))
            buffer_printf(out, "TCP INET%s: %u\n", strchr(address.host, ':') ? "6" : "",
                          address.port);
    }
}

static void list_descriptors(struct listeners *listeners, const struct sockets *sockets)
{
    buffer_put(&listeners->all, sockets->descriptors, sockets->count * sizeof(int));
}

bool listeners_open(struct listeners *listeners, const struct options *options,
                    struct inheritance *inherited)
{
    if (options->unix_socket && !listen_on_path(listeners, options, inherited))
        return false;
    for (size_t i = 0; i < options->listen.count; i++) {
        struct client_listener listener;
        CHECK(client_listener_parse(&listener, options, options->listen.items[i]));
        if (listener.wanted && !listen_at(sockets_for(listeners, listener.mode), options, inherited,
                                          &listener.address, (int)options->backlog))
            return false;
    }
    if (!listen_if_given(&listeners->peers, options, inherited, options->peer_listen) ||
        !listen_if_given(&listeners->http, options, inherited, options->http_listen))
        return false;
    for (size_t i = 0; i < listeners->client_count; i++) {
        list_ports(&listeners->ports, &listeners->clients[i].sockets);
        list_descriptors(listeners, &listeners->clients[i].sockets);
    }
    list_descriptors(listeners, &listeners->peers);
    list_descriptors(listeners, &listeners->http);
    for (size_t i = 0; i < BUFFER_COUNT(&inherited->listeners, int); i++)
        close(BUFFER_ITEMS(&inherited->listeners, int)[i]);
    inherited->listeners.size = 0;
    return true;
}

void listeners_close(struct listeners *listeners, bool restarts)
{
    for (size_t i = 0; i < listeners->client_count; i++)
        sockets_close(&listeners->clients[i].sockets);
    sockets_close(&listeners->peers);
    sockets_close(&listeners->http);
    buffer_free(&listeners->ports);
    buffer_free(&listeners->all);
    if (listeners->unix_path && !restarts)
        unlink(listeners->unix_path);
}

#include "daemon/listeners.h"

#include <errno.h>
#include <unistd.h>

#include "base/check.h"
#include "daemon/process.h"
#include "net/log.h"

/* ---- [notls:|btls:|mtls:][proto[NAME]:][tag[NAME]:]ADDRESS ---- */

static bool skip(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

/* A tag only labels a listener for memcached's proxy. */
static const char *past_tag(const char *text)
{
    const char *name = text, *end = NULL;
    if (skip(&name, "tag["))
        end = strstr(name, "]:");
    else if (skip(&name, "tag_"))
        end = strstr(name, "_:");
    return end ? end + 2 : text;
}

bool client_listener_parse(struct client_listener *listener, const struct options *options,
                           const char *text)
{
    const char *rest = text;
    struct client_terms *terms = &listener->terms;
    *terms = (struct client_terms){options->tls ? SECURITY_TLS : SECURITY_PLAIN,
                                   (uint8_t)options->protocol};
    if (skip(&rest, "notls:"))
        terms->security = SECURITY_PLAIN;
    else if (skip(&rest, "btls:"))
        terms->security = SECURITY_TLS_ANYONE;
    else if (skip(&rest, "mtls:"))
        terms->security = SECURITY_TLS_MUTUAL;
    if (terms->security != SECURITY_PLAIN && !options->tls)
        return log_failure("-l %s needs -Z (--enable-ssl)", text);
    if (terms->security == SECURITY_TLS_MUTUAL && !options->tls_ca)
        return log_failure("-l %s needs -o ssl_ca_cert=FILE", text);

    if (skip(&rest, "proto[ascii]:"))
        terms->dialect = PROTO_TEXT;
    else if (skip(&rest, "proto[binary]:"))
        terms->dialect = PROTO_BINARY;
    else if (skip(&rest, "proto[negotiating]:"))
        terms->dialect = PROTO_AUTO;
    else if (skip(&rest, "proto["))
        return log_failure("-l %s: the protocols are ascii, binary and negotiating", text);

    rest = past_tag(rest);
    bool has_port = address_parse(&listener->address, rest, (unsigned)options->port);
    listener->wanted = has_port && !options->unix_socket;
    return has_port || address_parse(&listener->address, rest, 1) ||
           log_failure("-l (--listen) takes HOST, HOST:PORT or [IPV6]:PORT, not \"%s\"", text);
}

/* ---- Binding ---- */

static struct sockets *sockets_for(struct listeners *listeners, struct client_terms terms)
{
    struct client_sockets *set = listeners->clients, *end = set + listeners->client_count;
    while (set < end && !client_terms_equal(set->terms, terms))
        set++;
    listeners->client_count += set == end;
    set->terms = terms;
    return &set->sockets;
}

static bool listen_at(struct sockets *sockets, const struct options *options,
                      const struct address *address, int backlog)
{
    return options->check_config ? sockets_could_listen(address)
                                 : sockets_listen(sockets, address, backlog);
}

static bool listen_if_given(struct sockets *sockets, const struct options *options,
                            const char *text)
{
    struct address address;
    if (!text)
        return true;
    CHECK(address_parse(&address, text, 0));
    return listen_at(sockets, options, &address, SOMAXCONN);
}

static bool listen_on_path(struct listeners *listeners, const struct options *options)
{
    const char *path = options->unix_socket;
    struct client_terms terms = {SECURITY_PLAIN, (uint8_t)options->protocol};
    if (options->check_config)
        return sockets_could_listen_unix(path);
    if (!sockets_listen_unix(sockets_for(listeners, terms), path, (unsigned)options->unix_mask,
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

bool listeners_open(struct listeners *listeners, const struct options *options)
{
    if (options->unix_socket && !listen_on_path(listeners, options))
        return false;
    for (size_t i = 0; i < options->listen.count; i++) {
        struct client_listener listener;
        CHECK(client_listener_parse(&listener, options, options->listen.items[i]));
        if (listener.wanted && !listen_at(sockets_for(listeners, listener.terms), options,
                                          &listener.address, (int)options->backlog))
            return false;
    }
    for (size_t i = 0; i < listeners->client_count; i++)
        list_ports(&listeners->ports, &listeners->clients[i].sockets);
    return listen_if_given(&listeners->peers, options, options->peer_listen) &&
           listen_if_given(&listeners->http, options, options->http_listen);
}

void listeners_close(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->client_count; i++)
        sockets_close(&listeners->clients[i].sockets);
    sockets_close(&listeners->peers);
    sockets_close(&listeners->http);
    buffer_free(&listeners->ports);
    if (listeners->unix_path)
        unlink(listeners->unix_path);
}

#include "options/listen.h"

#include "log/log.h"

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
    struct listener_mode *mode = &listener->mode;
    *mode = (struct listener_mode){options->tls ? SECURITY_TLS : SECURITY_PLAIN,
                                   (uint8_t)options->protocol};
    if (skip(&rest, "notls:"))
        mode->security = SECURITY_PLAIN;
    else if (skip(&rest, "btls:"))
        mode->security = SECURITY_TLS_ANYONE;
    else if (skip(&rest, "mtls:"))
        mode->security = SECURITY_TLS_MUTUAL;
    if (mode->security != SECURITY_PLAIN && !options->tls)
        return log_failure("-l %s needs -Z (--enable-ssl)", text);
    if (mode->security == SECURITY_TLS_MUTUAL && !options->tls_ca)
        return log_failure("-l %s needs -o ssl_ca_cert=FILE", text);

    if (skip(&rest, "proto[ascii]:"))
        mode->dialect = PROTO_TEXT;
    else if (skip(&rest, "proto[binary]:"))
        mode->dialect = PROTO_BINARY;
    else if (skip(&rest, "proto[negotiating]:"))
        mode->dialect = PROTO_AUTO;
    else if (skip(&rest, "proto["))
        return log_failure("-l %s: the protocols are ascii, binary and negotiating", text);

    rest = past_tag(rest);
    bool has_port = address_parse(&listener->address, rest, (unsigned)options->port);
    listener->wanted = has_port && !options->unix_socket;
    return has_port || address_parse(&listener->address, rest, 1) ||
           log_failure("-l (--listen) takes HOST, HOST:PORT or [IPV6]:PORT, not \"%s\"", text);
}

#include "net/address.h"

#include <ctype.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "net/log.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%"

static bool parse_port(const char *text, unsigned *port)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    *port = (unsigned)number;
    return isdigit((uint8_t)*text) && !*end && number <= UINT16_MAX;
}

bool address_parse(struct address *address, const char *text, unsigned default_port)
{
    const char *host = text;
    const char *rest = strchrnul(text, ':');
    size_t size = (size_t)(rest - host);
    if (*text == '[') {
        size = strcspn(++host, "]");
        if (!host[size])
            return false;
        rest = host + size + 1;
    } else if (*rest && strchr(rest + 1, ':')) {
        size = strlen(text);
        rest = text + size;
    }
    if (size == 1 && *host == '*')
        size = 0;
    else if (!size || size >= sizeof address->host || strspn(host, HOST_CHARACTERS) < size)
        return false;
    *address = (struct address){.port = default_port};
    memcpy(address->host, host, size);
    if (*rest && (*rest != ':' || !parse_port(rest + 1, &address->port)))
        return false;
    return address->port != 0;
}

void address_format(const struct address *address, char text[ADDRESS_TEXT_BYTES])
{
    snprintf(text, ADDRESS_TEXT_BYTES, strchr(address->host, ':') ? "[%s]:%hu" : "%s:%hu",
             *address->host ? address->host : "*", (uint16_t)address->port);
}

bool address_of_socket(struct address *address, const struct sockaddr *socket, socklen_t size)
{
    char port[8];
    *address = (struct address){0};
    return socket->sa_family != AF_UNIX &&
           getnameinfo(socket, size, address->host, sizeof address->host, port, sizeof port,
                       NI_NUMERICHOST | NI_NUMERICSERV) == 0 &&
           parse_port(port, &address->port);
}

bool address_is_wildcard(const struct address *address)
{
    return !*address->host || strcmp(address->host, "0.0.0.0") == 0 ||
           strcmp(address->host, "::") == 0;
}

int address_resolve(const struct address *address, int flags, struct addrinfo **found)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV};
    char port[16];
    snprintf(port, sizeof port, "%u", address->port);
    return getaddrinfo(*address->host ? address->host : NULL, port, &hints, found);
}

static void enable(int descriptor, int level, int option)
{
    int on = 1;
    setsockopt(descriptor, level, option, &on, sizeof on);
}

/* Returns 0 or an errno. Accepted sockets inherit the options set here. */
static int listen_on(struct sockets *sockets, const struct sockaddr *address, socklen_t size,
                     int backlog)
{
    if (sockets->count == SOCKETS_MAX)
        return EMFILE;
    int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return errno;
    if (address->sa_family != AF_UNIX) {
        enable(descriptor, SOL_SOCKET, SO_REUSEADDR);
        enable(descriptor, SOL_SOCKET, SO_KEEPALIVE);
        enable(descriptor, IPPROTO_TCP, TCP_NODELAY);
    }
    if (address->sa_family == AF_INET6)
        enable(descriptor, IPPROTO_IPV6, IPV6_V6ONLY);
    if (bind(descriptor, address, size) < 0 || listen(descriptor, backlog) < 0) {
        int error = errno;
        close(descriptor);
        return error;
    }
    sockets->descriptors[sockets->count++] = descriptor;
    return 0;
}

static bool listed_earlier(const struct addrinfo *list, const struct addrinfo *entry)
{
    for (; list != entry; list = list->ai_next)
        if (list->ai_addrlen == entry->ai_addrlen &&
            memcmp(list->ai_addr, entry->ai_addr, entry->ai_addrlen) == 0)
            return true;
    return false;
}

bool sockets_listen(struct sockets *sockets, const struct address *address, int backlog)
{
    char text[ADDRESS_TEXT_BYTES];
    address_format(address, text);
    struct addrinfo *found;
    int error = address_resolve(address, AI_PASSIVE, &found);
    if (error)
        return log_failure("cannot listen on %s: %s", text, gai_strerror(error));

    /* A name may also stand for an address of a family that this machine lacks. */
    size_t before = sockets->count;
    bool tolerable = true;
    for (const struct addrinfo *entry = found; entry && tolerable; entry = entry->ai_next) {
        if (listed_earlier(found, entry))
            continue;
        error = listen_on(sockets, entry->ai_addr, entry->ai_addrlen, backlog);
        tolerable = !error || error == EAFNOSUPPORT || error == EADDRNOTAVAIL;
    }
    freeaddrinfo(found);
    if (!tolerable || sockets->count == before)
        return log_failure("cannot listen on %s: %s", text, strerror(error));
    return true;
}

static bool abandoned(const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(address->sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool refused = connect(probe, (const struct sockaddr *)address, sizeof *address) < 0 &&
                   errno == ECONNREFUSED;
    close(probe);
    return refused;
}

bool sockets_listen_unix(struct sockets *sockets, const char *path, unsigned mode, int backlog)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int error = ENAMETOOLONG;
    if (strlen(path) < sizeof address.sun_path) {
        memcpy(address.sun_path, path, strlen(path) + 1);
        if (abandoned(&address))
            unlink(path);
        /* The process's umask keeps the file owner-only until it has its mode. */
        error = listen_on(sockets, (const struct sockaddr *)&address, sizeof address, backlog);
    }
    if (!error && chmod(path, mode) < 0)
        error = errno;
    return !error || log_failure("cannot listen on %s: %s", path, strerror(error));
}

void sockets_close(struct sockets *sockets)
{
    while (sockets->count)
        close(sockets->descriptors[--sockets->count]);
}

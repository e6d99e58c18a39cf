#include "net/sockets.h"

#include <errno.h>
#include <libgen.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "log/log.h"

#define ONLY_BIND (-1) /* in place of a backlog */

bool address_of_socket(struct address *address, const struct sockaddr *socket, socklen_t size)
{
    char port[8];
    *address = (struct address){0};
    if (socket->sa_family == AF_UNIX ||
        getnameinfo(socket, size, address->host, sizeof address->host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    address->port = (unsigned)strtoul(port, NULL, 10);
    return true;
}

bool address_of_descriptor(struct address *address, int descriptor)
{
    struct sockaddr_storage storage = {0};
    socklen_t size = sizeof storage;
    return getsockname(descriptor, (struct sockaddr *)&storage, &size) == 0 &&
           address_of_socket(address, (struct sockaddr *)&storage, size);
}

int address_resolve(const struct address *address, int flags, struct addrinfo **found)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV};
    char port[16];
    snprintf(port, sizeof port, "%u", address->port);
    return getaddrinfo(*address->host ? address->host : NULL, port, &hints, found);
}

unsigned address_free_port(void)
{
    struct sockaddr_in any = {.sin_family = AF_INET};
    struct address bound;
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return 0;
    bool found = bind(descriptor, (struct sockaddr *)&any, sizeof any) == 0 &&
                 address_of_descriptor(&bound, descriptor);
    close(descriptor);
    return found ? bound.port : 0;
}

static void enable(int descriptor, int level, int option)
{
    int on = 1;
    setsockopt(descriptor, level, option, &on, sizeof on);
}

/* Returns 0 or an errno. Accepted sockets inherit the options set here. */
static int bind_to(struct sockets *sockets, const struct sockaddr *address, socklen_t size,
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
    if (bind(descriptor, address, size) < 0 ||
        (backlog != ONLY_BIND && listen(descriptor, backlog) < 0)) {
        int error = errno;
        close(descriptor);
        return error;
    }
    sockets->descriptors[sockets->count++] = descriptor;
    return 0;
}

static bool is_bound_to(int descriptor, const void *address, socklen_t size)
{
    struct sockaddr_storage bound;
    socklen_t bound_size = sizeof bound;
    return getsockname(descriptor, (struct sockaddr *)&bound, &bound_size) == 0 &&
           bound_size == size && memcmp(&bound, address, size) == 0;
}

static bool holds(const struct sockets *sockets, const struct addrinfo *entry)
{
    for (size_t i = 0; i < sockets->count; i++)
        if (is_bound_to(sockets->descriptors[i], entry->ai_addr, entry->ai_addrlen))
            return true;
    return false;
}

static bool adopt(struct sockets *sockets, struct buffer *spare, const void *address,
                  socklen_t size, int backlog)
{
    int *descriptors = BUFFER_ITEMS(spare, int);
    for (size_t i = 0; i < BUFFER_COUNT(spare, int) && sockets->count < SOCKETS_MAX; i++) {
        if (!is_bound_to(descriptors[i], address, size))
            continue;
        listen(descriptors[i], backlog);
        sockets->descriptors[sockets->count++] = descriptors[i];
        spare->size -= sizeof(int);
        descriptors[i] = descriptors[BUFFER_COUNT(spare, int)];
        return true;
    }
    return false;
}

void sockets_adopt(struct sockets *sockets, struct buffer *spare, const struct address *address,
                   int backlog)
{
    struct addrinfo *found;
    if (!spare->size || address_resolve(address, AI_PASSIVE, &found) != 0)
        return;
    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next)
        adopt(sockets, spare, entry->ai_addr, entry->ai_addrlen, backlog);
    freeaddrinfo(found);
}

bool sockets_adopt_unix(struct sockets *sockets, struct buffer *spare, const char *path,
                        int backlog)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = (size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s", path) + 1;
    return size <= sizeof address.sun_path &&
           adopt(sockets, spare, &address,
                 (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size), backlog);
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
    bool any = false, tolerable = true;
    for (const struct addrinfo *entry = found; entry && tolerable; entry = entry->ai_next) {
        error = holds(sockets, entry)
                    ? 0
                    : bind_to(sockets, entry->ai_addr, entry->ai_addrlen, backlog);
        if (error == EADDRINUSE && backlog == ONLY_BIND)
            error = 0;
        any |= !error;
        tolerable = !error || error == EAFNOSUPPORT || error == EADDRNOTAVAIL;
    }
    freeaddrinfo(found);
    return (any && tolerable) || log_failure("cannot listen on %s: %s", text, strerror(error));
}

bool sockets_could_listen(const struct address *address)
{
    struct sockets sockets = {0};
    bool could = sockets_listen(&sockets, address, ONLY_BIND);
    sockets_close(&sockets);
    return could;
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
        error = bind_to(sockets, (const struct sockaddr *)&address, sizeof address, backlog);
    }
    if (!error && chmod(path, mode) < 0)
        error = errno;
    return !error || log_failure("cannot listen on %s: %s", path, strerror(error));
}

bool sockets_could_listen_unix(const char *path)
{
    struct sockaddr_un address;
    struct stat status;
    int error = 0;
    if (snprintf(address.sun_path, sizeof address.sun_path, "%s", path) >=
        (int)sizeof address.sun_path)
        error = ENAMETOOLONG;
    else if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        error = EADDRINUSE;
    else if (access(dirname(address.sun_path), W_OK | X_OK) < 0)
        error = errno;
    return !error || log_failure("cannot listen on %s: %s", path, strerror(error));
}

void sockets_close(struct sockets *sockets)
{
    while (sockets->count)
        close(sockets->descriptors[--sockets->count]);
}

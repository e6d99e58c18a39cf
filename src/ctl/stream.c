#include "ctl/stream.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/check.h"
#include "ctl/terminal.h"

#define RECEIVE_BYTES (256u << 10)
#define CONNECT_TIMEOUT_S 10

static struct addrinfo *resolve(const char *address, const char *port)
{
    char *copy = must_strdup(address);
    char *host = copy;
    char *colon = strrchr(copy, ':');
    char *bracket = copy[0] == '[' ? strchr(copy, ']') : NULL;
    if (colon && (bracket ? colon == bracket + 1 : colon == strchr(copy, ':'))) {
        *colon = '\0';
        port = colon + 1;
    }
    if (bracket) {
        *bracket = '\0';
        host++;
    }
    /* getaddrinfo would take a larger number modulo 65536. */
    char *end;
    unsigned long number = strtoul(port, &end, 10);
    if (!*host || *end || number == 0 || number > UINT16_MAX)
        fail("%s is not HOST:PORT", address);

    struct addrinfo *found;
    int error = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        fail("cannot resolve %s: %s", address, gai_strerror(error));
    free(copy);
    return found;
}

/* Returns -1, with errno set. */
static int connect_to(const struct addrinfo *target)
{
    int descriptor = socket(target->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -1;
    struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_S};
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(descriptor, target->ai_addr, target->ai_addrlen) == 0)
        return descriptor;
    int error = errno == EINPROGRESS ? ETIMEDOUT : errno;
    close(descriptor);
    errno = error;
    return -1;
}

struct stream stream_connect(const char *address, const char *default_port)
{
    struct addrinfo *found = resolve(address, default_port);
    int descriptor = -1;
    for (const struct addrinfo *each = found; each && descriptor < 0; each = each->ai_next)
        descriptor = connect_to(each);
    if (descriptor < 0)
        fail("cannot connect to %s: %s", address, strerror(errno));
    freeaddrinfo(found);
    return (struct stream){.peer = address, .descriptor = descriptor};
}

void stream_close(struct stream *stream)
{
    close(stream->descriptor);
    buffer_free(&stream->in);
    buffer_free(&stream->out);
}

static void send_some(struct stream *stream)
{
    ssize_t size = send(stream->descriptor, stream->out.bytes + stream->sent,
                        stream->out.size - stream->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    /* After an error, reading yields the peer's last words and then the end. */
    if (size < 0 && errno != EAGAIN)
        stream->sent = stream->out.size;
    else if (size > 0)
        stream->sent += (size_t)size;
    if (stream->sent == stream->out.size)
        stream->sent = stream->out.size = 0;
}

static void receive_some(struct stream *stream)
{
    if (stream->taken >= stream->in.size / 2) {
        buffer_consume(&stream->in, stream->taken);
        stream->taken = 0;
    }
    ssize_t size = recv(stream->descriptor, buffer_reserve(&stream->in, RECEIVE_BYTES),
                        RECEIVE_BYTES, MSG_DONTWAIT);
    if (size > 0)
        stream->in.size += (size_t)size;
    else if (size == 0 || errno != EAGAIN)
        stream->ended = true;
}

static void exchange(struct stream *stream)
{
    struct pollfd wait = {.fd = stream->descriptor,
                          .events = (short)(POLLIN | (stream->out.size ? POLLOUT : 0))};
    if (poll(&wait, 1, STREAM_SILENCE_S * 1000) == 0)
        fail("%s has not answered for %d s", stream->peer, STREAM_SILENCE_S);
    if (wait.revents & POLLOUT)
        send_some(stream);
    if (wait.revents & ~POLLOUT)
        receive_some(stream);
}

void stream_flush(struct stream *stream)
{
    while (stream->out.size && !stream->ended)
        exchange(stream);
}

bool stream_await(struct stream *stream, size_t size)
{
    while (stream->in.size - stream->taken < size) {
        if (stream->ended)
            return false;
        exchange(stream);
    }
    return true;
}

uint8_t *stream_peek(struct stream *stream, size_t size)
{
    if (!stream_await(stream, size))
        fail("%s closed the connection", stream->peer);
    return stream->in.bytes + stream->taken;
}

const uint8_t *stream_take(struct stream *stream, size_t size)
{
    const uint8_t *bytes = stream_peek(stream, size);
    stream->taken += size;
    return bytes;
}

char *stream_take_line(struct stream *stream)
{
    for (size_t seen = 0; seen <= STREAM_LINE_MAX_BYTES;) {
        char *line = (char *)stream_peek(stream, seen + 1);
        seen = stream->in.size - stream->taken;
        char *end = memchr(line, '\n', seen);
        if (!end)
            continue;
        stream->taken += (size_t)(end - line) + 1;
        if (end > line && end[-1] == '\r')
            end--;
        *end = '\0';
        return line;
    }
    fail("%s sent a line of over %d bytes", stream->peer, STREAM_LINE_MAX_BYTES);
}

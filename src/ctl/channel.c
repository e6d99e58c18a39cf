#include "ctl/channel.h"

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

struct channel channel_connect(const char *address, const char *default_port)
{
    struct addrinfo *found = resolve(address, default_port);
    int descriptor = -1;
    for (const struct addrinfo *each = found; each && descriptor < 0; each = each->ai_next)
        descriptor = connect_to(each);
    if (descriptor < 0)
        fail("cannot connect to %s: %s", address, strerror(errno));
    freeaddrinfo(found);
    return (struct channel){.peer = address, .descriptor = descriptor};
}

void channel_close(struct channel *channel)
{
    close(channel->descriptor);
    buffer_free(&channel->in);
    buffer_free(&channel->out);
}

static void send_some(struct channel *channel)
{
    ssize_t size = send(channel->descriptor, channel->out.bytes + channel->sent,
                        channel->out.size - channel->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    /* After an error, reading yields the peer's last words and then the end. */
    if (size < 0 && errno != EAGAIN)
        channel->sent = channel->out.size;
    else if (size > 0)
        channel->sent += (size_t)size;
    if (channel->sent == channel->out.size)
        channel->sent = channel->out.size = 0;
}

static void receive_some(struct channel *channel)
{
    if (channel->taken >= channel->in.size / 2) {
        buffer_consume(&channel->in, channel->taken);
        channel->taken = 0;
    }
    ssize_t size = recv(channel->descriptor, buffer_reserve(&channel->in, RECEIVE_BYTES),
                        RECEIVE_BYTES, MSG_DONTWAIT);
    if (size > 0)
        channel->in.size += (size_t)size;
    else if (size == 0 || errno != EAGAIN)
        channel->ended = true;
}

static void exchange(struct channel *channel)
{
    struct pollfd wait = {.fd = channel->descriptor,
                          .events = (short)(POLLIN | (channel->out.size ? POLLOUT : 0))};
    if (poll(&wait, 1, CHANNEL_SILENCE_S * 1000) == 0)
        fail("%s has not answered for %d s", channel->peer, CHANNEL_SILENCE_S);
    if (wait.revents & POLLOUT)
        send_some(channel);
    if (wait.revents & ~POLLOUT)
        receive_some(channel);
}

void channel_flush(struct channel *channel)
{
    while (channel->out.size && !channel->ended)
        exchange(channel);
}

bool channel_await(struct channel *channel, size_t size)
{
    while (channel->in.size - channel->taken < size) {
        if (channel->ended)
            return false;
        exchange(channel);
    }
    return true;
}

uint8_t *channel_peek(struct channel *channel, size_t size)
{
    if (!channel_await(channel, size))
        fail("%s closed the connection", channel->peer);
    return channel->in.bytes + channel->taken;
}

const uint8_t *channel_take(struct channel *channel, size_t size)
{
    const uint8_t *bytes = channel_peek(channel, size);
    channel->taken += size;
    return bytes;
}

char *channel_take_line(struct channel *channel)
{
    for (size_t seen = 0; seen <= CHANNEL_LINE_MAX_BYTES;) {
        char *line = (char *)channel_peek(channel, seen + 1);
        seen = channel->in.size - channel->taken;
        char *end = memchr(line, '\n', seen);
        if (!end)
            continue;
        channel->taken += (size_t)(end - line) + 1;
        if (end > line && end[-1] == '\r')
            end--;
        *end = '\0';
        return line;
    }
    fail("%s sent a line of over %d bytes", channel->peer, CHANNEL_LINE_MAX_BYTES);
}

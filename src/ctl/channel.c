#include "ctl/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/address.h"
#include "base/check.h"
#include "ctl/terminal.h"

#define RECEIVE_BYTES (256u << 10)
#define CONNECT_TIMEOUT_S 10

static struct addrinfo *resolve(const struct address *address, const char *text)
{
    char port[sizeof "4294967295"];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo *found;
    int error =
        getaddrinfo(address->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        fail("cannot resolve %s: %s", text, gai_strerror(error));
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

static short await_socket(const struct channel *channel, int events)
{
    struct pollfd wait = {.fd = channel->descriptor, .events = (short)events};
    if (poll(&wait, 1, CHANNEL_SILENCE_S * 1000) == 0)
        fail("%s has not answered for %d s", channel->peer, CHANNEL_SILENCE_S);
    return wait.revents;
}

/* What a TLS call that made no progress waits for; 0 if the connection has ended. */
static int tls_awaits(const struct channel *channel, int result)
{
    int error = SSL_get_error(channel->tls, result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    const char *reason = pool_tls_failure(channel->tls, ERR_peek_error());
    if (reason)
        fail("TLS with %s failed: %s", channel->peer, reason);
    return 0;
}

static void start_tls(struct channel *channel)
{
    signal(SIGPIPE, SIG_IGN);
    CHECK(fcntl(channel->descriptor, F_SETFL, O_NONBLOCK) == 0 &&
          SSL_set_fd(channel->tls, channel->descriptor));
    SSL_set_mode(channel->tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    for (int result; (result = SSL_connect(channel->tls)) != 1;) {
        int events = tls_awaits(channel, result);
        if (!events)
            fail("%s closed the connection; does it speak TLS?", channel->peer);
        await_socket(channel, events);
    }
}

struct channel channel_connect(const char *text, unsigned default_port,
                               const struct pool_access *access)
{
    struct address address;
    if (!address_parse(&address, text, default_port) || !*address.host)
        fail("%s is not HOST:PORT", text);
    struct addrinfo *found = resolve(&address, text);
    int descriptor = -1;
    for (const struct addrinfo *each = found; each && descriptor < 0; each = each->ai_next)
        descriptor = connect_to(each);
    if (descriptor < 0)
        fail("cannot connect to %s: %s", text, strerror(errno));
    freeaddrinfo(found);
    struct channel channel = {
        .peer = text, .descriptor = descriptor, .tls = pool_access_session(access, address.host)};
    if (channel.tls)
        start_tls(&channel);
    return channel;
}

void channel_close(struct channel *channel)
{
    SSL_free(channel->tls);
    close(channel->descriptor);
    buffer_free(&channel->in);
    buffer_free(&channel->out);
}

/* These two return the bytes moved, 0 if they must wait, or -1 at the end. */

static ssize_t write_some(struct channel *channel, const uint8_t *bytes, size_t size)
{
    if (!channel->tls) {
        ssize_t sent = send(channel->descriptor, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        return sent < 0 && errno == EAGAIN ? 0 : sent;
    }
    int sent = SSL_write(channel->tls, bytes, size < INT_MAX ? (int)size : INT_MAX);
    return sent > 0 ? sent : tls_awaits(channel, sent) ? 0 : -1;
}

static ssize_t read_some(struct channel *channel, uint8_t *room)
{
    if (!channel->tls) {
        ssize_t size = recv(channel->descriptor, room, RECEIVE_BYTES, MSG_DONTWAIT);
        return size > 0 ? size : size < 0 && errno == EAGAIN ? 0 : -1;
    }
    /* The room takes a whole record, so OpenSSL keeps back nothing that poll would not show. */
    int size = SSL_read(channel->tls, room, RECEIVE_BYTES);
    return size > 0 ? size : tls_awaits(channel, size) ? 0 : -1;
}

static void send_some(struct channel *channel)
{
    size_t left = channel->out.size - channel->sent;
    ssize_t size = write_some(channel, channel->out.bytes + channel->sent, left);
    /* After an error, reading yields the peer's last words and then the end. */
    channel->sent += size < 0 ? left : (size_t)size;
    if (channel->sent == channel->out.size)
        channel->sent = channel->out.size = 0;
}

static void receive_some(struct channel *channel)
{
    if (channel->taken >= channel->in.size / 2) {
        buffer_consume(&channel->in, channel->taken);
        channel->taken = 0;
    }
    ssize_t size = read_some(channel, buffer_reserve(&channel->in, RECEIVE_BYTES));
    if (size < 0)
        channel->ended = true;
    else
        channel->in.size += (size_t)size;
}

static void exchange(struct channel *channel)
{
    short ready = await_socket(channel, POLLIN | (channel->out.size ? POLLOUT : 0));
    if (ready & POLLOUT)
        send_some(channel);
    if (ready & ~POLLOUT)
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

#include "wire.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sysexits.h>
#include <unistd.h>

#define READ_ROOM_BYTES 2048 /* at least; the buffer grows to what the replies need */

SSL_CTX *wire_tls_context(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context)
        errx(EX_SOFTWARE, "cannot set up TLS");
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

void wire_open(struct wire *wire, uint16_t port, SSL_CTX *context)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const struct linger reset = {.l_onoff = 1};
    const struct timeval patience = {.tv_sec = WIRE_PATIENCE_S};
    const int on = 1;
    *wire = (struct wire){.socket = socket(AF_INET, SOCK_STREAM, 0)};
    if (wire->socket < 0 || setsockopt(wire->socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
        setsockopt(wire->socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) ||
        setsockopt(wire->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) ||
        connect(wire->socket, (const struct sockaddr *)&address, sizeof address))
        err(EX_UNAVAILABLE, "cannot connect to port %u", port);
    if (context) {
        wire->tls = SSL_new(context);
        if (!wire->tls || !SSL_set_fd(wire->tls, wire->socket) || SSL_connect(wire->tls) != 1)
            errx(EX_UNAVAILABLE, "no TLS handshake on port %u", port);
    }
    fcntl(wire->socket, F_SETFL, O_NONBLOCK);
}

void wire_close(struct wire *wire)
{
    SSL_free(wire->tls);
    if (wire->socket >= 0)
        close(wire->socket);
    *wire = (struct wire){.socket = -1};
}

/* After a transfer that moved nothing. */
static bool would_block(const struct wire *wire, ssize_t result)
{
    if (!wire->tls)
        return result < 0 && errno == EAGAIN;
    int error = SSL_get_error(wire->tls, (int)result);
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

static int clamp(size_t size)
{
    return size < INT_MAX ? (int)size : INT_MAX;
}

bool wire_send(struct wire *wire, struct buffer *out)
{
    while (wire->sent < out->size) {
        const uint8_t *bytes = out->bytes + wire->sent;
        size_t size = out->size - wire->sent;
        ssize_t sent = wire->tls ? SSL_write(wire->tls, bytes, clamp(size))
                                 : send(wire->socket, bytes, size, 0);
        if (sent <= 0)
            return would_block(wire, sent);
        wire->sent += (size_t)sent;
    }
    wire->sent = out->size = 0;
    return true;
}

bool wire_receive(struct wire *wire, struct buffer *in)
{
    for (;;) {
        uint8_t *room = buffer_reserve(in, READ_ROOM_BYTES);
        size_t size = in->capacity - in->size;
        ssize_t got =
            wire->tls ? SSL_read(wire->tls, room, clamp(size)) : recv(wire->socket, room, size, 0);
        if (got <= 0)
            return would_block(wire, got);
        in->size += (size_t)got;
        if ((size_t)got < size && !(wire->tls && SSL_has_pending(wire->tls)))
            return true;
    }
}

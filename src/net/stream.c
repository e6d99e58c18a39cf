#include "net/stream.h"

#include <errno.h>
#include <linux/sockios.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/check.h"

static _Atomic uint64_t key_updates;

static void on_event(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor;
    struct stream *stream = context;
    bool readable = (what & EV_READ) || stream->read_needs_room;
    stream->read_needs_room = false;
    stream->ready(stream, readable);
}

static void read_again(struct deferred *deferred)
{
    struct stream *stream = CONTAINER_OF(deferred, struct stream, read_again);
    if (stream->reading)
        event_active(stream->readable, EV_READ, 0);
}

void stream_open(struct stream *stream, struct loop *loop, int descriptor, SSL *tls,
                 void (*ready)(struct stream *stream, bool readable))
{
    *stream = (struct stream){.descriptor = descriptor, .tls = tls, .loop = loop, .ready = ready};
    stream->read_again.run = read_again;
    stream->readable = event_new(loop->base, descriptor, EV_READ | EV_PERSIST, on_event, stream);
    CHECK(stream->readable);
    if (tls) {
        CHECK(SSL_set_fd(tls, descriptor) == 1);
        SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
        /* Both protocols frame their own messages, so a cut stream cannot pass for a whole one. */
        SSL_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
        SSL_set_read_ahead(tls, 1);
    }
    stream_watch_input(stream, true);
}

void stream_close(struct stream *stream)
{
    if (!stream_is_open(stream))
        return;
    deferred_cancel(&stream->read_again);
    event_free(stream->readable);
    if (stream->writable)
        event_free(stream->writable);
    if (stream->tls && !stream->tls_error && !stream->system_error &&
        SSL_is_init_finished(stream->tls)) {
        SSL_shutdown(stream->tls);
        ERR_clear_error();
    }
    SSL_free(stream->tls);
    close(stream->descriptor);
    *stream = (struct stream){0};
}

void stream_gather_records(struct stream *stream, size_t size)
{
    BIO *socket = SSL_get_wbio(stream->tls);
    BIO *buffer = BIO_new(BIO_f_buffer());
    CHECK(buffer && BIO_set_write_buffer_size(buffer, (long)size) == 1 && BIO_up_ref(socket));
    SSL_set0_wbio(stream->tls, BIO_push(buffer, socket));
}

/* TLS may hold input that the socket no longer shows. */
static void announce_held_input(struct stream *stream)
{
    if (stream->tls && SSL_has_pending(stream->tls))
        loop_after_turn(stream->loop, &stream->read_again);
}

void stream_watch_input(struct stream *stream, bool on)
{
    if (on == stream->reading)
        return;
    stream->reading = on;
    if (on) {
        event_add(stream->readable, NULL);
        announce_held_input(stream);
    } else {
        event_del(stream->readable);
    }
}

void stream_watch_room(struct stream *stream, bool on)
{
    on = on || stream->read_needs_room;
    if (on == stream->writing)
        return;
    stream->writing = on;
    if (!stream->writable) {
        stream->writable = event_new(stream->loop->base, stream->descriptor, EV_WRITE | EV_PERSIST,
                                     on_event, stream);
        CHECK(stream->writable);
    }
    if (on)
        event_add(stream->writable, NULL);
    else
        event_del(stream->writable);
}

static ssize_t system_outcome(struct stream *stream)
{
    if (errno == EAGAIN || errno == EINTR)
        return 0;
    stream->system_error = errno;
    return STREAM_FAILED;
}

static ssize_t tls_outcome(struct stream *stream, int returned, bool reading)
{
    int system_error = errno;
    int kind = SSL_get_error(stream->tls, returned);
    if (kind == SSL_ERROR_WANT_WRITE && reading) {
        stream->read_needs_room = true;
        stream_watch_room(stream, true);
    }
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
        return 0;
    if (kind == SSL_ERROR_ZERO_RETURN)
        return STREAM_ENDED;
    if (kind == SSL_ERROR_SYSCALL)
        stream->system_error = system_error ? system_error : ECONNRESET;
    else
        stream->tls_error = ERR_peek_error();
    /* The error queue is the thread's: what stayed there would fail the next stream's call. */
    ERR_clear_error();
    return STREAM_FAILED;
}

ssize_t stream_handshake(struct stream *stream)
{
    int returned = SSL_do_handshake(stream->tls);
    return returned == 1 ? 1 : tls_outcome(stream, returned, true);
}

static ssize_t tls_read(struct stream *stream, uint8_t *bytes, size_t size)
{
    size_t total = 0;
    do {
        size_t got;
        if (SSL_read_ex(stream->tls, bytes + total, size - total, &got) != 1) {
            ssize_t outcome = tls_outcome(stream, 0, true);
            if (outcome && total)
                loop_after_turn(stream->loop, &stream->read_again);
            return total ? (ssize_t)total : outcome;
        }
        total += got;
    } while (total < size && SSL_has_pending(stream->tls));
    announce_held_input(stream);
    return (ssize_t)total;
}

ssize_t stream_read(struct stream *stream, void *bytes, size_t size)
{
    if (stream->tls_error || stream->system_error)
        return STREAM_FAILED;
    if (stream->tls)
        return tls_read(stream, bytes, size);
    ssize_t got = recv(stream->descriptor, bytes, size, 0);
    if (got < 0)
        return system_outcome(stream);
    return got ? got : STREAM_ENDED;
}

static ssize_t tls_write(struct stream *stream, const struct iovec *parts, size_t count)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t offset = 0, sent; offset < parts[i].iov_len; offset += sent, total += sent) {
            if (SSL_write_ex(stream->tls, (const uint8_t *)parts[i].iov_base + offset,
                             parts[i].iov_len - offset, &sent) == 1) {
                stream->key_records += howmany(sent, SSL3_RT_MAX_PLAIN_LENGTH);
                continue;
            }
            stream_watch_room(stream, true);
            return tls_outcome(stream, 0, false) ? STREAM_FAILED : (ssize_t)total;
        }
    }
    bool flushed = BIO_flush(SSL_get_wbio(stream->tls)) > 0;
    if (!flushed && system_outcome(stream))
        return STREAM_FAILED;
    stream_watch_room(stream, !flushed);
    return (ssize_t)total;
}

ssize_t stream_write(struct stream *stream, const struct iovec *parts, size_t count)
{
    if (stream->tls_error || stream->system_error)
        return STREAM_FAILED;
    if (stream->tls)
        return tls_write(stream, parts, count);
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].iov_len;
    ssize_t sent = 0;
    if (count == 1) {
        sent = send(stream->descriptor, parts->iov_base, size, MSG_NOSIGNAL);
    } else if (count) {
        struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
        sent = sendmsg(stream->descriptor, &message, MSG_NOSIGNAL);
    }
    if (sent < 0)
        sent = system_outcome(stream);
    stream_watch_room(stream, sent >= 0 && (size_t)sent < size);
    return sent;
}

/*
 * OpenSSL reads nothing until its KeyUpdate has left. Were both ends to send one into full sockets,
 * each would wait for the other.
 */
void stream_renew_key(struct stream *stream)
{
    struct pollfd room = {.fd = stream->descriptor, .events = POLLOUT};
    if (stream->key_records < KEY_RECORDS ||
        (stream->key_records < KEY_RECORDS_MAX && poll(&room, 1, 0) != 1))
        return;
    if (SSL_key_update(stream->tls, SSL_KEY_UPDATE_NOT_REQUESTED) != 1) {
        ERR_clear_error();
        return;
    }
    stream->key_records = 0;
    key_updates++;
    /* A failure stays in the stream, for the next read or write to report. */
    if (stream_handshake(stream) < 0)
        loop_after_turn(stream->loop, &stream->read_again);
}

uint64_t stream_key_updates(void)
{
    return key_updates;
}

unsigned stream_unsent(const struct stream *stream)
{
    int bytes = 0;
    ioctl(stream->descriptor, SIOCOUTQ, &bytes);
    return (unsigned)bytes;
}

const char *stream_failure(const struct stream *stream)
{
    if (stream->tls_error) {
        const char *reason = ERR_reason_error_string(stream->tls_error);
        return reason ? reason : "TLS error";
    }
    return stream->system_error ? strerror(stream->system_error) : "closed by the other end";
}

void stream_address(const struct stream *stream, bool remote, char text[ADDRESS_TEXT_BYTES])
{
    struct sockaddr_storage storage = {0};
    struct sockaddr *socket = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    struct address address;
    int failed = remote ? getpeername(stream->descriptor, socket, &size)
                        : getsockname(stream->descriptor, socket, &size);
    if (!failed && address_of_socket(&address, socket, size))
        address_format(&address, text);
    else
        snprintf(text, ADDRESS_TEXT_BYTES, "%s", failed ? "unknown" : "unix");
}

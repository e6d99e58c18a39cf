/*
 * A connected socket, plain or under TLS, on level-triggered persistent events: the kernel's
 * interest list changes only when a direction starts or stops being blocked.
 */
#ifndef NET_STREAM_H
#define NET_STREAM_H

#include <openssl/types.h>
#include <sys/uio.h>

#include "loop/loop.h"
#include "net/sockets.h"

/*
 * TLS records that one key protects, if the socket has room then; and if it never has. AES-GCM is
 * good for 2^24.5 (RFC 8446, section 5.5), and OpenSSL 3.0 does not count them.
 */
#define KEY_RECORDS (1u << 12)
#define KEY_RECORDS_MAX (1u << 22)

#define STREAM_ENDED (-1)
#define STREAM_FAILED (-2)

struct stream {
    int descriptor;
    SSL *tls;
    struct loop *loop;
    struct deferred read_again;
    struct event *readable, *writable;
    /* `readable` is false when the socket has only room to write. It may close the stream. */
    void (*ready)(struct stream *stream, bool readable);
    bool reading, writing;
    bool read_needs_room;
    unsigned key_records; /* written under the present key */
    int system_error;
    unsigned long tls_error;
};

/* Takes over the descriptor and `tls`, which may be NULL, and starts to watch for input. */
void stream_open(struct stream *stream, struct loop *loop, int descriptor, SSL *tls,
                 void (*ready)(struct stream *stream, bool readable));
/* Does nothing to a stream that is all zeroes or closed. */
void stream_close(struct stream *stream);

static inline bool stream_is_open(const struct stream *stream)
{
    return stream->readable != NULL;
}

/* Lets the TLS records of one stream_write leave in one system call, at a cost in memory. */
void stream_gather_records(struct stream *stream, size_t size);

void stream_watch_input(struct stream *stream, bool on);
void stream_watch_room(struct stream *stream, bool on);

/* These return progress, 0 if the stream must wait, STREAM_ENDED or STREAM_FAILED. */

/* 1 once the TLS handshake is complete. stream_read does this too, when it has to. */
ssize_t stream_handshake(struct stream *stream);
ssize_t stream_read(struct stream *stream, void *bytes, size_t size);
/*
 * Watches for room exactly if something is left to send, perhaps inside the stream; call again
 * when there is room, with the same bytes first, or with none.
 */
ssize_t stream_write(struct stream *stream, const struct iovec *parts, size_t count);

/*
 * Under TLS 1.3, when a stream_write has left nothing to send: changes the key of this direction if
 * it is due. It may leave something to send, as stream_write may.
 */
void stream_renew_key(struct stream *stream);
/* By all streams, since the start. Safe on any thread. */
uint64_t stream_key_updates(void);

/* Bytes that the kernel holds for the other end. */
unsigned stream_unsent(const struct stream *stream);

/* After STREAM_ENDED or STREAM_FAILED. */
const char *stream_failure(const struct stream *stream);
/* The other end or this one, as HOST:PORT; "unix" on a Unix socket. */
void stream_address(const struct stream *stream, bool remote, char text[ADDRESS_TEXT_BYTES]);

#endif

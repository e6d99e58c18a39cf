/*
 * A buffered socket for pipelining. While it waits to write it also reads, and the reverse, so that
 * two full buffers cannot lock both ends. A broken or silent peer ends the program.
 */
#ifndef CTL_STREAM_H
#define CTL_STREAM_H

#include <stdbool.h>

#include "base/buffer.h"

#define STREAM_SILENCE_S 60
#define STREAM_LINE_MAX_BYTES 4096

struct stream {
    const char *peer; /* for errors */
    int descriptor;
    struct buffer out; /* append to it freely */
    struct buffer in;
    size_t sent, taken;
    bool ended; /* the peer has closed */
};

/* `address` is HOST, HOST:PORT or [IPV6]:PORT, and outlives the stream. */
struct stream stream_connect(const char *address, const char *default_port);
void stream_close(struct stream *stream);

void stream_flush(struct stream *stream);
/* Waits for `size` bytes. False if the peer closed first. */
bool stream_await(struct stream *stream, size_t size);

/* What these return is valid until the next call on the stream. */
uint8_t *stream_peek(struct stream *stream, size_t size);
const uint8_t *stream_take(struct stream *stream, size_t size);
/* Without its LF or CRLF. */
char *stream_take_line(struct stream *stream);

#endif

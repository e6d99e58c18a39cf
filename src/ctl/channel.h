/*
 * A buffered socket for pipelining. While it waits to write it also reads, and the reverse, so that
 * two full buffers cannot lock both ends. A broken or silent peer ends the program.
 */
#ifndef CTL_CHANNEL_H
#define CTL_CHANNEL_H

#include <stdbool.h>

#include "pool/access.h"

#define CHANNEL_SILENCE_S 60
#define CHANNEL_LINE_MAX_BYTES 4096

struct channel {
    const char *peer; /* for errors */
    int descriptor;
    SSL *tls;          /* or NULL */
    struct buffer out; /* append to it freely */
    struct buffer in;
    size_t sent, taken;
    bool ended; /* the peer has closed */
};

/* `text` is HOST, HOST:PORT or [IPV6]:PORT, and outlives the channel. */
struct channel channel_connect(const char *text, unsigned default_port,
                               const struct pool_access *access);
void channel_close(struct channel *channel);

void channel_flush(struct channel *channel);
/* Waits for `size` bytes. False if the peer closed first. */
bool channel_await(struct channel *channel, size_t size);

/* What these return is valid until the next call on the channel. */
uint8_t *channel_peek(struct channel *channel, size_t size);
const uint8_t *channel_take(struct channel *channel, size_t size);
/* Without its LF or CRLF. */
char *channel_take_line(struct channel *channel);

#endif

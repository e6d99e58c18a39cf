/*
 * A plain connection on its way through a restart, with no request in flight. Its encoding is part
 * of the restart state, and changes with that version.
 */
#ifndef CLIENT_SAVED_CONNECTION_H
#define CLIENT_SAVED_CONNECTION_H

#include "base/buffer.h"
#include "base/reader.h"

/* A view. */
struct saved_connection {
    int descriptor;
    bool ending;          /* nothing more is read */
    struct reader names;  /* of its login, each ending in NUL */
    struct reader input;  /* read and not parsed */
    struct reader output; /* not sent */
    struct reader parser; /* from proto_save */
};

void saved_connection_encode(struct buffer *out, const struct saved_connection *saved);
/* False at the end, or at one that is malformed. */
bool saved_connection_next(struct reader *in, struct saved_connection *saved);

#endif

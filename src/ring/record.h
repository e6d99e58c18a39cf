/* The ring's saved record: this node's id, the ring's shape and the roster's facts. */
#ifndef RING_RECORD_H
#define RING_RECORD_H

#include "ring/roster.h"

/* Holds the roster's facts and those in `news`. */
void record_encode(struct buffer *out, const struct ring_shape *shape, const struct roster *roster,
                   const struct buffer *news);
/* Fills and replays an empty roster. Returns NULL, or what is wrong; free the roster either way. */
const char *record_decode(struct reader record, struct ring_shape *shape, struct roster *roster);

#endif

/* The ring's saved record: this node's identity and the updates of its view. */
#ifndef RING_VIEW_RECORD_H
#define RING_VIEW_RECORD_H

#include "ring/view/view.h"

/* Holds the view's updates and those in `unseen`. */
void record_encode(struct buffer *out, const struct ring_identity *identity,
                   const struct ring_view *view, const struct buffer *unseen);
/* Fills and replays an empty view. Returns NULL, or what is wrong; free the view either way. */
const char *record_decode(struct reader record, struct ring_identity *identity,
                          struct ring_view *view);

#endif

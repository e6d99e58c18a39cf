/*
 * Details are what a node tells of itself only when asked, since they are too large for heartbeats.
 * The ring carries their bytes, and does not read them.
 */
#ifndef RING_LINK_DETAILS_H
#define RING_LINK_DETAILS_H

#include "ring/link/link.h"

void details_ask(struct links *links);
void details_answer(struct links *links, const struct buffer *details);
/* These return false if the frame is malformed. */
bool details_on_request(struct link *link);
bool details_on_details(struct link *link, const struct reader *in);

#endif

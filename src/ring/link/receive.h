/* What the carrier of a link reports: bytes that have come, and bytes that have left. */
#ifndef RING_LINK_RECEIVE_H
#define RING_LINK_RECEIVE_H

#include "ring/link/link.h"

/* As ring_link_receive and ring_link_drained. */
size_t link_receive(struct link *link, const uint8_t *bytes, size_t size);
void link_drained(struct link *link, uint64_t backlog_bytes);

#endif

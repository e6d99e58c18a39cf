/* Activating, flushing and ending links: the steps that the layer above hears of. */
#ifndef RING_LINK_ACTIVE_H
#define RING_LINK_ACTIVE_H

#include "ring/link/link.h"

/* Makes it the active link to its peer, in place of any other. */
void link_activate(struct link *link);
/* Its carrier has closed it. Frees it. */
void link_lost(struct link *link, const char *reason);
/* Ends a turn: hangs up the links that are closing, and sends what is due on the others. */
void links_flush(struct links *links);
/* Frees at once and calls nothing. */
void links_free(struct links *links);

#endif

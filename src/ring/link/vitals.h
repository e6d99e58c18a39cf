/*
 * Carries vitals. They go with a heartbeat, at most once a second and only if they have changed, so
 * that an idle ring sends none. A change of symptoms goes at once, as do the first error and the
 * end of errors.
 */
#ifndef RING_LINK_VITALS_H
#define RING_LINK_VITALS_H

#include "ring/link/link.h"

void vitals_publish(struct links *links, const struct ring_vitals *vitals);
/* Sends this node's, if they are due. */
void vitals_offer(struct link *link);
/* False if the frame is malformed. */
bool vitals_on_vitals(struct link *link, struct reader *in);
/* Lets a member's vitals outlast the link, once that is active. */
void vitals_keep(const struct link *link);

#endif

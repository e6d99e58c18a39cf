/* Tells the peers when the `settings` of this node's hello have changed. */
#ifndef RING_LINK_SETTINGS_H
#define RING_LINK_SETTINGS_H

#include "ring/link/link.h"

void settings_publish(struct links *links);
/* False if the frame is malformed. */
bool settings_on_settings(struct link *link, struct reader *in);
/* Copies an active link's to its member, where they outlast the link. */
void settings_keep(const struct link *link);

#endif

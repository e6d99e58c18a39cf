/* Takes what happens on a link to the parts that it concerns. */
#ifndef RING_DISPATCH_H
#define RING_DISPATCH_H

#include "ring/parts.h"

struct link_hooks dispatch_hooks(struct ring *ring);

#endif

/*
 * Hands each peer message to its handler, prefetching the keys of a batch first. It keeps no state.
 */
#ifndef CORE_NODE_DISPATCH_H
#define CORE_NODE_DISPATCH_H

#include "core/shared/context.h"

/* False if one is malformed. Those before it may have been handled. */
bool dispatch_messages(struct node *node, struct contact *from, struct message *messages,
                       size_t count);

#endif

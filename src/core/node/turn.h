/*
 * The end of a turn, on a node that has joined: gives every part its share of work, in a fixed
 * order, and moves a clean stop on. It writes struct node_life, `starting` and `draining`.
 */
#ifndef CORE_NODE_TURN_H
#define CORE_NODE_TURN_H

#include "core/shared/context.h"

/* Whether some part has work that needs no further input. */
bool turn_busy(const struct node *node);
/* True if the store needs another turn at once. */
bool turn_finish(struct node *node);

#endif

/*
 * A partition's periodic work, in the order in which it must be done: that of its primary and of
 * the background tasks, or else that of its election. It keeps no state.
 */
#ifndef CORE_ROLE_REVIEW_H
#define CORE_ROLE_REVIEW_H

#include "core/replica/partition.h"

void review_partition(struct node *node, struct partition *partition);

#endif

/*
 * Hinted handoff: offers each hint (replica/hints.h) to its key's primary, as a request of this
 * node's coordinator, and drops it from the hint table once that has taken or refused it.
 */
#ifndef CORE_BACKGROUND_HANDOFF_H
#define CORE_BACKGROUND_HANDOFF_H

#include "core/shared/context.h"

void handoff_open(struct node *node);
void handoff_close(struct node *node);
/* Starts or goes on with a round of deliveries. */
void handoff_run(struct node *node);

#endif

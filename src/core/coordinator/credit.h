/*
 * Bounds what a coordinator has sent to one primary and not had answered, to two windows of their
 * link (shared/flow.h). A primary can therefore let every command wait for as long as it must.
 *
 * A connection's writes take credit in their order, before they ask for an intent, and keep it to
 * their end. So none that has credit, or an intent, waits for one that has no credit. Connections
 * take turns, with one write each.
 */
#ifndef CORE_COORDINATOR_CREDIT_H
#define CORE_COORDINATOR_CREDIT_H

#include "core/shared/context.h"

/* False if the write must wait, for credit_grant_next to return it. */
bool credit_take(struct node *node, struct request *request);
/* At the end of a write that has a `creditor`. */
void credit_return(const struct node *node, const struct request *request);
/* Gives credit to the write that has waited longest, if there is any of either. */
struct request *credit_grant_next(struct node *node, struct contact *to);

#endif

/*
 * Accounts for the time of requests that last: at each review, what has passed since the one before
 * goes to whatever the request is waiting for now. So a request that ends between two ticks costs
 * nothing. It writes only a request's `waits`.
 */
#ifndef CORE_COORDINATOR_WAITS_H
#define CORE_COORDINATOR_WAITS_H

#include "core/coordinator/progress.h"

void waits_account(const struct node *node, struct request *request, uint64_t reviewed_us);

#endif

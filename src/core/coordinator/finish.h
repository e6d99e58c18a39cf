/* Ends a request: takes it out of the table and of its client's queue, and hands the answer on. */
#ifndef CORE_COORDINATOR_FINISH_H
#define CORE_COORDINATOR_FINISH_H

#include "core/shared/context.h"

/* Counts the answer and hands it on. Alone, it is for a request that never entered the table. */
void request_answer(struct node *node, struct request *request, const struct result *result);
void request_finish(struct node *node, struct request *request, const struct result *result);
/* Asks the host for room for the value of an answer. False if that has ended the request. */
bool request_takes_value(struct node *node, struct request *request, const struct result *result);
/* The status becomes STATUS_IN_DOUBT if an earlier attempt may have happened. */
void request_fail(struct node *node, struct request *request, enum status status);

#endif

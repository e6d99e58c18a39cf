/*
 * The sloppy quorum, for a partition that has no primary within reach. A write becomes a hint on
 * the first N nodes of the preference list that answer, and a read takes the latest that they have.
 * It writes the request's own progress, and `born_clocks`: for each partition, the birth of the
 * last degraded write that entered here.
 */
#ifndef CORE_COORDINATOR_DEGRADED_H
#define CORE_COORDINATOR_DEGRADED_H

#include "core/protocol/request_messages.h"
#include "core/shared/delivery.h"

void degraded_open(struct node *node);
void degraded_close(struct node *node);
/* Serves or fails a request that has no primary; on a node that is starting it may wait on. */
void degraded_start(struct node *node, struct request *request);
void degraded_take_fetched(struct node *node, const struct message_fetch_reply *reply);
bool degraded_on_hint_reply(struct node *node, const struct delivery *delivery);
void degraded_review(struct node *node, struct request *request);

#endif

/*
 * Sees a request through, on the node that it entered by: chooses its way, forwards it to the
 * primary, and retries it after a failover. It writes the request's progress (progress.h). Of the
 * rest of the node it changes only a route, when the primary turns a request away.
 */
#ifndef CORE_COORDINATOR_COORDINATOR_H
#define CORE_COORDINATOR_COORDINATOR_H

#include "core/coordinator/progress.h"
#include "core/protocol/request_messages.h"
#include "core/shared/delivery.h"

/* Takes a WAITING request as far as it can go now. */
void coordinator_dispatch(struct node *node, struct request *request);
/* As node_submit, for any verb but a whole flush. A NULL `done` is the host's `complete`. */
void coordinator_submit(struct node *node, struct request *request, request_done *done,
                        uint64_t arrived_us);
/* Takes the primary's answer to an attempt, whose request may have ended or moved on. */
void coordinator_take_result(struct node *node, const struct message_result *message);
/* As a follower. It is here since a follower that coordinates the write has the value already. */
bool coordinator_on_value_ahead(struct node *node, const struct delivery *delivery);
bool coordinator_on_result(struct node *node, const struct delivery *delivery);
bool coordinator_on_read_reply(struct node *node, const struct delivery *delivery);
/*
 * The key of the read with that tag, if this node's own row will be looked up when it is answered.
 */
bool coordinator_rereads(const struct node *node, uint64_t tag, struct store_key *key);
/* Links or the time have changed: every request is looked at before this turn ends. */
void coordinator_reconsider(struct node *node);
void coordinator_run(struct node *node);
bool coordinator_busy(const struct node *node);

#endif

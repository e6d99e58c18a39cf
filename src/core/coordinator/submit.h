/* Where the host's requests come in. It holds them, in order, while the node has no ring. */
#ifndef CORE_COORDINATOR_SUBMIT_H
#define CORE_COORDINATOR_SUBMIT_H

#include "core/shared/context.h"

void submit_open(struct node *node);
void submit_close(struct node *node);
/* As node_submit. */
void submit_request(struct node *node, struct request *request);
/* Starts the requests that waited for the node to join, or ends those that can wait no more. */
void submit_review(struct node *node);
/* Whether it holds no request. */
bool submit_idle(const struct node *node);

#endif

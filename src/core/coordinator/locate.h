/* Asks every owner for its version of one key, for an operator. It writes only its own list. */
#ifndef CORE_COORDINATOR_LOCATE_H
#define CORE_COORDINATOR_LOCATE_H

#include "core/protocol/request_messages.h"
#include "core/shared/context.h"

void locate_open(struct node *node);
void locate_close(struct node *node);
bool locate_idle(const struct node *node);
/* As node_locate. */
void locate_start(struct node *node, const uint8_t *key, size_t size, node_located *done,
                  void *context);
/* Ends the questions that have waited long enough. */
void locate_tick(struct node *node);
void locate_take_fetched(struct node *node, const struct contact *from,
                         const struct message_fetch_reply *reply);

#endif

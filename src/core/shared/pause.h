/*
 * Pauses the messages from one node while a handler waits for the disk. To the protocol that is a
 * slow link: all keep their order, and only reads, which rest on no order, pass. It writes each
 * contact's `paused`.
 */
#ifndef CORE_SHARED_PAUSE_H
#define CORE_SHARED_PAUSE_H

#include "core/shared/delivery.h"

/* Hands a link's messages to node->dispatch, now or later. False if one was malformed. */
bool pause_receive(struct node *node, struct contact *from, struct message *messages, size_t count);
/*
 * For the handler of a DELTA: has the message delivered again once its key is in RAM, and none
 * after it before. False if it cannot wait, because the disk is stuck or too much waits already.
 */
bool pause_until_loaded(struct node *node, const struct delivery *delivery);
void pause_tick(struct node *node);
/* Its link has ended. */
void pause_drop(struct contact *contact);

#endif

/* A node's contacts, and the coming and going of their links. */
#ifndef CORE_SHARED_CONTACTS_H
#define CORE_SHARED_CONTACTS_H

#include "core/shared/context.h"

void contacts_open(struct node *node);
/* Once the node knows its id. */
void contacts_join(struct node *node);
/* Makes the contact if it is new. */
struct contact *contacts_find(struct node *node, uint64_t id);
struct contact *contacts_connect(struct node *node, struct peer *peer);
void contacts_disconnect(struct node *node, struct contact *contact);
void contacts_tick(struct node *node);
void contacts_close(struct node *node);

#endif

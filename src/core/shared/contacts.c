#include "core/shared/contacts.h"

#include <stdlib.h>

#include "base/check.h"
#include "core/protocol/message.h"
#include "core/shared/pause.h"
#include "ring/ring.h"

void contacts_open(struct node *node)
{
    node->loopback = (struct peer){.connected = true, .up = true, .near = true};
    node->self.peer = &node->loopback;
}

void contacts_join(struct node *node)
{
    node->self.id = node->loopback.id = node->identity.self;
}

struct contact *contacts_find(struct node *node, uint64_t id)
{
    if (id == node->identity.self)
        return &node->self;
    struct peer *peer = ring_peer(node->ring, id);
    if (peer && peer->user)
        return peer->user;

    /* A link that is ending is no longer the ring's, while its contact is still listed. */
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        if (contact->id == id)
            return contact;
    LIST_FOREACH (contact, &node->absent_contacts, link)
        if (contact->id == id)
            return contact;
    contact = must_calloc(1, sizeof *contact);
    contact->id = id;
    contact->room = ROOM_NONE;
    LIST_INSERT_HEAD(&node->absent_contacts, contact, link);
    return contact;
}

struct contact *contacts_connect(struct node *node, struct peer *peer)
{
    struct contact *contact = contacts_find(node, peer->id);
    peer->user = contact;
    contact->peer = peer;
    contact->up_us = node->now.steady_us;
    LIST_REMOVE(contact, link);
    LIST_INSERT_HEAD(&node->contacts, contact, link);
    return contact;
}

/* What it has acknowledged stays true, since offsets never start again. */
static void end_session(struct contact *contact)
{
    fifo_free(&contact->from.unwritten);
    fifo_free(&contact->from.unsynced);
    fifo_free(&contact->from.held_until);
    struct buffer held = message_take_all(&contact->from.held);
    buffer_free(&held);
    contact->from = (struct contact_stream_in){0};
    contact->to.barrier = contact->to.barrier_at_lease = 0;
    contact->to.barrier_flags = 0;
    pause_drop(contact);
    buffer_free(&contact->hinted.partitions);
    contact->hinted.floor = 0;
    contact->room = ROOM_NONE;
    contact->stopping = contact->slow = contact->stalled = contact->large_backlogged =
        contact->crowded = false;
    contact->peer = NULL;
    contact->session++;
}

void contacts_disconnect(struct node *node, struct contact *contact)
{
    end_session(contact);
    LIST_REMOVE(contact, link);
    LIST_INSERT_HEAD(&node->absent_contacts, contact, link);
}

void contacts_tick(struct node *node)
{
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        if (contact_up(contact))
            contact->up_us = node->now.steady_us;
}

void contacts_close(struct node *node)
{
    while (!LIST_EMPTY(&node->contacts))
        contacts_disconnect(node, LIST_FIRST(&node->contacts));
    for (struct contact *contact = LIST_FIRST(&node->absent_contacts), *next; contact;
         contact = next) {
        next = LIST_NEXT(contact, link);
        fifo_free(&contact->flow.awaiting_credit);
        free(contact);
    }
    end_session(&node->self);
    struct buffer unread = message_take_all(&node->loopback);
    buffer_free(&unread);
}

#include "core/shared/reservation.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "core/protocol/stream_messages.h"

#define CLEAR_STEP_BYTES (128u << 10)

enum reservation_state {
    RESERVATION_NONE,
    RESERVATION_ASKED,
    RESERVATION_GRANTED,
    RESERVATION_STAGED,
};

struct reservations {
    /* As a primary. */
    struct reserver write; /* no coordinator if there is none */
    uint64_t serial;
    struct contact *last_asked;
    bool made;

    /* As an owner. */
    struct contact *holder;
    bool has_value, staged;   /* the holder's */
    struct blob *spare;       /* likewise */
    uint32_t uncleared_bytes; /* of that */
    unsigned askers;
};

void reservations_open(struct node *node)
{
    node->reservations = must_calloc(1, sizeof *node->reservations);
}

void reservations_close(struct node *node)
{
    blob_release(node->reservations->spare);
    free(node->reservations);
}

/* ---- The primary's side ---- */

static bool is_awaited(const struct contact *owner)
{
    return contact_up(owner) && !owner->stalled;
}

static void end_at(const struct node *node, struct contact *owner)
{
    if (owner->reservation.state == RESERVATION_NONE)
        return;
    owner->reservation.state = RESERVATION_NONE;
    message_send_reservation(
        owner->peer,
        &(struct message_reservation){.step = RESERVE_END, .serial = node->reservations->serial});
}

bool reservation_is_for(const struct node *node, struct reserver write)
{
    const struct reserver *current = &node->reservations->write;
    return write.coordinator && current->coordinator == write.coordinator &&
           current->tag == write.tag && current->background == write.background;
}

void reservation_end(struct node *node, struct reserver write)
{
    if (!reservation_is_for(node, write))
        return;
    struct reservations *reservations = node->reservations;
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        end_at(node, contact);
    end_at(node, &node->self);
    reservations->write = (struct reserver){0};
    reservations->last_asked = NULL;
    reservations->made = false;
    reservations->serial++;
    node->flow->changed = true;
}

static struct contact *next_owner(const struct contact *last, struct contact *const *owners,
                                  size_t count)
{
    struct contact *next = NULL;
    for (size_t i = 0; i < count; i++)
        if (is_awaited(owners[i]) && (!last || owners[i]->id > last->id) &&
            (!next || owners[i]->id < next->id))
            next = owners[i];
    return next;
}

bool reservation_make(struct node *node, struct reserver write, uint32_t size, uint32_t spare_size,
                      struct contact *const *owners, size_t count)
{
    struct reservations *reservations = node->reservations;
    if (!reservations->write.coordinator && contact_up(write.coordinator))
        reservations->write = write;
    if (!reservation_is_for(node, write))
        return flow_not_yet(node);
    if (reservations->made)
        return true;
    struct contact *last = reservations->last_asked;
    if (last && last->reservation.state == RESERVATION_ASKED) {
        if (is_awaited(last))
            return flow_not_yet(node);
        end_at(node, last);
    }
    struct contact *next = next_owner(last, owners, count);
    reservations->made = !next;
    if (!next)
        return true;
    reservations->last_asked = next;
    next->reservation.state = RESERVATION_ASKED;
    message_send_reservation(next->peer, &(struct message_reservation){
                                             RESERVE_ASK, reservations->serial, size, spare_size});
    return flow_not_yet(node);
}

bool reservation_staged(struct node *node, const struct contact *owner)
{
    return owner->reservation.state != RESERVATION_GRANTED || !is_awaited(owner) ||
           flow_not_yet(node);
}

static void take_answer(struct node *node, struct contact *owner,
                        const struct message_reservation *answer)
{
    if (answer->serial != node->reservations->serial ||
        owner->reservation.state == RESERVATION_NONE)
        return;
    owner->reservation.state =
        answer->step == RESERVE_GRANT ? RESERVATION_GRANTED : RESERVATION_STAGED;
    node->flow->changed = true;
}

/* ---- An owner's side ---- */

static void answer(struct contact *asker, enum reserve_step step)
{
    message_send_reservation(asker->peer, &(struct message_reservation){
                                              .step = step, .serial = asker->reservation.serial});
}

static void set_asking(struct node *node, struct contact *asker, bool asking)
{
    node->reservations->askers += (unsigned)asking - asker->reservation.asking;
    asker->reservation.asking = asking;
}

static void forget(struct node *node, struct contact *asker)
{
    struct reservations *reservations = node->reservations;
    set_asking(node, asker, false);
    if (reservations->holder != asker)
        return;
    reservations->holder = NULL;
    reservations->has_value = reservations->staged = false;
    blob_release(reservations->spare);
    reservations->spare = NULL;
    reservations->uncleared_bytes = 0;
    store_stage(node->store, NULL);
}

void reservation_disconnect(struct node *node, struct contact *contact)
{
    forget(node, contact);
    contact->reservation = (struct contact_reservation){0};
}

bool reservation_on_message(struct node *node, const struct delivery *delivery)
{
    struct contact *from = delivery->from;
    struct message_reservation message;
    if (!message_decode_reservation(delivery->in, &message))
        return false;
    if (message.step == RESERVE_GRANT || message.step == RESERVE_STAGED) {
        take_answer(node, from, &message);
        return true;
    }
    forget(node, from);
    set_asking(node, from, message.step == RESERVE_ASK);
    from->reservation.serial = message.serial;
    from->reservation.size = message.size;
    from->reservation.spare_size = message.spare_size;
    from->reservation.asked_us = node->now.steady_us;
    return true;
}

struct blob *reservation_spare(const struct node *node)
{
    return node->reservations->uncleared_bytes ? NULL : node->reservations->spare;
}

void reservation_take_value(struct node *node, const struct contact *from, struct blob *value)
{
    struct reservations *reservations = node->reservations;
    if (from != reservations->holder || value->size != from->reservation.size)
        return;
    store_stage(node->store, value);
    reservations->has_value = true;
}

bool reservation_stages_copy(struct node *node, const struct contact *from, struct blob *value)
{
    const struct reservations *reservations = node->reservations;
    if (from != reservations->holder || value->size != from->reservation.size)
        return false;
    if (!reservations->has_value)
        reservation_take_value(node, from, value);
    return !(store_staged(node->store) || flow_not_yet(node));
}

static struct contact *first_asker(const struct node *node)
{
    if (!node->reservations->askers)
        return NULL;
    struct contact *contact,
        *first = node->self.reservation.asking ? (struct contact *)&node->self : NULL;
    LIST_FOREACH (contact, &node->contacts, link)
        if (contact->reservation.asking && contact_up(contact) &&
            (!first || contact->reservation.asked_us < first->reservation.asked_us))
            first = contact;
    return first;
}

static void grant_when_cleared(struct reservations *reservations)
{
    uint32_t size = MIN(reservations->uncleared_bytes, CLEAR_STEP_BYTES);
    reservations->uncleared_bytes -= size;
    if (size)
        memset(reservations->spare->bytes + reservations->uncleared_bytes, 0, size);
    if (!reservations->uncleared_bytes)
        answer(reservations->holder, RESERVE_GRANT);
}

static void review_holder(struct node *node)
{
    struct reservations *reservations = node->reservations;
    struct contact *holder = reservations->holder;
    if (!contact_up(holder)) {
        answer(holder, RESERVE_STAGED);
        forget(node, holder);
    } else if (reservations->uncleared_bytes) {
        grant_when_cleared(reservations);
    } else if (reservations->has_value && !reservations->staged && store_staged(node->store)) {
        reservations->staged = node->flow->changed = true;
        answer(holder, RESERVE_STAGED);
    }
}

static bool room_is_due(const struct node *node)
{
    return node->store && !node->reservations->holder &&
           (store_held_load_us(node->store) != UINT64_MAX || first_asker(node)) &&
           !store_holds_huge(node->store, flow_huge_bytes(node)) && !flow_serves_huge(node);
}

bool reservations_due(const struct node *node)
{
    return node->reservations->uncleared_bytes || room_is_due(node);
}

void reservations_run(struct node *node)
{
    struct reservations *reservations = node->reservations;
    if (reservations->write.coordinator && !contact_up(reservations->write.coordinator))
        reservation_end(node, reservations->write);
    if (reservations->holder)
        review_holder(node);
    if (!room_is_due(node))
        return;
    struct contact *asker = first_asker(node);
    if (asker && asker->reservation.asked_us < store_held_load_us(node->store)) {
        set_asking(node, asker, false);
        reservations->holder = asker;
        reservations->uncleared_bytes = asker->reservation.spare_size;
        if (reservations->uncleared_bytes)
            reservations->spare = blob_new(reservations->uncleared_bytes);
        grant_when_cleared(reservations);
    } else {
        store_start_held_load(node->store);
    }
}

#include "core/primary/stream_flow.h"

#include "core/protocol/stream_messages.h"
#include "core/shared/reservation.h"

static struct reserver reserver_of(const struct node *node, const struct proposal *proposal)
{
    const struct reply_to *from = &proposal->reply_to;
    return from->contact ? (struct reserver){.coordinator = from->contact, .tag = from->tag}
                         : reserver_in_background(node, from->tag);
}

bool stream_reserve(struct primary *primary, const struct proposal *proposal, uint32_t size,
                    uint32_t spare_size)
{
    /* One that has lost its reservation must not wait for another while it holds a share. */
    if (!flow_is_huge(primary->node, size) || (proposal->transfer && proposal->transfer->accepted))
        return true;
    struct contact *owners[COUNT_OF(primary->followers)];
    size_t count = 0;
    FOR_EACH_BIT (slot, primary->remote | 1u << primary->self)
        owners[count++] = primary->followers[slot].contact;
    return reservation_make(primary->node, reserver_of(primary->node, proposal),
                            proposal->command.value_size, spare_size, owners, count);
}

/* A rewrite loads a huge value only with the reservation, or for an eviction, which cannot wait. */
uint32_t stream_load_max_bytes(const struct node *node, const struct proposal *proposal)
{
    return !proposal->reply_to.contact || reservation_is_for(node, reserver_of(node, proposal))
               ? UINT32_MAX
               : flow_huge_bytes(node);
}

/*
 * True once all have it. They are asked by rising id, each when the last has accepted: otherwise
 * two primaries could each hold the room at one follower that the other needs.
 */
static bool send_ahead(struct primary *primary, const struct proposal *proposal, unsigned slots)
{
    struct blob *value = proposal->command.blob;
    struct contact *next = NULL;
    bool sent = true;
    FOR_EACH_BIT (slot, slots) {
        struct contact *to = primary->followers[slot].contact;
        const struct transfer *transfer = transfer_find_ahead(to->peer, value);
        sent &= transfer && transfer_complete(transfer);
        if ((!transfer || !transfer->accepted) && (!next || to->id < next->id))
            next = to;
    }
    if (next && !transfer_find_ahead(next->peer, value)) {
        transfer_offer_ahead(next->peer, value);
        message_send_value_ahead(next->peer,
                                 next == proposal->reply_to.contact ? proposal->reply_to.tag : 0);
    }
    return sent || flow_not_yet(primary->node);
}

unsigned stream_slots_with_base(const struct primary *primary, const struct delta *delta)
{
    if (!delta)
        return 0;
    unsigned slots = primary->up_to_date;
    FOR_EACH_BIT (slot, primary->remote)
        slots |= (unsigned)(delta->base > primary->followers[slot].streamed_after) << slot;
    return slots;
}

/* Of followers that are all to be sent the same bytes of a value. `blob` may be NULL. */
static bool links_have_room(struct primary *primary, const struct proposal *proposal,
                            unsigned slots, const struct blob *blob, size_t size)
{
    if (flow_is_large(primary->node, size) && blob && blob == proposal->command.blob)
        return send_ahead(primary, proposal, slots);
    FOR_EACH_BIT (slot, slots)
        if (!flow_may_send(primary->node, primary->followers[slot].contact, size))
            return false;
    return true;
}

bool stream_may_write(struct primary *primary, const struct proposal *proposal,
                      const struct row *row, const struct delta *delta)
{
    struct node *node = primary->node;
    bool may_wait = flow_is_large(node, row->value_size);
    FOR_EACH_BIT (slot, primary->remote)
        may_wait |= !flow_link_free(primary->followers[slot].contact);
    if (!may_wait)
        return true;
    unsigned slots = primary->remote & ~primary_spared(primary, row, proposal->policy.write_quorum);
    unsigned based = slots & stream_slots_with_base(primary, delta);
    bool stages = !delta && row->blob && row->blob == proposal->command.blob &&
                  reservation_is_for(node, reserver_of(node, proposal));
    if (stages)
        reservation_take_value(node, &node->self, row->blob);
    if ((based &&
         !links_have_room(primary, proposal, based, delta->blob, delta_added_bytes(delta))) ||
        !links_have_room(primary, proposal, slots & ~based, row->blob, row->value_size))
        return false;
    /* A delta too leaves the whole value in each store's RAM. */
    if (flow_is_large(node, row->value_size))
        FOR_EACH_BIT (slot, slots | 1u << primary->self)
            if (!flow_may_store(node, primary->followers[slot].contact) ||
                (stages && !reservation_staged(node, primary->followers[slot].contact)))
                return false;
    return true;
}

void stream_send_row(const struct node *node, struct contact *to, const struct row *row,
                     const struct request_id *id)
{
    struct row bare;
    if (flow_is_large(node, row->value_size)) {
        transfer_attach(to->peer, row->blob);
        bare = *row;
        bare.value_size = 0;
        row = &bare;
    }
    message_send_write(to->peer, row, id);
}

void stream_send_delta(const struct node *node, struct contact *to, const struct row *row,
                       const struct delta *delta, const struct request_id *id)
{
    struct message_delta message = {*row, *delta, delta->prefix_size, *id};
    if (flow_is_large(node, delta_added_bytes(delta))) {
        transfer_attach(to->peer, delta->blob);
        message.delta.prefix_size = message.delta.suffix_size = 0;
    }
    message_send_delta(to->peer, &message);
}

void stream_end_command(struct node *node, const struct proposal *proposal)
{
    const struct command *command = &proposal->command;
    reservation_end(node, reserver_of(node, proposal));
    if (!command->blob || !flow_is_large(node, command->value_size))
        return;
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        transfer_cancel_ahead(contact->peer, command->blob);
}

#include "core/primary/stream_flow.h"

#include "core/protocol/stream_messages.h"
#include "core/shared/flow.h"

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

bool stream_may_write(struct primary *primary, const struct proposal *proposal,
                      const struct row *row)
{
    struct node *node = primary->node;
    unsigned slots = primary->remote;
    if (slots)
        slots &= ~primary_spared(primary, row, proposal->policy.write_quorum);
    bool large = flow_is_large(node, row->value_size);
    bool ahead = large && row->blob && row->blob == proposal->command.blob;
    if ((ahead && !send_ahead(primary, proposal, slots)) ||
        (large && !flow_may_store(node, &node->self)))
        return false;
    FOR_EACH_BIT (slot, slots) {
        struct contact *to = primary->followers[slot].contact;
        if ((large && !flow_may_store(node, to)) ||
            (!ahead && !flow_may_send(node, to, row->value_size)))
            return false;
    }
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

void stream_cancel_ahead(struct node *node, const struct command *command)
{
    if (!command->blob || !flow_is_large(node, command->value_size))
        return;
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        transfer_cancel_ahead(contact->peer, command->blob);
}

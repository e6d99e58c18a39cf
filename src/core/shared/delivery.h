/* A message on its way to its handler. A handler `x_on_y` returns false only if it is malformed. */
#ifndef CORE_SHARED_DELIVERY_H
#define CORE_SHARED_DELIVERY_H

#include "core/protocol/message.h"
#include "core/shared/flow.h"

struct delivery {
    struct contact *from;
    struct reader *in;           /* for the message's decoder */
    struct reader whole;         /* the body, unread */
    struct store_key key;        /* of a keyed message */
    struct partition *partition; /* of a message that starts with a key or a partition */
    struct transfer *transfer;   /* of the large value that it leaves out, or NULL */
    uint8_t type;
};

static inline struct message_key message_key_of(const struct store_key *key)
{
    return (struct message_key){key->bytes, key->size};
}

/*
 * Delivers the message again once `key` is in RAM, unless its link has ended by then. Meanwhile it
 * is counted in `count`, unless that is NULL.
 */
void delivery_defer(struct node *node, const struct delivery *delivery, const struct store_key *key,
                    uint32_t *count);
/* The same for a client's read, which waits its turn for a huge value: see reservation.h. */
void delivery_defer_read(struct node *node, const struct delivery *delivery);
/* As delivery_defer, for a message that needs no huge value: see replica_get_header. */
void delivery_defer_for_header(struct node *node, const struct delivery *delivery, uint32_t *count);
/* The same, once what a check of flow.h has just found lacking is there. */
void delivery_defer_for_flow(struct node *node, const struct delivery *delivery, uint32_t *count);

/* True if its value has yet to arrive. It is then accepted in its turn, and the message deferred.
 */
static inline bool delivery_awaits_value(struct node *node, const struct delivery *delivery,
                                         enum budget_share share, uint32_t *count)
{
    if (!delivery->transfer || flow_has_value(node, delivery->transfer, share))
        return false;
    delivery_defer_for_flow(node, delivery, count);
    return true;
}

#endif

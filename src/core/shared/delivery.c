#include "core/shared/delivery.h"

#include "base/check.h"
#include "core/shared/continuation.h"

struct deferred_delivery {
    struct continuation continuation;
    struct contact *from;
    struct transfer *transfer;
    struct flow_waiter waiter;
    uint32_t *count;
    uint32_t session;
    uint8_t type;
    size_t size;
    uint8_t body[];
};

static void release(void *self)
{
    struct deferred_delivery *deferred = self;
    flow_cancel(deferred->continuation.node, &deferred->waiter);
    transfer_release(deferred->transfer);
}

static void deliver_again(void *context)
{
    struct deferred_delivery *deferred = context;
    struct node *node = deferred->continuation.node;
    struct message message = {reader_of(deferred->body, deferred->size), deferred->type,
                              deferred->transfer};
    if (deferred->count)
        --*deferred->count;
    if (deferred->from->session == deferred->session &&
        !(message.transfer && transfer_lost(message.transfer)))
        node->dispatch(node, deferred->from, &message, 1);
    continuation_free(&deferred->continuation);
}

static struct deferred_delivery *keep(struct node *node, const struct delivery *delivery,
                                      uint32_t *count)
{
    struct deferred_delivery *deferred =
        continuation_new(node, sizeof *deferred + delivery->whole.left, release);
    deferred->from = delivery->from;
    deferred->session = delivery->from->session;
    deferred->type = delivery->type;
    deferred->size = delivery->whole.left;
    memcpy(deferred->body, delivery->whole.next, deferred->size);
    deferred->transfer = transfer_hold(delivery->transfer);
    deferred->count = count;
    if (count)
        ++*count;
    return deferred;
}

void delivery_defer(struct node *node, const struct delivery *delivery, const struct store_key *key,
                    uint32_t *count)
{
    store_load(node->store, key, deliver_again, keep(node, delivery, count));
}

void delivery_defer_read(struct node *node, const struct delivery *delivery)
{
    store_load_up_to(node->store, &delivery->key, flow_huge_bytes(node), deliver_again,
                     keep(node, delivery, NULL));
}

void delivery_defer_for_header(struct node *node, const struct delivery *delivery, uint32_t *count)
{
    store_load_header(node->store, &delivery->key, flow_huge_bytes(node), deliver_again,
                      keep(node, delivery, count));
}

static void resume(struct flow_waiter *waiter)
{
    deliver_again(CONTAINER_OF(waiter, struct deferred_delivery, waiter));
}

void delivery_defer_for_flow(struct node *node, const struct delivery *delivery, uint32_t *count)
{
    flow_wait(node, &keep(node, delivery, count)->waiter, resume);
}

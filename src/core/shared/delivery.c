#include "core/shared/delivery.h"

#include "core/shared/continuation.h"

struct deferred_delivery {
    struct continuation continuation;
    struct contact *from;
    uint32_t *count;
    uint32_t session;
    uint8_t type;
    size_t size;
    uint8_t body[];
};

static void deliver_again(void *context)
{
    struct deferred_delivery *deferred = context;
    struct node *node = deferred->continuation.node;
    struct message message = {reader_of(deferred->body, deferred->size), deferred->type, NULL};
    if (deferred->count)
        --*deferred->count;
    if (deferred->from->session == deferred->session)
        node->dispatch(node, deferred->from, &message, 1);
    continuation_free(&deferred->continuation);
}

void delivery_defer(struct node *node, const struct delivery *delivery, const struct store_key *key,
                    uint32_t *count)
{
    struct deferred_delivery *deferred =
        continuation_new(node, sizeof *deferred + delivery->whole.left, NULL);
    deferred->from = delivery->from;
    deferred->session = delivery->from->session;
    deferred->type = delivery->type;
    deferred->size = delivery->whole.left;
    memcpy(deferred->body, delivery->whole.next, deferred->size);
    deferred->count = count;
    if (count)
        ++*count;
    store_load(node->store, key, deliver_again, deferred);
}

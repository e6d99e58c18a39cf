/*
 * The memory of work that goes on in a later turn, mostly in a callback of the store. A store that
 * closes drops its callbacks, so the node keeps a list of these, and frees what is left.
 */
#ifndef CORE_SHARED_CONTINUATION_H
#define CORE_SHARED_CONTINUATION_H

#include "core/shared/context.h"

struct continuation {
    LIST_ENTRY(continuation) link;
    struct node *node;
    void (*release)(void *self);
};

/*
 * `size` zeroed bytes that start with a struct continuation. `release`, unless NULL, frees what the
 * rest of them own.
 */
void *continuation_new(struct node *node, size_t size, void (*release)(void *self));
void continuation_free(struct continuation *continuation);
void continuations_close(struct node *node);

#endif

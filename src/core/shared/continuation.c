#include "core/shared/continuation.h"

#include <stdlib.h>

#include "base/check.h"

void *continuation_new(struct node *node, size_t size, void (*release)(void *self))
{
    struct continuation *continuation = must_calloc(1, size);
    continuation->node = node;
    continuation->release = release;
    LIST_INSERT_HEAD(&node->continuations, continuation, link);
    return continuation;
}

void continuation_free(struct continuation *continuation)
{
    LIST_REMOVE(continuation, link);
    if (continuation->release)
        continuation->release(continuation);
    free(continuation);
}

void continuations_close(struct node *node)
{
    for (struct continuation *each = LIST_FIRST(&node->continuations), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        continuation_free(each);
    }
}

/* One operation on its way through a node: the command made of it, and its result read back. */
#ifndef SIM_CALL_H
#define SIM_CALL_H

#include "core/node/node.h"
#include "history.h"

/* All zeroes is unused. A call may be used again and again. */
struct call {
    struct request request;
    struct operation operation;
    struct buffer value, shown; /* the operation's strings */
    struct buffer bytes;        /* the command's value */
    struct buffer context;      /* that a cart read was given */
};

/*
 * Makes the command of `operation`. Each piece of its value travels with up to `padding_bytes` of
 * filling, which the history leaves out. A cart add builds on `read`, the cart read before it.
 */
void call_prepare(struct call *call, unsigned padding_bytes, const struct call *read);
/* Fills in the operation's fate and reply. False if no node could rightly give this result. */
bool call_conclude(struct call *call, unsigned padding_bytes, const struct result *result);
void call_free(struct call *call);

#endif

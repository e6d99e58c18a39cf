/*
 * The one lock around the node. Writers are preferred, so a stream of reads cannot starve turns.
 * It is not recursive: never begin or share while this thread holds it, as it does in every
 * callback from the node.
 */
#ifndef TURN_TURNS_H
#define TURN_TURNS_H

#include <pthread.h>

#include "base/clock.h"
#include "core/node/node.h"
#include "loop/loop.h"

struct turns {
    struct turn_hooks hooks; /* for loop_init */
    pthread_rwlock_t lock;
    struct node *node;
    struct instant now;  /* of the latest turn */
    struct event *again; /* made active when the node wants another turn at once */
};

/*
 * Every request given to node_submit is the first member of one of these. `complete` keeps the
 * contract of node_host.complete, and runs on whichever thread holds the turn: use event_active to
 * get back to a loop.
 */
struct submission {
    struct request request;
    void (*complete)(struct submission *submission, const struct result *result);
    /* Likewise of node_host.takes_value. NULL takes every value. */
    bool (*takes_value)(struct submission *submission, const struct result *result);
    /* Of a client's: it is about to wait long. In a turn, on any thread, and perhaps again. */
    void (*park)(struct submission *submission);
};

/* Client connections number their requests from here up; lower numbers are the daemon's own. */
#define FIRST_CONNECTION_CLIENT (UINT64_C(1) << 32)

void turns_init(struct turns *turns);
void turns_destroy(struct turns *turns);

/* Takes the node alone and calls node_begin. */
struct node *turns_begin(struct turns *turns);
/* Calls node_end and lets go. */
void turns_end(struct turns *turns);

/* For the calls that take a const node, ring or store. */
const struct node *turns_share(struct turns *turns);
void turns_unshare(struct turns *turns);

/* For the node_host of a node whose requests are submissions. */
bool turns_takes_value(void *context, struct request *request, const struct result *result);
void turns_complete(void *context, struct request *request, const struct result *result);

#endif

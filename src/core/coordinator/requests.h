/*
 * The table of requests in flight. It writes their tags and their chains, and nothing else.
 *
 * A client's requests on one key form a chain. One may follow the previous to the same primary at
 * once only where a retry could not put them out of order; otherwise it waits for that one's end.
 */
#ifndef CORE_COORDINATOR_REQUESTS_H
#define CORE_COORDINATOR_REQUESTS_H

#include "core/coordinator/progress.h"

#define CHAIN_BUCKETS 4096

struct requests {
    struct request **slots;
    uint32_t *free_slots;
    uint32_t slot_count, free_count, capacity;
    uint64_t serial;
    struct fifo ready; /* tags of WAITING requests that may now go on */
    bool review_due;   /* of all of them */
    uint64_t reviewed_us;
    uint64_t route_changes;                /* the node's, as of the last review */
    struct request *chains[CHAIN_BUCKETS]; /* the newest request of each chain */
};

/* Only a client's requests that have a key keep an order. */
static inline bool request_chained(const struct request *request)
{
    return request->command.key_size && !progress_of(request)->done;
}

void requests_open(struct node *node);
/* Frees what a request's progress owned. Any may be NULL. */
void requests_free_owned(struct blob *row_reply, struct transfer *value, struct degraded *degraded);
void requests_close(struct node *node);
/* NULL if that request has ended. */
struct request *requests_find(const struct node *node, uint64_t tag);
/* The next of its chain may be able to go on. */
void requests_wake_next(struct requests *requests, const struct request *request);
/* Gives the request its tag. False if NODE_REQUESTS_MAX are in flight. */
bool requests_add(struct node *node, struct request *request);
void requests_remove(struct node *node, struct request *request);

#endif

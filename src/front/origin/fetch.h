/*
 * One request to an origin. A node claims the key first, by a conditional write of its page, and
 * stores the response under the claim's token. So the ring has one fetch of a key at a time, and
 * any write or delete meanwhile makes the store fail.
 */
#ifndef FRONT_ORIGIN_FETCH_H
#define FRONT_ORIGIN_FETCH_H

#include "front/origin/config.h"
#include "front/origin/download.h"

/* The claimant of a router: nobody can tell whether that is up, so its claims run their time. */
#define CLAIMANT_ROUTER 1
/* A claim outlasts the request by this, for the store. */
#define CLAIM_MARGIN_S 2

struct origin {
    const struct origin_rule *rule;
    const struct origin_config *config;
    struct tasks *tasks;
    struct downloads *downloads;
    struct budget budget; /* for its bodies, so that no other origin waits for a slow one's */
    unsigned running;
    TAILQ_HEAD(, fetch) queue; /* each has a client waiting, which bounds it */
};

/* A key's page, as it was read. */
struct page_row {
    uint64_t cas; /* 0 if there is no row */
    uint32_t expires_s;
    struct page page;
};

enum fetch_end {
    FETCH_ENDED,    /* what came of it is in the ring */
    FETCH_UNSHARED, /* likewise, and its result is for one client */
    FETCH_REFUSED,  /* the ring takes no write of the key */
};

/* `result` is set only with FETCH_UNSHARED, for a client that was waiting at `began_us`. */
typedef void fetch_ended(struct task *fetch, enum fetch_end end, uint64_t began_us,
                         const struct result *result);

/* Fetches the task's key, unless its row has changed or its turn comes after `deadline_us`. */
void fetch_start(struct origin *origin, const struct task *read, const struct page_row *row,
                 uint64_t deadline_us, fetch_ended *ended);
/* Whether this node is about to claim the task's key, or holds the claim with that token. */
bool fetch_under_way(const struct task *read, uint64_t cas);

/* Fetches for one waiter, and leaves the ring alone. */
void fetch_unshared(struct origin *origin, const struct task *read, struct waiter *waiter,
                    uint64_t deadline_us);

#endif

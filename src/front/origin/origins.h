/* Answers the reads of missing keys whose prefix has an origin. */
#ifndef FRONT_ORIGIN_ORIGINS_H
#define FRONT_ORIGIN_ORIGINS_H

#include "front/origin/config.h"
#include "front/task/task.h"

/* Embedded in a client's request. It starts as all zeroes, but for the first two. */
struct page_reader {
    /*
     * Its result is that of a plain get, but for `item_size`. It is NULL if a client has written
     * the key, so that the read should run again.
     */
    struct waiter waiter;
    void (*park)(struct page_reader *reader); /* it is about to wait for an origin */

    uint64_t arrived_us;
    uint64_t earlier_fetch; /* the latest that had ended when it first looked */
    bool looked;
};

struct origins;

/* The rules outlive it. */
struct origins *origins_open(struct tasks *tasks, const struct origin_config *config);
/* After tasks_close. Accepts NULL. */
void origins_close(struct origins *origins);

/* Whether the key has an origin. Safe on any thread. */
bool origins_cover(const struct origins *origins, const struct command *command);
/* Whether a miss of this command on such a key calls for a fetch. */
bool origins_serve(const struct command *command);

/* A step. The reader is answered exactly once, perhaps before this returns. */
void origins_read(struct origins *origins, const struct command *command,
                  struct page_reader *reader);

#endif

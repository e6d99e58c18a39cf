/*
 * A node's budget for bytes in flight. Work takes its bytes before it starts and gives them back
 * when it ends; work that does not fit waits in a queue, in the order of arrival.
 *
 * The budget has shares, each with its own limit and queue, so that one kind of work never waits
 * behind another. It does no I/O and reads no clock. All calls are safe on any thread.
 *
 * No deadlock: a claim that waits declares what its owner holds and cannot give back meanwhile.
 * Once a share is held by such owners alone, its first claim is granted whether it fits or not.
 * That also admits, alone, a claim larger than its share.
 */
#ifndef BASE_BUDGET_H
#define BASE_BUDGET_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "base/metric.h"

enum budget_share {
    BUDGET_BUFFERS, /* small requests and replies: nobody waits for it, but all take less at once */
    BUDGET_MEDIUM,  /* values of up to BUDGET_MEDIUM_MAX_BYTES, which move at a client's pace */
    BUDGET_LARGE,   /* larger ones */
    BUDGET_WORK,    /* what the node itself moves for a request, which no client can hold up */
    BUDGET_FETCH,   /* values on their way from an origin, or from or to the old pool */

    /* Those below are kept by flow control between nodes, which reports them with budget_set. */
    BUDGET_FORWARDED,  /* large values that come to this node as their primary */
    BUDGET_REPLICATED, /* those that come to it as a replica */
    BUDGET_SERVED,     /* those that it sends to readers on other nodes */
    BUDGET_COPIED,     /* those that it sends to heal a replica */
    BUDGET_LINKS,      /* unsent bytes on peer links */
    BUDGET_SHARES,
    BUDGET_FIRST_OF_PEERS = BUDGET_FORWARDED,
};

#define BUDGET_MEDIUM_MAX_BYTES (128u << 10)

/* All zeroes is idle. The owner sets the first four fields, and leaves them until it is idle. */
struct budget_claim {
    enum budget_share share;
    size_t bytes;
    size_t held[BUDGET_SHARES];
    /* Tells of the grant, on any thread. It must not call the budget. */
    void (*wake)(struct budget_claim *claim);

    atomic_bool granted;
    TAILQ_ENTRY(budget_claim) in_queue;
};

struct budget_account {
    size_t limit, held_by_waiters;
    _Atomic size_t used, waiters; /* written under the mutex */
    TAILQ_HEAD(budget_queue, budget_claim) queue;
};

struct budget {
    pthread_mutex_t mutex;
    struct budget_account shares[BUDGET_SHARES];
    size_t used, peak;
    uint64_t waits;
};

/* The large share has room for one value of the largest size, besides its fixed part. */
void budget_init(struct budget *budget, size_t value_max_bytes);
void budget_destroy(struct budget *budget);

static inline enum budget_share budget_share_of_value(size_t bytes)
{
    return bytes > BUDGET_MEDIUM_MAX_BYTES ? BUDGET_LARGE : BUDGET_MEDIUM;
}

/* Takes the bytes if they fit and nobody waits for the share. */
bool budget_try(struct budget *budget, enum budget_share share, size_t bytes);
/* Takes them in any case: for bytes that exist already. */
void budget_force(struct budget *budget, enum budget_share share, size_t bytes);
void budget_give(struct budget *budget, enum budget_share share, size_t bytes);
/* For a share that has one user, and no claims. */
void budget_set(struct budget *budget, enum budget_share share, size_t bytes);

/* Queues the claim. Once `granted` is set, which may be at once, its bytes are the owner's. */
void budget_wait(struct budget *budget, struct budget_claim *claim);
/* Ends a claim that was queued, and gives back its bytes if it was granted. No `wake` follows. */
void budget_cancel(struct budget *budget, struct budget_claim *claim);
/* Moves the latest claim of a share to the front. */
void budget_promote_latest(struct budget *budget, enum budget_share share);

/* These two take no lock, and may be a moment late. */

static inline bool budget_overdrawn(const struct budget *budget, enum budget_share share)
{
    const struct budget_account *account = &budget->shares[share];
    return atomic_load_explicit(&account->used, memory_order_relaxed) > account->limit;
}

static inline bool budget_awaited(const struct budget *budget, enum budget_share share)
{
    return atomic_load_explicit(&budget->shares[share].waiters, memory_order_relaxed);
}

#define BUDGET_METRICS(X)                                                              \
    X(budget_limit_bytes, METRIC_GAUGE, "Size of the budget for bytes in flight")      \
    X(budget_used_bytes, METRIC_GAUGE, "Bytes of it that are reserved")                \
    X(budget_peak_bytes, METRIC_GAUGE, "The most that were reserved at once")          \
    X(budget_waiters, METRIC_GAUGE, "Requests that wait for their turn in the budget") \
    X(budget_waits, METRIC_COUNTER, "Requests that have had to wait for it")

struct budget_metrics {
    BUDGET_METRICS(METRIC_FIELD)
};

void budget_metrics(struct budget *budget, struct budget_metrics *metrics);

#endif

#include "base/budget.h"

#include <sys/param.h>

#include "base/check.h"

/* doc/options.md states these. With the process itself, they must fit in 64 MB. */
static const size_t limits[BUDGET_SHARES] = {
    [BUDGET_BUFFERS] = 8u << 20,    [BUDGET_MEDIUM] = 4u << 20, [BUDGET_LARGE] = 11u << 20,
    [BUDGET_WORK] = 8u << 20,       [BUDGET_FETCH] = 4u << 20,  [BUDGET_FORWARDED] = 4u << 20,
    [BUDGET_REPLICATED] = 4u << 20, [BUDGET_SERVED] = 4u << 20, [BUDGET_COPIED] = 1u << 20,
    [BUDGET_LINKS] = 4u << 20,
};

void budget_init(struct budget *budget, size_t value_max_bytes)
{
    *budget = (struct budget){0};
    pthread_mutex_init(&budget->mutex, NULL);
    for (int share = 0; share < BUDGET_SHARES; share++) {
        budget->shares[share].limit = limits[share];
        TAILQ_INIT(&budget->shares[share].queue);
    }
    budget->shares[BUDGET_LARGE].limit += value_max_bytes;
}

void budget_destroy(struct budget *budget)
{
    CHECK(!budget->used);
    pthread_mutex_destroy(&budget->mutex);
}

/* ---- Under the mutex ---- */

static bool fits(const struct budget_account *account, size_t bytes)
{
    return account->used + bytes <= account->limit || account->used <= account->held_by_waiters;
}

static void take(struct budget *budget, enum budget_share share, size_t bytes)
{
    budget->shares[share].used += bytes;
    budget->used += bytes;
    budget->peak = MAX(budget->peak, budget->used);
}

static void give(struct budget *budget, enum budget_share share, size_t bytes)
{
    CHECK(bytes <= budget->shares[share].used);
    budget->shares[share].used -= bytes;
    budget->used -= bytes;
}

static void dequeue(struct budget *budget, struct budget_claim *claim)
{
    TAILQ_REMOVE(&budget->shares[claim->share].queue, claim, in_queue);
    budget->shares[claim->share].waiters--;
    for (int share = 0; share < BUDGET_SHARES; share++)
        budget->shares[share].held_by_waiters -= claim->held[share];
}

static void grant(struct budget *budget)
{
    for (int share = 0; share < BUDGET_SHARES; share++) {
        struct budget_account *account = &budget->shares[share];
        struct budget_claim *claim;
        while ((claim = TAILQ_FIRST(&account->queue)) && fits(account, claim->bytes)) {
            dequeue(budget, claim);
            take(budget, share, claim->bytes);
            claim->granted = true;
            claim->wake(claim);
        }
    }
}

/* ---- The interface ---- */

bool budget_try(struct budget *budget, enum budget_share share, size_t bytes)
{
    const struct budget_account *account = &budget->shares[share];
    pthread_mutex_lock(&budget->mutex);
    bool taken = !account->waiters && fits(account, bytes);
    if (taken)
        take(budget, share, bytes);
    pthread_mutex_unlock(&budget->mutex);
    return taken;
}

void budget_force(struct budget *budget, enum budget_share share, size_t bytes)
{
    pthread_mutex_lock(&budget->mutex);
    take(budget, share, bytes);
    pthread_mutex_unlock(&budget->mutex);
}

void budget_give(struct budget *budget, enum budget_share share, size_t bytes)
{
    pthread_mutex_lock(&budget->mutex);
    give(budget, share, bytes);
    grant(budget);
    pthread_mutex_unlock(&budget->mutex);
}

void budget_set(struct budget *budget, enum budget_share share, size_t bytes)
{
    pthread_mutex_lock(&budget->mutex);
    give(budget, share, budget->shares[share].used);
    take(budget, share, bytes);
    pthread_mutex_unlock(&budget->mutex);
}

void budget_wait(struct budget *budget, struct budget_claim *claim)
{
    pthread_mutex_lock(&budget->mutex);
    claim->granted = false;
    TAILQ_INSERT_TAIL(&budget->shares[claim->share].queue, claim, in_queue);
    budget->shares[claim->share].waiters++;
    for (int share = 0; share < BUDGET_SHARES; share++)
        budget->shares[share].held_by_waiters += claim->held[share];
    budget->waits++;
    grant(budget);
    pthread_mutex_unlock(&budget->mutex);
}

void budget_cancel(struct budget *budget, struct budget_claim *claim)
{
    pthread_mutex_lock(&budget->mutex);
    if (claim->granted)
        give(budget, claim->share, claim->bytes);
    else
        dequeue(budget, claim);
    grant(budget);
    pthread_mutex_unlock(&budget->mutex);
}

void budget_promote_latest(struct budget *budget, enum budget_share share)
{
    struct budget_queue *queue = &budget->shares[share].queue;
    pthread_mutex_lock(&budget->mutex);
    struct budget_claim *claim = TAILQ_LAST(queue, budget_queue);
    if (claim) {
        TAILQ_REMOVE(queue, claim, in_queue);
        TAILQ_INSERT_HEAD(queue, claim, in_queue);
        grant(budget);
    }
    pthread_mutex_unlock(&budget->mutex);
}

void budget_metrics(struct budget *budget, struct budget_metrics *metrics)
{
    pthread_mutex_lock(&budget->mutex);
    *metrics = (struct budget_metrics){.budget_used_bytes = budget->used,
                                       .budget_peak_bytes = budget->peak,
                                       .budget_waits = budget->waits};
    for (int share = 0; share < BUDGET_SHARES; share++) {
        metrics->budget_limit_bytes += budget->shares[share].limit;
        metrics->budget_waiters += budget->shares[share].waiters;
    }
    pthread_mutex_unlock(&budget->mutex);
}

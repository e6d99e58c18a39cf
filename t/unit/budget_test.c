#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <semaphore.h>

#include "base/budget.h"
#include "base/check.h"
#include "base/random.h"

#define MB ((size_t)1 << 20)

static struct budget budget;
static size_t limit; /* of the large share */

struct waiter {
    struct budget_claim claim;
    sem_t woken;
};

static void wake(struct budget_claim *claim)
{
    sem_post(&CONTAINER_OF(claim, struct waiter, claim)->woken);
}

static void queue(struct waiter *waiter, size_t bytes, size_t held)
{
    waiter->claim = (struct budget_claim){
        .share = BUDGET_LARGE, .bytes = bytes, .held[BUDGET_LARGE] = held, .wake = wake};
    sem_init(&waiter->woken, 0, 0);
    budget_wait(&budget, &waiter->claim);
}

static int set_up(void **state)
{
    (void)state;
    budget_init(&budget, MB);
    limit = budget.shares[BUDGET_LARGE].limit;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    budget_destroy(&budget);
    return 0;
}

static void claims_are_granted_in_order_and_nobody_jumps_the_queue(void **state)
{
    (void)state;
    struct waiter first, second;
    assert_true(budget_try(&budget, BUDGET_LARGE, limit - MB));
    assert_false(budget_try(&budget, BUDGET_LARGE, MB + 1));
    assert_false(budget_awaited(&budget, BUDGET_LARGE));
    queue(&first, 2 * MB, 0);
    queue(&second, MB, 0);
    assert_true(budget_awaited(&budget, BUDGET_LARGE));
    assert_false(second.claim.granted || budget_try(&budget, BUDGET_LARGE, 1));

    budget_give(&budget, BUDGET_LARGE, MB);
    assert_true(first.claim.granted && !second.claim.granted);
    assert_int_equal(sem_trywait(&first.woken), 0);
    budget_cancel(&budget, &first.claim);
    assert_true(second.claim.granted);

    struct budget_metrics metrics;
    budget_metrics(&budget, &metrics);
    assert_int_equal(metrics.budget_used_bytes, limit - MB);
    assert_int_equal(metrics.budget_peak_bytes, limit);
    assert_int_equal(metrics.budget_waiters, 0);
    assert_int_equal(metrics.budget_waits, 2);
    budget_give(&budget, BUDGET_LARGE, limit - MB);
}

static void one_share_does_not_wait_for_another(void **state)
{
    (void)state;
    budget_force(&budget, BUDGET_LARGE, 10 * limit);
    assert_true(budget_overdrawn(&budget, BUDGET_LARGE));
    assert_true(budget_try(&budget, budget_share_of_value(20000), 20000));
    budget_give(&budget, BUDGET_MEDIUM, 20000);
    budget_give(&budget, BUDGET_LARGE, 10 * limit);
}

static void a_claim_larger_than_its_share_runs_alone(void **state)
{
    (void)state;
    struct waiter huge;
    assert_true(budget_try(&budget, BUDGET_LARGE, 1));
    queue(&huge, 2 * limit, 0);
    assert_false(huge.claim.granted);
    budget_give(&budget, BUDGET_LARGE, 1);
    assert_true(huge.claim.granted);
    assert_false(budget_try(&budget, BUDGET_LARGE, 1));
    budget_cancel(&budget, &huge.claim);
}

static void holders_that_all_wait_go_one_at_a_time(void **state)
{
    (void)state;
    struct waiter first, second;
    assert_true(budget_try(&budget, BUDGET_LARGE, limit));
    queue(&first, MB, limit / 2);
    assert_false(first.claim.granted);
    queue(&second, MB, limit / 2);
    assert_true(first.claim.granted && !second.claim.granted);
    budget_give(&budget, BUDGET_LARGE, MB + limit / 2);
    assert_true(second.claim.granted);
    budget_give(&budget, BUDGET_LARGE, MB + limit / 2);
}

static void a_claim_can_leave_the_queue_or_move_to_its_front(void **state)
{
    (void)state;
    struct waiter waiters[3];
    assert_true(budget_try(&budget, BUDGET_LARGE, limit - 2 * MB));
    queue(&waiters[0], 3 * MB, 0);
    queue(&waiters[1], MB, 0);
    queue(&waiters[2], MB, 0);
    budget_promote_latest(&budget, BUDGET_LARGE);
    assert_true(waiters[2].claim.granted && !waiters[1].claim.granted);
    budget_cancel(&budget, &waiters[0].claim);
    assert_true(waiters[1].claim.granted && !waiters[0].claim.granted);
    budget_give(&budget, BUDGET_LARGE, limit);
}

/* Takes a second piece while it holds the first, which is how a plain semaphore deadlocks. */
static void *hold_and_wait(void *context)
{
    for (int i = 0; i < 2000; i++) {
        size_t held = 0;
        for (int piece = 0; piece < 2; piece++) {
            struct waiter waiter;
            queue(&waiter, 1 + random_below(context, limit), held);
            sem_wait(&waiter.woken);
            held += waiter.claim.bytes;
        }
        budget_give(&budget, BUDGET_LARGE, held);
    }
    return NULL;
}

static void threads_that_hold_and_wait_all_finish(void **state)
{
    (void)state;
    pthread_t threads[4];
    uint64_t seeds[] = {1, 2, 3, 4};
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, hold_and_wait, &seeds[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(budget.used, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(claims_are_granted_in_order_and_nobody_jumps_the_queue),
        TEST(one_share_does_not_wait_for_another),
        TEST(a_claim_larger_than_its_share_runs_alone),
        TEST(holders_that_all_wait_go_one_at_a_time),
        TEST(a_claim_can_leave_the_queue_or_move_to_its_front),
        TEST(threads_that_hold_and_wait_all_finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

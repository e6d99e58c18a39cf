/* Flow control between whole nodes: who waits for whom, and how much is held meanwhile. */
#include <stdlib.h>

#include "core/shared/flow.h"
#include "node_rig.h"
#include "ring/ring.h"

#define LARGE_BYTES (1u << 20)
#define MEDIUM_BYTES 100000u
#define CALLS 200

static struct node_rig rig;
static struct rig_host *primary, *router;
static struct rig_call calls[CALLS];
static struct blob *values[CALLS];

static int set_up(void **state)
{
    (void)state;
    node_rig_open(&rig, 4);
    router = &rig.hosts[3];
    router->config.ring.router = true;
    router->config.ring.advertise = NULL;
    node_rig_start_all(&rig);
    primary = node_rig_primary(&rig);
    assert_int_equal(node_rig_call(router, VERB_SET, CALLS), STATUS_OK);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    node_rig_close(&rig);
    for (unsigned i = 0; i < CALLS; i++) {
        assert_true(!values[i] || values[i]->references == 1);
        blob_release(values[i]);
        values[i] = NULL;
    }
    return 0;
}

static void submit_sets(struct rig_host *host, unsigned count, uint32_t size)
{
    for (unsigned i = 0; i < count; i++) {
        struct command *command = node_rig_prepare(&calls[i], VERB_SET, i);
        command->blob = values[i] = blob_new(size);
        command->value = memset(values[i]->bytes, 'v', size);
        command->value_size = size;
    }
    node_rig_submit(host, calls, count);
}

static unsigned count_answered(unsigned count, enum status status)
{
    unsigned answered = 0;
    for (unsigned i = 0; i < count; i++)
        answered += calls[i].answered && calls[i].result.status == status;
    return answered;
}

static size_t used_bytes(const struct rig_host *host, enum budget_share share)
{
    return host->budget.shares[share].used;
}

static struct rig_host *host_of(uint64_t id)
{
    struct rig_host *host = rig.hosts;
    while (host->node->identity.self != id)
        host++;
    return host;
}

static void hang_disks(bool hung)
{
    for (struct rig_host *host = rig.hosts; host < router; host++)
        sim_disk_set_hung(host->disk, hung);
}

static void large_values_wait_at_their_coordinator_and_hold_no_small_one_up(void **state)
{
    (void)state;
    uint64_t elections = node_rig_metrics(primary).elections_won;
    submit_sets(router, 40, LARGE_BYTES);
    assert_int_equal(node_rig_call(router, VERB_SET, CALLS), STATUS_OK);
    assert_in_range(count_answered(40, STATUS_OK), 0, 4);
    NODE_RIG_AWAIT(&rig, count_answered(40, STATUS_OK) == 40)
    for (const struct rig_host *host = rig.hosts; host < router; host++)
        assert_in_range(host->budget.peak, LARGE_BYTES, 6 * LARGE_BYTES);
    assert_int_equal(node_rig_metrics(primary).elections_won, elections);
}

static void a_follower_that_coordinates_is_not_sent_its_own_value(void **state)
{
    (void)state;
    submit_sets(node_rig_other(primary), 1, LARGE_BYTES);
    NODE_RIG_AWAIT(&rig, calls[0].answered)
    node_rig_run(&rig, 50 * MILLISECOND_US);
    const struct node *node = node_rig_other(primary)->node;
    struct store_key key = context_hash_key(node, calls[0].request.command.key, 4);
    struct row row;
    assert_int_equal(store_get(node->store, &key, &row, NULL), STORE_FOUND);
    assert_ptr_equal(row.blob, values[0]);
}

static void a_primary_that_does_not_answer_is_sent_only_its_credit(void **state)
{
    (void)state;
    primary->deaf = true;
    submit_sets(router, CALLS, MEDIUM_BYTES);
    node_rig_run(&rig, 100 * MILLISECOND_US);
    const struct contact *contact = router->node->partitions[0].route.primary;
    assert_in_range(contact->flow.credit_bytes, 1, 2 * contact->flow.window_bytes + MEDIUM_BYTES);
    assert_in_range(contact->flow.awaiting_credit.count, CALLS / 2, CALLS - 1);
    primary->deaf = false;
    NODE_RIG_AWAIT(&rig, count_answered(CALLS, STATUS_OK) == CALLS)
    assert_int_equal(contact->flow.credit_bytes, 0);
}

static void a_follower_that_is_down_is_spared_and_healed(void **state)
{
    (void)state;
    struct rig_host *follower = node_rig_other(primary);
    follower->deaf = true;
    submit_sets(router, 10, LARGE_BYTES);
    node_rig_run(&rig, 1500 * MILLISECOND_US);
    assert_int_equal(count_answered(10, STATUS_OK), 10);
    assert_in_range(used_bytes(primary, BUDGET_LINKS), 0, LARGE_BYTES);
    follower->deaf = false;
    NODE_RIG_AWAIT(&rig, store_summary(follower->store, 0)->items == 11)
}

static void a_coordinator_that_is_down_does_not_keep_the_key(void **state)
{
    (void)state;
    submit_sets(router, 1, LARGE_BYTES);
    router->deaf = true;
    node_rig_run(&rig, 10 * MILLISECOND_US);
    uint64_t asked_us = rig.now_us;
    assert_int_equal(node_rig_call(primary, VERB_SET, 0), STATUS_OK);
    assert_in_range(rig.now_us - asked_us, 250 * MILLISECOND_US, SECOND_US);
}

static void a_new_primary_fetches_few_large_rows_at_a_time(void **state)
{
    (void)state;
    uint64_t ids[3];
    assert_int_equal(ring_preference(primary->node->ring, 0, ids, 3), 3);
    struct rig_host *lagging = host_of(ids[1]), *third = host_of(ids[2]);
    node_rig_kill(lagging);
    submit_sets(primary, 60, LARGE_BYTES / 4);
    NODE_RIG_AWAIT(&rig, count_answered(60, STATUS_OK) == 60)
    node_rig_kill(primary);
    node_rig_start(lagging);
    third->budget.peak = 0;
    NODE_RIG_AWAIT(&rig, lagging->store && store_summary(lagging->store, 0)->items == 61)
    assert_ptr_equal(node_rig_primary(&rig), lagging);
    assert_in_range(third->budget.peak, 1, LARGE_BYTES);
}

static void disks_that_all_stall_cause_no_handover_and_only_timeouts(void **state)
{
    (void)state;
    hang_disks(true);
    submit_sets(router, 40, LARGE_BYTES);
    node_rig_run(&rig, 7 * SECOND_US);
    assert_true(primary->node->self.stalled);
    assert_int_equal(node_rig_metrics(router).requests_in_flight, 40);
    node_rig_run(&rig, 2 * SECOND_US);
    unsigned refused = count_answered(40, STATUS_OVERLOADED);
    assert_in_range(refused, 30, 39);
    hang_disks(false);
    NODE_RIG_AWAIT(&rig, count_answered(40, STATUS_OK) == 40 - refused)
    assert_ptr_equal(node_rig_primary(&rig), primary);
    assert_int_equal(node_rig_metrics(primary).handovers, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(large_values_wait_at_their_coordinator_and_hold_no_small_one_up),
        TEST(a_follower_that_coordinates_is_not_sent_its_own_value),
        TEST(a_primary_that_does_not_answer_is_sent_only_its_credit),
        TEST(a_follower_that_is_down_is_spared_and_healed),
        TEST(a_coordinator_that_is_down_does_not_keep_the_key),
        TEST(a_new_primary_fetches_few_large_rows_at_a_time),
        TEST(disks_that_all_stall_cause_no_handover_and_only_timeouts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Flow control between whole nodes: who waits for whom, and how much is held meanwhile. */
#include <stdlib.h>
#include <sys/param.h>

#include "core/shared/flow.h"
#include "core/shared/reservation.h"
#include "node_rig.h"
#include "ring/ring.h"

#define LARGE_BYTES (1u << 20)
#define MEDIUM_BYTES 100000u
#define HUGE_BYTES (3u << 20)
#define HUGE_CALLS 12
#define CALLS 200

static struct node_rig rig;
static struct rig_host *primary, *router;
static struct rig_call calls[CALLS];
static struct blob *values[CALLS];

static int start(void)
{
    router = &rig.hosts[3];
    router->config.ring.router = true;
    router->config.ring.advertise = NULL;
    node_rig_start_all(&rig);
    primary = node_rig_primary(&rig);
    assert_int_equal(node_rig_call(router, VERB_SET, CALLS), STATUS_OK);
    return 0;
}

static int set_up(void **state)
{
    (void)state;
    node_rig_open(&rig, 4);
    return start();
}

/* Every member is a primary, and a value of HUGE_BYTES exceeds both a share and its RAM. */
static int set_up_for_huge_values(void **state)
{
    (void)state;
    node_rig_open(&rig, 4);
    for (struct rig_host *host = rig.hosts; host < rig.hosts + rig.count; host++) {
        host->config.ring.partitions = 6;
        host->config.value_max_bytes = 2 * HUGE_BYTES;
        host->store_config.memory_bytes = host->budget.shares[BUDGET_REPLICATED].limit = 1 << 20;
    }
    return start();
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

static void prepare_set(unsigned i, uint32_t size)
{
    struct command *command = node_rig_prepare(&calls[i], VERB_SET, i);
    command->blob = values[i] = blob_new(size);
    command->value = memset(values[i]->bytes, 'v', size);
    command->value_size = size;
}

static void submit_sets(struct rig_host *host, unsigned count, uint32_t size)
{
    for (unsigned i = 0; i < count; i++)
        prepare_set(i, size);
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
    node_rig_kill(third); /* so that the other has its whole head start in the election */
    node_rig_start(lagging);
    node_rig_start(third);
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

static void a_disk_no_worse_than_the_others_hands_over_only_when_it_hangs(void **state)
{
    (void)state;
    hang_disks(true);
    submit_sets(router, 1, MEDIUM_BYTES);
    node_rig_run(&rig, 500 * MILLISECOND_US);
    hang_disks(false);
    sim_disk_set_hung(primary->disk, true);
    node_rig_run(&rig, SECOND_US);
    assert_true(primary->node->self.stalled);
    assert_int_equal(node_rig_metrics(primary).handovers, 0);
    node_rig_run(&rig, SECOND_US);
    assert_int_equal(node_rig_metrics(primary).handovers, 1);
    sim_disk_set_hung(primary->disk, false);
    NODE_RIG_AWAIT(&rig, count_answered(1, STATUS_OK) == 1)
}

/* Those that its own clients have reserved room for do not count. */
static size_t huge_values_at(const struct rig_host *host)
{
    size_t coming_bytes = 0, served_bytes = 0;
    bool has_clients = node_rig_metrics(host).requests_in_flight;
    const struct contact *contact;
    LIST_FOREACH (contact, &host->node->contacts, link) {
        const size_t *charged_bytes = contact->peer->transfers->charged_bytes;
        served_bytes += charged_bytes[BUDGET_SERVED] + charged_bytes[BUDGET_COPIED];
        const struct transfer *transfer;
        TAILQ_FOREACH (transfer, &contact->peer->transfers->inbound, in_link)
            if (transfer->accepted && (transfer->share != TRANSFER_UNCHARGED || !has_clients))
                coming_bytes += transfer->size;
    }
    struct store_metrics stored;
    store_metrics(host->store, &stored);
    return (coming_bytes + MAX(served_bytes, stored.ram_bytes)) / HUGE_BYTES;
}

static bool all_answered_one_at_a_time(unsigned count)
{
    for (const struct rig_host *host = rig.hosts; host < router; host++)
        assert_in_range(host->node && host->store ? huge_values_at(host) : 0, 0, 1);
    return count_answered(count, STATUS_OK) == count;
}

static void a_node_takes_one_huge_value_at_a_time_in_whatever_role(void **state)
{
    (void)state;
    submit_sets(router, HUGE_CALLS / 2, HUGE_BYTES);
    NODE_RIG_AWAIT(&rig, all_answered_one_at_a_time(HUGE_CALLS / 2))
    node_rig_run(&rig, SECOND_US);
    for (unsigned i = 0; i < HUGE_CALLS; i++) {
        if (i < HUGE_CALLS / 2)
            node_rig_prepare(&calls[i], VERB_GET, i);
        else
            prepare_set(i, HUGE_BYTES);
        node_rig_submit(&rig.hosts[i % rig.count], &calls[i], 1);
    }
    NODE_RIG_AWAIT(&rig, all_answered_one_at_a_time(HUGE_CALLS))
    for (unsigned i = 0; i < HUGE_CALLS / 2; i++)
        assert_int_equal(calls[i].result.value_size, HUGE_BYTES);
}

static void appends_to_huge_values_take_turns_too(void **state)
{
    (void)state;
    submit_sets(router, HUGE_CALLS / 2, HUGE_BYTES);
    NODE_RIG_AWAIT(&rig, count_answered(HUGE_CALLS / 2, STATUS_OK) == HUGE_CALLS / 2)
    node_rig_run(&rig, SECOND_US);
    for (unsigned i = 0; i < HUGE_CALLS / 2; i++)
        node_rig_prepare(&calls[i], VERB_APPEND, i);
    node_rig_submit(router, calls, HUGE_CALLS / 2);
    NODE_RIG_AWAIT(&rig, all_answered_one_at_a_time(HUGE_CALLS / 2))
}

static void an_append_to_a_huge_value_copies_into_memory_that_was_cleared_before(void **state)
{
    (void)state;
    submit_sets(router, 1, HUGE_BYTES);
    NODE_RIG_AWAIT(&rig, calls[0].answered)
    node_rig_run(&rig, SECOND_US);
    const struct command *append = node_rig_prepare(&calls[0], VERB_APPEND, 0);
    node_rig_submit(router, calls, 1);
    const struct node *node = rig.hosts[0].node;
    const struct blob *spare;
    NODE_RIG_AWAIT(&rig, (spare = reservation_spare(node)))
    struct store_key key = context_hash_key(node, append->key, append->key_size);
    struct row row;
    NODE_RIG_AWAIT(&rig, store_get(node->store, &key, &row, NULL) == STORE_FOUND &&
                             row.value_size > HUGE_BYTES)
    assert_ptr_equal(row.blob, spare);
    assert_memory_equal(row.value, values[0]->bytes, HUGE_BYTES);
    NODE_RIG_AWAIT(&rig, calls[0].answered && !reservation_spare(node))
}

static uint64_t items_at(const struct rig_host *host)
{
    struct store_metrics stored = {0};
    if (host->store)
        store_metrics(host->store, &stored);
    return stored.curr_items;
}

static struct rig_host *member_that_missed_huge_values(void)
{
    node_rig_kill(&rig.hosts[2]);
    submit_sets(router, HUGE_CALLS / 2, HUGE_BYTES);
    NODE_RIG_AWAIT(&rig, count_answered(HUGE_CALLS / 2, STATUS_OK) == HUGE_CALLS / 2)
    node_rig_run(&rig, SECOND_US);
    return &rig.hosts[2];
}

static void a_repair_takes_turns_with_writes_of_huge_values(void **state)
{
    (void)state;
    struct rig_host *lagging = member_that_missed_huge_values();
    node_rig_start(lagging);
    NODE_RIG_AWAIT(&rig, all_answered_one_at_a_time(HUGE_CALLS / 2) && items_at(lagging) > 1)
    for (unsigned i = HUGE_CALLS / 2; i < HUGE_CALLS; i++)
        prepare_set(i, HUGE_BYTES);
    node_rig_submit(router, &calls[HUGE_CALLS / 2], HUGE_CALLS / 2);
    NODE_RIG_AWAIT(&rig,
                   all_answered_one_at_a_time(HUGE_CALLS) && items_at(lagging) == HUGE_CALLS + 1)
}

static void new_primaries_reconcile_one_huge_value_at_a_time(void **state)
{
    (void)state;
    struct rig_host *lagging = member_that_missed_huge_values();
    node_rig_kill(&rig.hosts[0]);
    node_rig_start(lagging);
    for (unsigned i = 0; i < HUGE_CALLS / 4; i++)
        node_rig_prepare(&calls[i], VERB_GET, i);
    node_rig_submit(router, calls, HUGE_CALLS / 4);
    NODE_RIG_AWAIT(&rig, all_answered_one_at_a_time(HUGE_CALLS / 2) &&
                             items_at(lagging) == HUGE_CALLS / 2 + 1)
    for (unsigned i = 0; i < HUGE_CALLS / 4; i++)
        assert_int_equal(calls[i].result.value_size, HUGE_BYTES);
}

static void a_reservation_does_not_outlast_its_coordinator_or_its_primary(void **state)
{
    (void)state;
    struct rig_host *silent[] = {router, &rig.hosts[2]};
    for (unsigned i = 0; i < COUNT_OF(silent); i++) {
        unsigned first = i * HUGE_CALLS, last = first + HUGE_CALLS - 1;
        for (unsigned call = first; call <= last; call++)
            prepare_set(call, HUGE_BYTES);
        node_rig_submit(silent[i], &calls[first], HUGE_CALLS - 1);
        node_rig_run(&rig, 10 * MILLISECOND_US);
        silent[i]->deaf = true;
        uint64_t asked_us = rig.now_us;
        node_rig_submit(&rig.hosts[0], &calls[last], 1);
        NODE_RIG_AWAIT(&rig, calls[last].answered)
        assert_int_equal(calls[last].result.status, STATUS_OK);
        assert_in_range(rig.now_us - asked_us, 0, 2 * SECOND_US);
        silent[i]->deaf = false;
        NODE_RIG_AWAIT(&rig, !node_rig_metrics(silent[i]).requests_in_flight)
    }
}

#define HUGE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_for_huge_values, tear_down)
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
        TEST(a_disk_no_worse_than_the_others_hands_over_only_when_it_hangs),
        HUGE_TEST(a_node_takes_one_huge_value_at_a_time_in_whatever_role),
        HUGE_TEST(appends_to_huge_values_take_turns_too),
        HUGE_TEST(an_append_to_a_huge_value_copies_into_memory_that_was_cleared_before),
        HUGE_TEST(a_repair_takes_turns_with_writes_of_huge_values),
        HUGE_TEST(new_primaries_reconcile_one_huge_value_at_a_time),
        HUGE_TEST(a_reservation_does_not_outlast_its_coordinator_or_its_primary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

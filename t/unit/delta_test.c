/* Deltas at followers whose base is on disk, on a disk that hangs, or not there. */
#include "core/shared/context.h"
#include "node_rig.h"

#define KEYS 40
#define VALUE_BYTES 12000
#define ADDED_BYTES 4 /* the rig's value is its key, such as "key0" */

static struct store_key key_on(const struct rig_host *host, const char *name)
{
    return context_hash_key(host->node, (const uint8_t *)name, (uint8_t)strlen(name));
}

static enum store_answer look_up(const struct rig_host *host, struct row *row)
{
    struct store_key key = key_on(host, "key0");
    return store_get(host->store, &key, row, NULL);
}

/* Leaves key0 only on the disk of the follower that it returns. */
static struct rig_host *start_with_a_cold_base(struct node_rig *rig)
{
    static const uint8_t value[VALUE_BYTES];
    node_rig_open(rig, 3);
    node_rig_start_all(rig);
    struct rig_host *primary = node_rig_primary(rig), *follower = node_rig_other(primary);
    store_set_memory(follower->store, 256 << 10);
    struct row row;
    for (unsigned number = 0; look_up(follower, &row) != STORE_ON_DISK || number < KEYS; number++) {
        assert_true(number < 100 * KEYS);
        struct rig_call call;
        struct command *set = node_rig_prepare(&call, VERB_SET, number);
        set->value = value;
        set->value_size = sizeof value;
        node_rig_submit(primary, &call, 1);
        NODE_RIG_AWAIT(rig, call.answered)
    }
    return follower;
}

static struct rig_host *third_of(struct rig_host *primary, const struct rig_host *follower)
{
    struct rig_host *host = primary->rig->hosts;
    while (host == primary || host == follower)
        host++;
    return host;
}

static void await_size(struct rig_host *host, uint32_t size)
{
    struct row row;
    NODE_RIG_AWAIT(host->rig, look_up(host, &row) == STORE_FOUND && row.value_size == size)
}

static void a_needed_follower_acknowledges_only_once_it_has_read_the_base(void **unused)
{
    (void)unused;
    struct node_rig rig;
    struct rig_host *follower = start_with_a_cold_base(&rig), *primary = node_rig_primary(&rig);
    node_rig_kill(third_of(primary, follower));
    node_rig_run(&rig, SECOND_US);
    sim_disk_set_delays(follower->disk, (struct sim_disk_delays){.read_us = 200 * MILLISECOND_US});

    struct rig_call calls[3];
    node_rig_prepare(&calls[0], VERB_APPEND, 0);
    node_rig_prepare(&calls[1], VERB_PREPEND, 0);
    node_rig_prepare(&calls[2], VERB_APPEND, 1);
    node_rig_submit(primary, calls, COUNT_OF(calls));
    NODE_RIG_AWAIT(&rig, calls[0].answered)
    assert_true(node_rig_metrics(follower).deltas_taken >= 1);
    NODE_RIG_AWAIT(&rig, calls[1].answered && calls[2].answered)
    assert_int_equal(node_rig_metrics(follower).deltas_taken, COUNT_OF(calls));
    assert_int_equal(node_rig_metrics(follower).missing_bases, 0);
    assert_int_equal(node_rig_metrics(primary).step_downs, 0);
    node_rig_close(&rig);
}

static void a_follower_whose_disk_hangs_stops_waiting_and_catches_up(void **unused)
{
    (void)unused;
    struct node_rig rig;
    struct rig_host *follower = start_with_a_cold_base(&rig), *primary = node_rig_primary(&rig);
    sim_disk_set_hung(follower->disk, true);
    assert_int_equal(node_rig_call(primary, VERB_APPEND, 0), STATUS_OK);
    NODE_RIG_AWAIT(&rig, node_rig_metrics(follower).missing_bases)
    assert_int_equal(node_rig_call(follower, VERB_ADD, 100000), STATUS_OK);
    sim_disk_set_hung(follower->disk, false);
    await_size(follower, VALUE_BYTES + ADDED_BYTES);
    node_rig_await_settled(&rig);
    node_rig_close(&rig);
}

static void a_disk_that_answers_again_is_read_although_it_counts_as_stalled(void **unused)
{
    (void)unused;
    struct node_rig rig;
    struct rig_host *follower = start_with_a_cold_base(&rig), *primary = node_rig_primary(&rig);
    sim_disk_set_delays(follower->disk, (struct sim_disk_delays){.read_us = 50 * MILLISECOND_US});
    sim_disk_set_hung(follower->disk, true);
    assert_int_equal(node_rig_call(primary, VERB_SET, 100000), STATUS_OK);
    NODE_RIG_AWAIT(&rig, node_rig_metrics(follower).disk_stalled)
    sim_disk_set_hung(follower->disk, false);
    node_rig_run(&rig, 200 * MILLISECOND_US);
    assert_int_equal(node_rig_call(primary, VERB_APPEND, 0), STATUS_OK);
    await_size(follower, VALUE_BYTES + ADDED_BYTES);
    assert_true(node_rig_metrics(follower).disk_stalled);
    assert_int_equal(node_rig_metrics(follower).deltas_taken, 1);
    node_rig_close(&rig);
}

static void a_follower_that_falls_far_behind_in_waiting_catches_up(void **unused)
{
    (void)unused;
    static const uint8_t value[VALUE_BYTES];
    struct node_rig rig;
    struct rig_host *follower = start_with_a_cold_base(&rig), *primary = node_rig_primary(&rig);
    store_set_memory(follower->store, 64 << 20);
    sim_disk_set_hung(follower->disk, true);
    assert_int_equal(node_rig_call(primary, VERB_APPEND, 0), STATUS_OK);
    static struct rig_call calls[1000];
    for (unsigned i = 0; i < COUNT_OF(calls); i++) {
        struct command *set = node_rig_prepare(&calls[i], VERB_SET, i + 1);
        set->value = value;
        set->value_size = sizeof value;
    }
    node_rig_submit(primary, calls, COUNT_OF(calls));
    NODE_RIG_AWAIT(&rig, node_rig_metrics(follower).missing_bases)
    assert_false(node_rig_metrics(follower).disk_stalled);
    sim_disk_set_hung(follower->disk, false);
    await_size(follower, VALUE_BYTES + ADDED_BYTES);
    NODE_RIG_AWAIT(&rig, !node_rig_metrics(primary).requests_in_flight)
    node_rig_close(&rig);
}

static void a_follower_with_another_base_takes_the_whole_row_instead(void **unused)
{
    (void)unused;
    struct node_rig rig;
    struct rig_host *cold = start_with_a_cold_base(&rig), *primary = node_rig_primary(&rig);
    struct rig_host *follower = third_of(primary, cold);
    struct store_key key = key_on(follower, "key0");
    struct row row;
    assert_int_equal(look_up(follower, &row), STORE_FOUND);
    row.stamp--;
    store_put(follower->store, &key, &row);

    assert_int_equal(node_rig_call(primary, VERB_APPEND, 0), STATUS_OK);
    await_size(follower, VALUE_BYTES + ADDED_BYTES);
    assert_int_equal(node_rig_metrics(follower).missing_bases, 1);
    assert_int_equal(node_rig_metrics(follower).deltas_taken, 0);
    node_rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_needed_follower_acknowledges_only_once_it_has_read_the_base),
        cmocka_unit_test(a_follower_whose_disk_hangs_stops_waiting_and_catches_up),
        cmocka_unit_test(a_disk_that_answers_again_is_read_although_it_counts_as_stalled),
        cmocka_unit_test(a_follower_that_falls_far_behind_in_waiting_catches_up),
        cmocka_unit_test(a_follower_with_another_base_takes_the_whole_row_instead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Leases, while the policies of running nodes change. */
#include "node_rig.h"

#define WITHIN_A_LEASE_US (100 * MILLISECOND_US)

static const struct policy leased = {.read_quorum = 1, .write_quorum = QUORUM_ALL};
/* For every key of the rig, while the default policy has the nodes hold leases. */
static const struct policy_rule by_majority = {.prefix = "k", .prefix_size = 1};
static const struct policy_rule by_lease = {
    .prefix = "k", .prefix_size = 1, .policy = {.read_quorum = 1, .write_quorum = QUORUM_ALL}};

static void start_ring(struct node_rig *rig)
{
    node_rig_open(rig, 3);
    for (unsigned i = 0; i < rig->count; i++) {
        rig->hosts[i].config.policy = leased;
        rig->hosts[i].config.rules = &by_majority;
        rig->hosts[i].config.rule_count = 1;
    }
    node_rig_start_all(rig);
    for (unsigned i = 0; i < rig->count; i++)
        NODE_RIG_AWAIT(rig, node_rig_metrics(&rig->hosts[i]).partitions_leased)
}

static void lease_the_keys(struct rig_host *host)
{
    struct node *node = node_rig_begin(host);
    host->config.rules = &by_lease;
    node_reconfigure(node);
    node_end(node);
}

static bool reads_from_ram(const struct rig_host *host, enum status expected)
{
    struct rig_call call;
    const struct command *get = node_rig_prepare(&call, VERB_GET, 1);
    struct result result;
    return node_read_now(host->node, get, node_hash(host->node, get->key, get->key_size),
                         host->node->now, &result) &&
           result.status == expected;
}

static void an_old_lease_covers_no_key_that_writes_did_not_wait_for(void **unused)
{
    (void)unused;
    struct node_rig rig;
    start_ring(&rig);
    struct rig_host *primary = node_rig_primary(&rig), *holder = node_rig_other(primary);
    holder->deaf = true;
    assert_int_equal(node_rig_call(primary, VERB_SET, 1), STATUS_OK);
    assert_true(node_rig_metrics(holder).partitions_leased);

    lease_the_keys(holder);
    assert_false(reads_from_ram(holder, STATUS_NOT_FOUND));
    holder->deaf = false;
    NODE_RIG_AWAIT(&rig, reads_from_ram(holder, STATUS_OK))
    node_rig_close(&rig);
}

static void a_write_in_flight_goes_on_waiting_for_a_holder_that_it_waited_for(void **unused)
{
    (void)unused;
    struct node_rig rig;
    start_ring(&rig);
    struct rig_host *primary = node_rig_primary(&rig), *holder = node_rig_other(primary);
    lease_the_keys(holder);
    NODE_RIG_AWAIT(&rig, reads_from_ram(holder, STATUS_NOT_FOUND))

    struct rig_call set;
    node_rig_prepare(&set, VERB_SET, 1);
    holder->deaf = true;
    node_rig_submit(primary, &set, 1);
    node_rig_step(&rig);
    lease_the_keys(primary);
    node_rig_run(&rig, WITHIN_A_LEASE_US);
    assert_true(reads_from_ram(holder, STATUS_NOT_FOUND));
    assert_false(set.answered);

    holder->deaf = false;
    NODE_RIG_AWAIT(&rig, set.answered)
    node_rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_old_lease_covers_no_key_that_writes_did_not_wait_for),
        cmocka_unit_test(a_write_in_flight_goes_on_waiting_for_a_holder_that_it_waited_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

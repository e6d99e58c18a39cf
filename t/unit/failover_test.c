/* Changes of primary at moments that the simulator meets only once in many thousand seeds. */
#include "node_rig.h"
#include "ring/members.h"

#define DEAF_AFTER_MAX_MS 8

static void a_pipelined_delete_of_an_absent_key_outlives_its_primary(void **unused)
{
    (void)unused;
    for (unsigned deaf_ms = 0; deaf_ms < DEAF_AFTER_MAX_MS; deaf_ms++) {
        struct node_rig rig;
        node_rig_open(&rig, 3);
        node_rig_start_all(&rig);
        node_rig_run(&rig, 2 * SECOND_US); /* until such a delete needs no tombstone */
        struct rig_host *primary = node_rig_primary(&rig), *host = node_rig_other(primary);
        struct rig_call calls[3];
        node_rig_prepare(&calls[0], VERB_DELETE, 1);
        node_rig_prepare(&calls[1], VERB_SET, 2);
        node_rig_prepare(&calls[2], VERB_DELETE, 3);
        calls[1].request.client = calls[2].request.client = calls[0].request.client;
        node_rig_submit(host, calls, COUNT_OF(calls));
        node_rig_run(&rig, deaf_ms * MILLISECOND_US);
        host->deaf = true;
        node_rig_run(&rig, 10 * MILLISECOND_US);
        node_rig_kill(primary);
        host->deaf = false;

        NODE_RIG_AWAIT(&rig, !node_rig_metrics(host).requests_in_flight)
        assert_int_equal(calls[0].result.status, STATUS_NOT_FOUND);
        assert_int_equal(calls[1].result.status, STATUS_OK);
        assert_int_equal(calls[2].result.status, STATUS_NOT_FOUND);
        assert_int_equal(node_rig_call(host, VERB_ADD, 1), STATUS_OK);
        node_rig_close(&rig);
    }
}

static void a_disk_that_keeps_filling_up_is_not_handed_the_partition_each_time(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    node_rig_start_all(&rig);
    struct rig_host *host = node_rig_primary(&rig);
    uint64_t elections = node_rig_metrics(host).elections_won;
    for (unsigned i = 0; i < 5; i++) {
        sim_disk_set_full(host->disk, true);
        NODE_RIG_AWAIT(&rig, host->node->self.room == ROOM_FULL)
        node_rig_run(&rig, 100 * MILLISECOND_US);
        sim_disk_set_full(host->disk, false);
        node_rig_run(&rig, SECOND_US);
    }
    assert_int_equal(node_rig_metrics(host).elections_won, elections);
    node_rig_await_settled(&rig);
    assert_ptr_equal(node_rig_primary(&rig), host);
    node_rig_close(&rig);
}

/* Its effect may have been seen before the owners were lost. */
static void a_command_in_flight_does_not_run_again_after_its_owners_are_written_off(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 4);
    node_rig_start_all(&rig);
    struct rig_host *survivor = rig.hosts;
    while (survivor->node->partitions[0].replica.voter)
        survivor++;
    struct rig_call call;
    node_rig_prepare(&call, VERB_SET, 1);
    survivor->deaf = true;
    node_rig_submit(survivor, &call, 1);
    node_rig_run(&rig, 50 * MILLISECOND_US);
    assert_int_equal(node_rig_call(node_rig_primary(&rig), VERB_GET, 1), STATUS_OK);

    uint64_t lost[RIG_HOSTS_MAX];
    size_t count = 0;
    for (struct rig_host *host = rig.hosts; host < rig.hosts + rig.count; host++) {
        if (host != survivor) {
            lost[count++] = host->node->identity.self;
            node_rig_kill(host);
        }
    }
    survivor->deaf = false;
    node_rig_step(&rig);
    while (count--) {
        assert_int_equal(ring_write_off(node_ring(node_rig_begin(survivor)), lost[count]),
                         RING_ACCEPTED);
        node_end(survivor->node);
    }
    NODE_RIG_AWAIT(&rig, call.answered)
    assert_int_equal(call.result.status, STATUS_IN_DOUBT);
    node_rig_await_settled(&rig);
    assert_int_equal(node_rig_call(survivor, VERB_GET, 1), STATUS_NOT_FOUND);
    /* Nor do the lost owners' tokens return, whatever epochs they had reached. */
    assert_true(survivor->node->partitions[0].route.epoch > 1000);
    node_rig_close(&rig);
}

static void set_disks_hung(struct node_rig *rig, bool hung)
{
    for (struct rig_host *host = rig->hosts; host < rig->hosts + rig->count; host++)
        sim_disk_set_hung(host->disk, hung);
}

static void a_stopping_node_gives_a_request_no_more_time_for_those_before_it(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    rig.hosts[2].config.ring.router = true;
    rig.hosts[2].config.ring.advertise = NULL;
    node_rig_start_all(&rig);
    struct rig_host *router = &rig.hosts[2];
    assert_int_equal(node_rig_call(router, VERB_SET, 1), STATUS_OK);
    set_disks_hung(&rig, true);
    struct rig_call calls[2];
    node_rig_prepare(&calls[0], VERB_DELETE, 1);
    node_rig_prepare(&calls[1], VERB_SET, 1);
    node_rig_submit(router, calls, COUNT_OF(calls));
    node_stop(node_rig_begin(router));
    node_end(router->node);
    uint64_t stopped_us = rig.now_us;

    node_rig_run(&rig, 5 * SECOND_US);
    set_disks_hung(&rig, false);
    NODE_RIG_AWAIT(&rig, calls[0].answered)
    assert_int_equal(calls[0].result.status, STATUS_OK);
    set_disks_hung(&rig, true);
    NODE_RIG_AWAIT(&rig, node_stopped(router->node))
    assert_int_equal(calls[1].result.status, STATUS_IN_DOUBT);
    assert_in_range(rig.now_us - stopped_us, 0, 11 * SECOND_US);
    set_disks_hung(&rig, false);
    node_rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pipelined_delete_of_an_absent_key_outlives_its_primary),
        cmocka_unit_test(a_disk_that_keeps_filling_up_is_not_handed_the_partition_each_time),
        cmocka_unit_test(a_command_in_flight_does_not_run_again_after_its_owners_are_written_off),
        cmocka_unit_test(a_stopping_node_gives_a_request_no_more_time_for_those_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

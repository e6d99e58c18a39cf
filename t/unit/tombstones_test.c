/* When a delete leaves a tombstone, and whose word it takes before that goes. */
#include "node_rig.h"

#define LONG_US (4 * RIG_HINT_AGE_US + 3 * SECOND_US) /* time for several collections */

static uint64_t tombstones_on(const struct rig_host *host)
{
    return store_summary(host->store, 0)->tombstones;
}

static void set_and_delete(struct rig_host *host, unsigned number)
{
    assert_int_equal(node_rig_call(host, VERB_SET, number), STATUS_OK);
    assert_int_equal(node_rig_call(host, VERB_DELETE, number), STATUS_OK);
}

/* Starts four, and kills the one that owns nothing. Returns the primary's host. */
static struct rig_host *lose_the_stand_in(struct node_rig *rig)
{
    node_rig_start_all(rig);
    node_rig_run(rig, LONG_US);
    for (unsigned i = 0; i < rig->count; i++)
        if (!node_rig_metrics(&rig->hosts[i]).partitions_owned)
            node_rig_kill(&rig->hosts[i]);
    return node_rig_primary(rig);
}

static void a_delete_of_an_absent_key_leaves_a_tombstone_only_for_a_hold(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 4);
    struct rig_host *primary = lose_the_stand_in(&rig), *importer = node_rig_other(primary);
    node_rig_run(&rig, SECOND_US);
    assert_int_equal(node_rig_call(primary, VERB_DELETE, 1), STATUS_NOT_FOUND);
    assert_int_equal(tombstones_on(primary), 0);

    node_hold_tombstones(node_rig_begin(importer));
    node_end(importer->node);
    node_rig_run(&rig, node_hold_wait_us(importer->node));
    assert_int_equal(node_rig_call(primary, VERB_DELETE, 1), STATUS_NOT_FOUND);
    node_rig_run(&rig, LONG_US);
    assert_int_equal(tombstones_on(primary), 1);

    node_release_tombstones(node_rig_begin(importer));
    node_end(importer->node);
    NODE_RIG_AWAIT(&rig, !tombstones_on(primary))
    node_rig_close(&rig);
}

static enum status offer(struct rig_host *host, unsigned number, uint64_t born)
{
    struct rig_call call;
    struct command *command = node_rig_prepare(&call, VERB_OFFER, number);
    struct buffer encoded = {0};
    row_encode(&encoded, &(struct row){.key = command->key,
                                       .key_size = command->key_size,
                                       .value = command->key,
                                       .born = born});
    command->value = encoded.bytes;
    command->value_size = (uint32_t)encoded.size;
    node_rig_submit(host, &call, 1);
    NODE_RIG_AWAIT(host->rig, call.answered)
    buffer_free(&encoded);
    return call.result.status;
}

static void an_import_whose_hold_went_unheard_is_told_so(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 4);
    node_rig_start_all(&rig);
    node_rig_run(&rig, LONG_US);
    struct rig_host *primary = node_rig_primary(&rig), *importer = rig.hosts;
    while (node_rig_metrics(importer).partitions_owned)
        importer++;
    importer->deaf = true;
    node_rig_run(&rig, LONG_US);
    uint64_t born = node_hold_tombstones(node_rig_begin(importer));
    node_end(importer->node);
    node_rig_run(&rig, SECOND_US);
    set_and_delete(primary, 1);
    NODE_RIG_AWAIT(&rig, !tombstones_on(primary))
    assert_int_equal(node_rig_call(primary, VERB_SET, 2), STATUS_OK);

    importer->deaf = false;
    NODE_RIG_AWAIT(&rig, node_rig_metrics(importer).ready)
    assert_int_equal(offer(importer, 2, born), STATUS_NOT_STORED);
    assert_int_equal(offer(importer, 3, born), STATUS_NOT_FOUND);
    assert_int_equal(offer(importer, 3, importer->node->now_born), STATUS_OK);
    node_rig_close(&rig);
}

static void a_stand_in_is_not_waited_for_until_another_may_have_lost_hints(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 4);
    struct rig_host *primary = lose_the_stand_in(&rig), *other = node_rig_other(primary);
    set_and_delete(primary, 1);
    NODE_RIG_AWAIT(&rig, !tombstones_on(primary))

    node_rig_kill(other);
    node_rig_start(other);
    NODE_RIG_AWAIT(&rig, node_rig_metrics(other).ready)
    set_and_delete(primary, 2);
    assert_int_equal(node_rig_call(primary, VERB_DELETE, 3), STATUS_NOT_FOUND);
    node_rig_run(&rig, LONG_US);
    assert_int_equal(tombstones_on(primary), 2);
    assert_int_equal(node_rig_metrics(primary).forced_collections, 0);
    node_rig_close(&rig);
}

static void a_stand_in_that_may_hold_the_only_copy_is_waited_for_up_to_the_limit(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 4);
    rig.hosts[3].config.policy.write_quorum = 1;
    for (unsigned i = 0; i < rig.count; i++)
        rig.hosts[i].config.tombstone_limit = 3; /* 4 for a partition that three of four own */
    struct rig_host *primary = lose_the_stand_in(&rig);
    for (unsigned number = 0; number < 4; number++)
        set_and_delete(primary, number);
    node_rig_run(&rig, LONG_US);
    assert_int_equal(tombstones_on(primary), 4);

    set_and_delete(primary, 4);
    NODE_RIG_AWAIT(&rig, tombstones_on(primary) <= 4)
    assert_true(node_rig_metrics(primary).hint_cutoffs > 0);
    node_rig_close(&rig);
}

/* Either of the two that kept the delete may be the one that is left. */
static void a_stale_owner_votes_and_brings_nothing_back(void **unused)
{
    (void)unused;
    for (unsigned round = 0; round < 6; round++) {
        struct node_rig rig;
        node_rig_open(&rig, 3);
        for (unsigned i = 0; i < rig.count; i++)
            rig.hosts[i].config.tombstone_limit = 0;
        struct rig_host *absent = &rig.hosts[round % 3];
        struct rig_host *left = &rig.hosts[(round + 1 + round / 3) % 3];
        node_rig_start_all(&rig);
        for (unsigned number = 0; number < 3; number++)
            assert_int_equal(node_rig_call(absent, VERB_SET, number), STATUS_OK);
        node_rig_run(&rig, SECOND_US);
        node_rig_kill(absent);
        assert_int_equal(node_rig_call(left, VERB_DELETE, 0), STATUS_OK);
        assert_int_equal(node_rig_call(left, VERB_DELETE, 1), STATUS_OK);
        NODE_RIG_AWAIT(&rig, !tombstones_on(left))

        node_rig_kill(node_rig_other(left));
        node_rig_start(absent);
        assert_int_equal(node_rig_call(absent, VERB_GET, 0), STATUS_NOT_FOUND);
        NODE_RIG_AWAIT(&rig, !left->node->partitions[0].replica.accepted.stale)
        assert_int_equal(store_summary(absent->store, 0)->items, 1);
        assert_int_equal(node_rig_call(absent, VERB_GET, 1), STATUS_NOT_FOUND);
        assert_int_equal(node_rig_call(absent, VERB_GET, 2), STATUS_OK);
        node_rig_close(&rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_delete_of_an_absent_key_leaves_a_tombstone_only_for_a_hold),
        cmocka_unit_test(an_import_whose_hold_went_unheard_is_told_so),
        cmocka_unit_test(a_stand_in_is_not_waited_for_until_another_may_have_lost_hints),
        cmocka_unit_test(a_stand_in_that_may_hold_the_only_copy_is_waited_for_up_to_the_limit),
        cmocka_unit_test(a_stale_owner_votes_and_brings_nothing_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What a node does for operators and in the background, on paths that the simulator does not take.
 */
#include <stdlib.h>

#include "core/protocol/repair_messages.h"
#include "core/replica/node_record.h"
#include "node_rig.h"
#include "ring/members.h"

static void open_ring(struct node_rig *rig, unsigned count)
{
    node_rig_open(rig, count);
    node_rig_start_all(rig);
}

static void set_many(struct rig_host *host, unsigned first, unsigned count, uint32_t size,
                     int32_t exptime)
{
    static const uint8_t value[4096];
    struct rig_call *calls = must_malloc(count * sizeof *calls);
    for (unsigned i = 0; i < count; i++) {
        struct command *command = node_rig_prepare(&calls[i], VERB_SET, first + i);
        command->value = value;
        command->value_size = size;
        command->exptime = exptime;
    }
    node_rig_submit(host, calls, count);
    for (unsigned i = 0; i < count; i++) {
        NODE_RIG_AWAIT(host->rig, calls[i].answered)
        assert_int_equal(calls[i].result.status, STATUS_OK);
    }
    free(calls);
}

static const struct store_summary *summary_of(const struct rig_host *host)
{
    return store_summary(host->store, 0);
}

static struct result scan(struct rig_host *host, uint32_t partition, uint64_t from)
{
    struct rig_call call = {
        .request.command = {.verb = VERB_SCAN, .flags = partition, .delta = from}};
    node_rig_submit(host, &call, 1);
    NODE_RIG_AWAIT(host->rig, call.answered)
    return call.result;
}

static void a_scan_shows_only_live_rows_of_a_partition_that_exists(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_ring(&rig, 3);
    struct rig_host *host = node_rig_other(node_rig_primary(&rig));
    set_many(host, 1, 2, 1000, 0);
    set_many(host, 3, 1, 1000, -1);
    assert_int_equal(node_rig_call(host, VERB_DELETE, 2), STATUS_OK);
    struct result result = scan(host, 0, 0);
    assert_int_equal(result.status, STATUS_OK);
    assert_int_equal(result.number, SCAN_END);
    assert_in_range(result.value_size, 1000, 1100);
    assert_int_equal(scan(host, 1, 0).status, STATUS_NOT_FOUND);
    node_rig_close(&rig);
}

static void flushes_of_prefixes_are_refused_at_the_limit_until_some_are_swept(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_ring(&rig, 3);
    struct rig_host *host = node_rig_other(node_rig_primary(&rig));
    const unsigned first = 1000, last = first + PREFIX_FLUSHES_MAX;
    set_many(host, first, PREFIX_FLUSHES_MAX + 1, 10, 0);
    /* No prefix is forgotten while an import may bring older rows. */
    node_hold_tombstones(node_rig_begin(host));
    node_end(host->node);
    node_rig_run(&rig, SECOND_US);
    for (unsigned number = first; number < last; number++)
        assert_int_equal(node_rig_call(host, VERB_FLUSH, number), STATUS_OK);
    assert_int_equal(node_rig_call(host, VERB_FLUSH, last), STATUS_TOO_MANY_FLUSHES);
    NODE_RIG_AWAIT(&rig, summary_of(host)->items == 1)
    assert_int_equal(node_rig_call(host, VERB_GET, last), STATUS_OK);

    node_release_tombstones(node_rig_begin(host));
    node_end(host->node);
    NODE_RIG_AWAIT(&rig, !host->node->partitions[0].route.known.flush_count)
    assert_int_equal(node_rig_call(host, VERB_FLUSH, last), STATUS_OK);
    assert_int_equal(node_rig_call(host, VERB_GET, last), STATUS_NOT_FOUND);
    assert_int_equal(node_rig_call(host, VERB_GET, first), STATUS_NOT_FOUND);
    node_rig_close(&rig);
}

struct located {
    bool done;
    unsigned owners, answered, present;
};

static void note_located(void *context, uint32_t partition, const struct node_replica *replicas,
                         unsigned count)
{
    (void)partition;
    struct located *located = context;
    *located = (struct located){.done = true, .owners = count};
    for (unsigned i = 0; i < count; i++) {
        located->answered += replicas[i].answered;
        located->present += replicas[i].present;
    }
}

static void assert_located(struct rig_host *host, const char *key, struct located expected)
{
    struct located located = {0};
    node_locate(node_rig_begin(host), (const uint8_t *)key, strlen(key), note_located, &located);
    node_end(host->node);
    NODE_RIG_AWAIT(host->rig, located.done)
    assert_int_equal(located.owners, expected.owners);
    assert_int_equal(located.answered, expected.answered);
    assert_int_equal(located.present, expected.present);
}

static void locate_ends_although_an_owner_is_silent(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_ring(&rig, 3);
    struct rig_host *host = node_rig_primary(&rig);
    assert_int_equal(node_rig_call(host, VERB_SET, 1), STATUS_OK);
    assert_located(host, "key1", (struct located){true, 3, 3, 3});
    assert_located(host, "key2", (struct located){true, 3, 3, 0});
    assert_located(host, "", (struct located){true, 0, 0, 0});
    node_rig_other(host)->deaf = true;
    assert_located(host, "key1", (struct located){true, 3, 2, 2});
    node_rig_close(&rig);
}

static void drop_silently(struct rig_host *host, const char *text)
{
    struct node *node = node_rig_begin(host);
    struct store_key key = context_hash_key(node, (const uint8_t *)text, (uint8_t)strlen(text));
    store_drop(host->store, &key);
    node_end(node);
}

static void repair_heals_a_replica_that_has_diverged_silently(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_ring(&rig, 3);
    struct rig_host *follower = node_rig_other(node_rig_primary(&rig));
    set_many(follower, 0, 100, 10, 0);
    drop_silently(follower, "key7");
    assert_located(follower, "key7", (struct located){true, 3, 3, 2});

    node_repair(node_rig_begin(follower));
    node_end(follower->node);
    node_rig_run(&rig, 2 * MILLISECOND_US);
    node_rig_await_settled(&rig);
    assert_located(follower, "key7", (struct located){true, 3, 3, 3});
    node_rig_close(&rig);
}

static void a_listing_that_makes_no_sense_is_refused(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_ring(&rig, 3);
    struct rig_host *primary = node_rig_primary(&rig), *follower = node_rig_other(primary);
    struct node *node = primary->node;
    struct peer outbox = {0};
    follower->deaf = true; /* the test answers in its place */
    node_repair(node_rig_begin(primary));
    node_end(node);

    /* It compares with both followers, under its last two tags, and only one is this one's. */
    unsigned empty_keys = 0, standstills = 0;
    for (uint64_t tag = node->serial - 1; tag <= node->serial; tag++) {
        message_send_leaves(&outbox, 0, &(struct message_leaves){tag, LEAVES_FOLLOW, 0, {1}});
        assert_true(node_rig_inject(primary, follower, &outbox));
        size_t start = message_begin_listing(&outbox, 0, tag, 1);
        message_add_listing_item(&outbox, &(struct listing_item){0});
        message_end(&outbox, start);
        empty_keys += !node_rig_inject(primary, follower, &outbox);
        message_end(&outbox, message_begin_listing(&outbox, 0, tag, 0));
        standstills += !node_rig_inject(primary, follower, &outbox);
    }
    assert_int_equal(empty_keys, 1);
    assert_int_equal(standstills, 1);
    node_rig_close(&rig); /* with that comparison still under way */
}

static void held_tombstones_stay_until_they_are_released(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_ring(&rig, 1);
    struct rig_host *host = rig.hosts;
    assert_int_equal(node_rig_call(host, VERB_DELETE, 1), STATUS_NOT_FOUND);
    assert_int_equal(summary_of(host)->tombstones, 0);

    node_hold_tombstones(node_rig_begin(host));
    node_end(host->node);
    assert_int_equal(node_rig_call(host, VERB_DELETE, 1), STATUS_NOT_FOUND);
    node_rig_run(&rig, 25 * SECOND_US);
    assert_int_equal(summary_of(host)->tombstones, 1);

    node_release_tombstones(node_rig_begin(host));
    node_end(host->node);
    NODE_RIG_AWAIT(&rig, !summary_of(host)->tombstones)
    node_rig_close(&rig);
}

static void more_restarts_than_runs_are_kept_are_no_rollback(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_ring(&rig, 3);
    struct rig_host *host = &rig.hosts[1], *absent = &rig.hosts[2];
    node_rig_run(&rig, 2 * SECOND_US); /* so that the third has stored the second's run */
    node_rig_kill(absent);
    for (unsigned i = 0; i < RUNS_KEPT + 2; i++) {
        node_rig_kill(host);
        node_rig_start(host);
        assert_int_equal(node_rig_call(host, VERB_SET, i), STATUS_OK);
    }
    assert_int_equal(host->node->record->runs.count, RUNS_KEPT);
    node_rig_start(absent);
    node_rig_await_settled(&rig);
    assert_int_equal(node_rig_metrics(host).rollbacks, 0);
    node_rig_close(&rig);
}

static void a_degraded_read_shows_no_expired_hint(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    struct rig_host *host = rig.hosts;
    host->config.policy =
        (struct policy){.read_quorum = 1, .write_quorum = 1, .degrade = DEGRADE_ALL};
    node_rig_start_all(&rig);
    node_rig_kill(&rig.hosts[1]);
    node_rig_kill(&rig.hosts[2]);
    NODE_RIG_AWAIT(&rig, !node_rig_metrics(host).ready)
    set_many(host, 1, 1, 10, 2);
    assert_int_equal(node_rig_call(host, VERB_GET, 1), STATUS_OK);
    node_rig_run(&rig, 3 * SECOND_US);
    assert_int_equal(node_rig_call(host, VERB_GET, 1), STATUS_NOT_FOUND);
    assert_int_equal(node_rig_metrics(host).degraded_reads, 2);
    node_rig_close(&rig);
}

/* So many that every scan of an eviction takes several steps. */
static void an_eviction_of_many_rows_keeps_those_in_use(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    for (unsigned i = 0; i < rig.count; i++) {
        rig.hosts[i].config.ring.evicts = rig.hosts[i].config.memory_only = true;
        rig.hosts[i].store_config.memory_only = true;
        rig.hosts[i].store_config.memory_bytes = 8 << 20;
    }
    node_rig_start_all(&rig);
    struct rig_host *primary = node_rig_primary(&rig), *follower = node_rig_other(primary);
    set_many(follower, 0, 2, 500, 0);
    for (unsigned next = 2; next < 30000; next += 250) {
        set_many(follower, next, 250, 500, next % 1000 == 2 ? -1 : 0);
        assert_int_equal(node_rig_call(follower, VERB_GET, 0), STATUS_OK);
    }
    assert_true(node_rig_metrics(primary).evicted_items > 5000);
    assert_int_equal(node_rig_call(follower, VERB_GET, 1), STATUS_NOT_FOUND);
    node_rig_close(&rig);
}

static void a_router_joins_the_ring_that_has_replaced_its_own(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 2);
    struct rig_host *member = &rig.hosts[0], *router = &rig.hosts[1];
    router->config.ring.router = true;
    router->config.ring.advertise = NULL;
    node_rig_start_all(&rig);
    assert_int_equal(node_rig_call(router, VERB_SET, 1), STATUS_OK);

    node_rig_kill(member);
    sim_disk_free(member->disk);
    member->disk = sim_disk_new(7);
    member->record.size = 0;
    member->config.ring.partitions = 4;
    node_rig_start(member);
    NODE_RIG_AWAIT(&rig, router->node->identity.partitions == 4)
    assert_int_equal(node_rig_call(router, VERB_GET, 1), STATUS_NOT_FOUND);
    for (unsigned i = 0; i < 16; i++) {
        assert_int_equal(node_rig_call(router, VERB_SET, i), STATUS_OK);
        assert_int_equal(node_rig_call(member, VERB_GET, i), STATUS_OK);
    }
    node_rig_close(&rig);
}

struct rig_copy {
    struct sim_disk *disk;
    struct buffer record;
};

static struct rig_copy copy_of(const struct rig_host *host)
{
    struct rig_copy copy = {.disk = sim_disk_copy(host->disk)};
    buffer_put(&copy.record, host->record.bytes, host->record.size);
    return copy;
}

/* The copy has item 1, and serves while it is cut off. The ring has item 2 as well. */
static void assert_copy_meets_the_ring(struct rig_host *host, struct rig_copy copy,
                                       struct rig_host *other, bool writes)
{
    node_rig_kill(host);
    sim_disk_free(host->disk);
    buffer_free(&host->record);
    sim_disk_crash(host->disk = copy.disk, SIM_POWER_CUT);
    host->record = copy.record;
    host->volatile_record = (struct volatile_record){0};
    host->deaf = true;
    node_rig_start(host);
    assert_int_equal(node_rig_call(host, writes ? VERB_SET : VERB_GET, 1), STATUS_OK);
    host->deaf = false;
    if (writes) {
        NODE_RIG_AWAIT(host->rig, host->fatal[0])
        assert_non_null(strstr(host->fatal, "two histories"));
        assert_int_equal(summary_of(host)->items, 1);
        node_rig_kill(host);
    } else {
        NODE_RIG_AWAIT(host->rig, summary_of(host)->items == 2)
        assert_string_equal(host->fatal, "");
    }
    assert_int_equal(node_rig_call(other, VERB_GET, 2), STATUS_OK);
}

static void an_old_copy_of_the_lone_founder_never_overwrites_the_ring(void **unused)
{
    (void)unused;
    for (int writes = 0; writes < 2; writes++) {
        struct node_rig rig;
        node_rig_open(&rig, 3);
        struct rig_host *founder = &rig.hosts[0], *other = &rig.hosts[1];
        node_rig_start(founder);
        assert_int_equal(node_rig_call(founder, VERB_SET, 1), STATUS_OK);
        struct rig_copy copy = copy_of(founder);
        node_rig_start(&rig.hosts[1]);
        node_rig_start(&rig.hosts[2]);
        node_rig_await_settled(&rig);
        assert_int_equal(node_rig_call(other, VERB_SET, 2), STATUS_OK);
        assert_copy_meets_the_ring(founder, copy, other, writes);
        node_rig_close(&rig);
    }
}

static bool sets_replicas(struct rig_host *host, unsigned replicas)
{
    enum ring_verdict verdict = ring_set_replicas(node_ring(node_rig_begin(host)), replicas, true);
    node_end(host->node);
    return verdict == RING_ACCEPTED;
}

static void an_old_copy_of_the_only_replica_keeps_what_it_acknowledges(void **unused)
{
    (void)unused;
    for (int writes = 0; writes < 2; writes++) {
        struct node_rig rig;
        node_rig_open(&rig, 3);
        node_rig_start_all(&rig);
        NODE_RIG_AWAIT(&rig, sets_replicas(rig.hosts, 1))
        node_rig_run(&rig, 2 * SECOND_US);
        struct rig_host *sole = node_rig_primary(&rig), *other = node_rig_other(sole);
        assert_true(primary_sole_voter(sole->node->partitions));
        /* It writes before it has met the others, which that meeting puts right. */
        node_rig_kill(sole);
        sole->deaf = true;
        node_rig_start(sole);
        assert_int_equal(node_rig_call(sole, VERB_SET, 1), STATUS_OK);
        sole->deaf = false;
        node_rig_run(&rig, 3 * SECOND_US);
        struct rig_copy copy = copy_of(sole);
        NODE_RIG_AWAIT(&rig, sets_replicas(rig.hosts, 3))
        NODE_RIG_AWAIT(&rig, summary_of(other)->items)
        node_rig_await_settled(&rig);
        assert_int_equal(node_rig_call(other, VERB_SET, 2), STATUS_OK);
        assert_copy_meets_the_ring(sole, copy, other, writes);
        node_rig_close(&rig);
    }
}

static void a_router_passes_on_a_change_whose_author_is_lost(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 4);
    struct rig_host *author = rig.hosts, *router = &rig.hosts[3];
    router->config.ring.router = true;
    router->config.ring.advertise = NULL;
    node_rig_start_all(&rig);
    NODE_RIG_AWAIT(&rig, sets_replicas(author, 5))
    rig.hosts[1].deaf = rig.hosts[2].deaf = true;
    NODE_RIG_AWAIT(&rig, ring_replicas(node_ring(router->node)) == 5)
    node_rig_kill(author);
    rig.hosts[1].deaf = rig.hosts[2].deaf = false;
    NODE_RIG_AWAIT(&rig, ring_replicas(node_ring(rig.hosts[1].node)) == 5)
    node_rig_close(&rig);
}

static bool writes_off(struct rig_host *host, uint64_t id)
{
    ring_write_off(node_ring(node_rig_begin(host)), id);
    node_end(host->node);
    return ring_written_off(node_ring(host->node), id);
}

static void a_partition_whose_owners_are_all_written_off_starts_empty(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_ring(&rig, 4);
    struct rig_host *survivor = rig.hosts;
    while (survivor->node->partitions[0].replica.voter)
        assert_true(++survivor < rig.hosts + rig.count);
    assert_int_equal(node_rig_call(survivor, VERB_SET, 1), STATUS_OK);
    struct node_partition lost;
    node_partition(survivor->node, 0, &lost);
    for (struct rig_host *host = rig.hosts; host < rig.hosts + rig.count; host++)
        if (host != survivor)
            node_rig_kill(host);

    for (unsigned i = 0; i < lost.owner_count; i++) {
        assert_int_equal(node_rig_call(survivor, VERB_GET, 1), STATUS_NO_QUORUM);
        NODE_RIG_AWAIT(&rig, writes_off(survivor, lost.owners[i]))
    }
    node_rig_await_settled(&rig);
    assert_int_equal(node_rig_call(survivor, VERB_GET, 1), STATUS_NOT_FOUND);
    assert_int_equal(node_rig_call(survivor, VERB_ADD, 1), STATUS_OK);
    node_rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scan_shows_only_live_rows_of_a_partition_that_exists),
        cmocka_unit_test(flushes_of_prefixes_are_refused_at_the_limit_until_some_are_swept),
        cmocka_unit_test(locate_ends_although_an_owner_is_silent),
        cmocka_unit_test(repair_heals_a_replica_that_has_diverged_silently),
        cmocka_unit_test(a_listing_that_makes_no_sense_is_refused),
        cmocka_unit_test(held_tombstones_stay_until_they_are_released),
        cmocka_unit_test(more_restarts_than_runs_are_kept_are_no_rollback),
        cmocka_unit_test(a_degraded_read_shows_no_expired_hint),
        cmocka_unit_test(an_eviction_of_many_rows_keeps_those_in_use),
        cmocka_unit_test(a_router_joins_the_ring_that_has_replaced_its_own),
        cmocka_unit_test(an_old_copy_of_the_lone_founder_never_overwrites_the_ring),
        cmocka_unit_test(an_old_copy_of_the_only_replica_keeps_what_it_acknowledges),
        cmocka_unit_test(a_router_passes_on_a_change_whose_author_is_lost),
        cmocka_unit_test(a_partition_whose_owners_are_all_written_off_starts_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

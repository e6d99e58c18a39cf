/* The core at its bounds, and what it does with messages and stored records that make no sense. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/coordinator/progress.h"
#include "core/primary/replication.h"
#include "core/protocol/control_messages.h"
#include "core/protocol/repair_messages.h"
#include "core/protocol/stream_messages.h"
#include "node_rig.h"

static size_t count_answered(const struct rig_call *calls, size_t count, enum status status)
{
    size_t answered = 0;
    for (size_t i = 0; i < count; i++)
        answered += calls[i].answered && calls[i].result.status == status;
    return answered;
}

static struct rig_call *prepare_sets(size_t count)
{
    struct rig_call *calls = must_malloc(count * sizeof *calls);
    for (unsigned i = 0; i < count; i++)
        node_rig_prepare(&calls[i], VERB_SET, i);
    return calls;
}

static void a_request_beyond_the_bound_is_refused_and_the_rest_are_served(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 1);
    node_rig_start_all(&rig);
    struct rig_host *host = rig.hosts;
    struct rig_call *calls = prepare_sets(NODE_REQUESTS_MAX + 1);
    node_rig_submit(host, calls, NODE_REQUESTS_MAX + 1);
    assert_int_equal(count_answered(calls + NODE_REQUESTS_MAX, 1, STATUS_OVERLOADED), 1);
    assert_int_equal(node_rig_metrics(host).overload_errors, 1);

    NODE_RIG_AWAIT(&rig, !node_rig_metrics(host).requests_in_flight)
    assert_int_equal(count_answered(calls, NODE_REQUESTS_MAX, STATUS_OK), NODE_REQUESTS_MAX);
    assert_int_equal(node_rig_call(host, VERB_GET, NODE_REQUESTS_MAX - 1), STATUS_OK);
    assert_int_equal(node_rig_call(host, VERB_GET, NODE_REQUESTS_MAX), STATUS_NOT_FOUND);
    free(calls);
    node_rig_close(&rig);
}

static void early_answers_run_only_so_far_ahead_of_the_commit(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    for (unsigned i = 0; i < rig.count; i++)
        rig.hosts[i].config.policy.write_quorum = 1;
    node_rig_start_all(&rig);
    struct rig_host *host = node_rig_primary(&rig);
    assert_int_equal(node_rig_call(host, VERB_ADD, 9999), STATUS_OK); /* it waits for its commit */

    const size_t count = EARLY_MAX + 100;
    struct rig_call *calls = prepare_sets(count);
    host->deaf = true;
    node_rig_submit(host, calls, count);
    node_rig_run(&rig, 100 * MILLISECOND_US);
    assert_int_equal(count_answered(calls, count, STATUS_OK), EARLY_MAX - 1);

    host->deaf = false;
    NODE_RIG_AWAIT(&rig, !node_rig_metrics(host).requests_in_flight)
    assert_int_equal(count_answered(calls, count, STATUS_OK), count);
    free(calls);
    node_rig_close(&rig);
}

static void a_primary_that_runs_out_of_stamps_is_elected_again(void **unused)
{
    (void)unused;
    for (unsigned nodes = 1; nodes <= 3; nodes += 2) {
        struct node_rig rig;
        node_rig_open(&rig, nodes);
        node_rig_start_all(&rig);
        struct rig_host *host = node_rig_primary(&rig);
        struct partition *partition = &host->node->partitions[0];
        uint32_t epoch = partition->primary->epoch;
        partition->primary->last_stamp = (stamp_first(epoch) | STAMP_SEQUENCE_MAX) - (1u << 20);

        unsigned written = 0;
        while (partition->route.epoch == epoch) {
            assert_true(written < 10000);
            assert_int_equal(node_rig_call(rig.hosts, VERB_ADD, written++), STATUS_OK);
        }
        node_rig_await_settled(&rig);
        assert_ptr_equal(node_rig_primary(&rig), host);
        assert_int_equal(partition->primary->epoch, epoch + 1);
        while (written--)
            assert_int_equal(node_rig_call(rig.hosts, VERB_GET, written), STATUS_OK);
        node_rig_close(&rig);
    }
}

static void hints_stop_at_their_limit_and_those_taken_are_delivered(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    struct rig_host *host = rig.hosts;
    host->config.policy.write_quorum = 1;
    host->config.hint_limit_bytes = 1000;
    node_rig_start_all(&rig);
    node_rig_kill(&rig.hosts[1]);
    node_rig_kill(&rig.hosts[2]);
    NODE_RIG_AWAIT(&rig, !node_rig_metrics(host).ready)

    unsigned taken = 0;
    enum status status;
    while ((status = node_rig_call(host, VERB_SET, taken)) == STATUS_OK)
        assert_true(++taken <= 1000 / 40); /* each counts for at least so many bytes */
    assert_int_equal(status, STATUS_NO_SPACE);
    assert_true(taken >= 1000 / 60);
    assert_int_equal(node_rig_metrics(host).hints_stored, taken);
    assert_int_equal(node_rig_call(host, VERB_DELETE, 0), STATUS_NO_SPACE);

    node_rig_start(&rig.hosts[1]);
    node_rig_start(&rig.hosts[2]);
    node_rig_await_settled(&rig);
    for (unsigned i = 0; i <= taken; i++)
        assert_int_equal(node_rig_call(&rig.hosts[1], VERB_GET, i),
                         i < taken ? STATUS_OK : STATUS_NOT_FOUND);
    node_rig_close(&rig);
}

static void a_node_without_a_ring_holds_a_request_until_its_timeout(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 2);
    node_rig_start(&rig.hosts[1]);
    assert_int_equal(node_rig_call(&rig.hosts[1], VERB_SET, 1), STATUS_NOT_JOINED);
    assert_in_range(rig.now_us, REQUEST_TIMEOUT_US, REQUEST_TIMEOUT_US + SECOND_US);
    node_rig_close(&rig);
}

/* ---- Messages that make no sense ---- */

static void put_frame(struct peer *outbox, unsigned type, const void *body, size_t size)
{
    size_t start = peer_begin(outbox, (uint8_t)type);
    buffer_put(&outbox->out, body, size);
    peer_end(outbox, start);
}

static void assert_serves(struct node_rig *rig)
{
    for (unsigned i = 0; i < rig->count; i++) {
        assert_int_equal(node_rig_call(&rig->hosts[i], VERB_SET, i), STATUS_OK);
        assert_int_equal(node_rig_call(rig->hosts, VERB_GET, i), STATUS_OK);
    }
}

static void every_handler_refuses_a_message_that_is_cut_short(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    node_rig_start_all(&rig);
    struct rig_host *primary = node_rig_primary(&rig), *follower = node_rig_other(primary);
    struct peer outbox = {0};
    for (unsigned type = RING_FIRST_USER_MESSAGE; type <= MESSAGE_END; type++) {
        if (type == MESSAGE_COMPARE_ALL)
            continue;
        put_frame(&outbox, type, NULL, 0);
        assert_false(node_rig_inject(follower, primary, &outbox));
        if (type == MESSAGE_READ_REPAIR)
            continue;
        /* A key or a partition, which takes it as far as its handler, and one byte. */
        const char *body = type <= MESSAGE_LAST_KEYED ? "\1k\0" : "\0\0\0";
        put_frame(&outbox, type, body, 3);
        assert_false(node_rig_inject(follower, primary, &outbox));
        put_frame(&outbox, type, body, 3);
        assert_false(node_rig_inject(primary, follower, &outbox));
    }
    assert_serves(&rig);
    node_rig_close(&rig);
}

static void a_message_that_contradicts_what_the_node_knows_is_refused(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 4);
    struct rig_host *router = &rig.hosts[3];
    router->config.ring.router = true;
    router->config.ring.advertise = NULL;
    node_rig_start_all(&rig);
    struct rig_host *primary = node_rig_primary(&rig), *follower = node_rig_other(primary);
    struct peer outbox = {0};

    uint64_t unsent = primary->node->primaries->offset + 1000;
    message_send_ack(&outbox, &(struct message_ack){unsent, 0}, true);
    assert_false(node_rig_inject(primary, follower, &outbox));
    message_send_received(&outbox, unsent);
    assert_false(node_rig_inject(primary, follower, &outbox));

    message_send_forward(&outbox,
                         &(struct message_forward){.command = {.verb = VERB_FLUSH, .flags = 1}});
    assert_false(node_rig_inject(primary, follower, &outbox)); /* there is no such partition */

    size_t start = message_begin_lease_grant(&outbox, UINT64_MAX / 2); /* not yet asked for */
    message_add_lease_item(&outbox, (struct lease_item){0, 300});
    message_end(&outbox, start);
    assert_false(node_rig_inject(follower, primary, &outbox));
    assert_int_equal(follower->node->partitions[0].replica.lease_until_us, 0);

    message_send_copies(&outbox, 0, &(struct message_copies){1, reader_of("no row", 6)});
    assert_false(node_rig_inject(follower, primary, &outbox));

    message_send_barrier(&outbox, &(struct message_barrier){1, BARRIER_ACK});
    assert_false(node_rig_inject(router, primary, &outbox)); /* it has no journal */

    for (unsigned i = 0; i <= INTENTS_MAX; i++) {
        message_send_intent(&outbox, &(struct intent){.origin = 1, .tag = i, .attempt = 1});
        assert_int_equal(node_rig_inject(follower, primary, &outbox), i < INTENTS_MAX);
    }
    assert_serves(&rig);
    node_rig_close(&rig);
}

static void a_replica_takes_rows_only_from_its_source_and_in_its_epoch(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    node_rig_start_all(&rig);
    struct rig_host *primary = node_rig_primary(&rig), *follower = node_rig_other(primary);
    struct rig_host *third = &rig.hosts[3 - (primary - rig.hosts) - (follower - rig.hosts)];
    uint64_t stamp = primary->node->partitions[0].primary->last_stamp + 1;
    const struct {
        const struct rig_host *from;
        uint64_t stamp, items;
    } cases[] = {
        {third, stamp, 0},
        {primary, stamp - stamp_first(1), 0},
        {primary, stamp + stamp_first(1), 0},
        {primary, stamp, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct peer outbox = {0};
        struct row row = {.key = (const uint8_t *)"k", .key_size = 1, .stamp = cases[i].stamp};
        message_send_write(&outbox, &row, &(struct request_id){0});
        assert_true(node_rig_inject(follower, cases[i].from, &outbox));
        assert_int_equal(store_summary(follower->store, 0)->items, cases[i].items);
    }
    node_rig_close(&rig);
}

static void an_elector_that_shows_a_later_epoch_deposes_the_primary(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    node_rig_start_all(&rig);
    struct rig_host *old = node_rig_primary(&rig), *host = NULL;
    node_rig_kill(old);
    while (!host) {
        assert_true(rig.now_us < 60 * SECOND_US);
        node_rig_step(&rig);
        for (struct rig_host *each = rig.hosts; each < rig.hosts + rig.count; each++)
            host = each->node && primary_serving(each->node->partitions) ? each : host;
    }
    struct partition *partition = host->node->partitions;
    assert_true(partition->primary->unreconciled);

    /* A command on a key that is not yet reconciled fetches it, under a tag with its bucket. */
    struct rig_call call;
    node_rig_prepare(&call, VERB_ADD, 1);
    node_rig_submit(host, &call, 1);
    struct message_fetch_reply reply = {
        .tag = host->node->serial << TAG_SLOT_BITS | call.request.hash % 1024,
        .seen.stamp = stamp_first(partition->primary->epoch + 1),
    };
    struct peer outbox = {0};
    message_send_fetch_reply(&outbox, &reply);
    assert_true(node_rig_inject(host, node_rig_other(host), &outbox));
    assert_null(partition->primary);
    NODE_RIG_AWAIT(&rig, call.answered)
    assert_int_equal(call.result.status, STATUS_OK);
    node_rig_close(&rig);
}

/* ---- Stored records ---- */

static void a_promise_outlives_the_process(void **unused)
{
    (void)unused;
    struct node_rig rig;
    node_rig_open(&rig, 3);
    node_rig_start_all(&rig);
    struct rig_host *primary = node_rig_primary(&rig), *voter = node_rig_other(primary);
    uint32_t epoch = voter->node->partitions[0].replica.promised + 5;
    struct contact *candidate = voter->node->partitions[0].replica.source;
    struct peer outbox = {0};
    sim_disk_set_hung(voter->disk, true);
    primary->deaf = true;
    message_send_campaign(&outbox, 0, &(struct message_campaign){epoch, 1, true});
    assert_true(node_rig_inject(voter, primary, &outbox));
    node_rig_run(&rig, 50 * MILLISECOND_US);
    assert_int_equal(candidate->from.held_until.count, 1); /* the vote waits for the sync */

    sim_disk_set_hung(voter->disk, false);
    NODE_RIG_AWAIT(&rig, !candidate->from.held_until.count)
    node_rig_kill(voter);
    sim_disk_crash(voter->disk, SIM_POWER_CUT);
    voter->deaf = true;
    node_rig_start(voter);
    NODE_RIG_AWAIT(&rig, node_joined(voter->node))
    assert_int_equal(voter->node->partitions[0].replica.promised, epoch);
    node_rig_close(&rig);
}

static void a_stored_record_that_cannot_be_read_stops_the_node(void **unused)
{
    (void)unused;
    const struct {
        uint32_t partition; /* 1 is the node's record */
        const char *bytes;
    } records[] = {
        {0, "\2cut"}, {0, "\77 of a later version"}, {1, "\2cut"}, {1, "\77 of a later version"}};
    for (size_t i = 0; i < COUNT_OF(records); i++) {
        struct node_rig rig;
        node_rig_open(&rig, 1);
        node_rig_start_all(&rig);
        struct rig_host *host = rig.hosts;
        assert_int_equal(node_rig_call(host, VERB_SET, 1), STATUS_OK);
        node_close(host->node);
        host->node = NULL;
        store_put_state(host->store, records[i].partition, records[i].bytes,
                        strlen(records[i].bytes));
        store_flush(host->store);
        for (uint64_t due_us; (due_us = sim_disk_due_us(host->disk)) != UINT64_MAX;)
            sim_disk_advance(host->disk, due_us);
        store_close(host->store);
        sim_disk_crash(host->disk, SIM_KILL);

        node_rig_start(host);
        NODE_RIG_AWAIT(&rig, host->fatal[0])
        assert_non_null(strstr(host->fatal, "damaged or of an unknown version"));
        assert_int_equal(store_summary(host->store, 0)->items, 1);
        node_rig_close(&rig);
    }
}

/* ---- Moves ---- */

static bool aborts(void (*move)(struct partition *, unsigned), const struct partition *from,
                   unsigned to)
{
    pid_t child = fork();
    if (!child) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        close(STDERR_FILENO);
        struct partition partition = *from;
        move(&partition, to);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

static void move_replica(struct partition *partition, unsigned to)
{
    replica_move(&partition->replica, to);
}

static void move_primary(struct partition *partition, unsigned to)
{
    primary_move(partition, to);
}

static void an_illegal_move_aborts(void **unused)
{
    (void)unused;
    struct contact source;
    const struct partition behind = {.replica.state = REPLICA_BEHIND};
    const struct partition filling = {.replica = {.state = REPLICA_FILLING, .source = &source}};
    const struct partition retiring = {.primary_state = PRIMARY_RETIRING};
    assert_false(aborts(move_replica, &filling, REPLICA_UP_TO_DATE));
    assert_true(aborts(move_replica, &behind, REPLICA_FILLED));       /* without a comparison */
    assert_true(aborts(move_replica, &filling, REPLICA_CATCHING_UP)); /* likewise */
    assert_true(aborts(move_replica, &behind, REPLICA_FILLING));      /* without a source */
    assert_false(aborts(move_primary, &behind, PRIMARY_ELECTED));
    assert_true(aborts(move_primary, &behind, PRIMARY_SERVING));  /* without an election */
    assert_true(aborts(move_primary, &filling, PRIMARY_ELECTED)); /* while it follows another */
    assert_true(
        aborts(move_primary, &retiring, PRIMARY_SERVING)); /* it may have named a successor */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_beyond_the_bound_is_refused_and_the_rest_are_served),
        cmocka_unit_test(early_answers_run_only_so_far_ahead_of_the_commit),
        cmocka_unit_test(a_primary_that_runs_out_of_stamps_is_elected_again),
        cmocka_unit_test(hints_stop_at_their_limit_and_those_taken_are_delivered),
        cmocka_unit_test(a_node_without_a_ring_holds_a_request_until_its_timeout),
        cmocka_unit_test(every_handler_refuses_a_message_that_is_cut_short),
        cmocka_unit_test(a_message_that_contradicts_what_the_node_knows_is_refused),
        cmocka_unit_test(a_replica_takes_rows_only_from_its_source_and_in_its_epoch),
        cmocka_unit_test(an_elector_that_shows_a_later_epoch_deposes_the_primary),
        cmocka_unit_test(a_promise_outlives_the_process),
        cmocka_unit_test(a_stored_record_that_cannot_be_read_stops_the_node),
        cmocka_unit_test(an_illegal_move_aborts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Quotas, and hints for keys that are never evicted on a ring that evicts meanwhile. */
#include "base/random.h"
#include "core/shared/retention.h"
#include "node_rig.h"
#include "ring/members.h"

#define LIMIT_BYTES (512u << 10)
#define PAGE_BYTES 4000
#define FIRST_PAGE 300000

/* The keys are "key" and a number. At first only the first of these is in force. */
static const struct policy_rule rules[] = {
    {.prefix = "key1", .prefix_size = 4, .policy.write_quorum = 1, .never_evicted = true},
    {.prefix = "key2", .prefix_size = 4, .policy.write_quorum = 1, .never_evicted = true},
};

static void open_evicting(struct node_rig *rig, unsigned count)
{
    node_rig_open(rig, count);
    for (struct rig_host *host = rig->hosts; host < rig->hosts + rig->count; host++) {
        host->config.policy.write_quorum = 1;
        host->config.rules = rules;
        host->config.rule_count = 1;
        host->config.ring.evicts = true;
        host->store_config.disk_limit_bytes = LIMIT_BYTES;
    }
    node_rig_start_all(rig);
}

/* Starts four, has the one that owns nothing take sets of those keys as hints, and kills it. */
static struct rig_host *leave_hints(struct node_rig *rig, const unsigned *numbers, size_t count)
{
    open_evicting(rig, 4);
    struct rig_host *holder = rig->hosts;
    while (node_rig_metrics(holder).partitions_owned)
        holder++;
    holder->deaf = true;
    NODE_RIG_AWAIT(rig, node_rig_metrics(holder).members_up == 1)
    for (size_t i = 0; i < count; i++)
        assert_int_equal(node_rig_call(holder, VERB_SET, numbers[i]), STATUS_OK);
    assert_int_equal(node_rig_metrics(holder).degraded_writes, count);
    node_rig_run(rig, SECOND_US);
    node_rig_kill(holder);
    holder->deaf = false;
    return holder;
}

static struct blob *new_page(size_t size)
{
    struct blob *page = blob_new(size);
    for (size_t i = 0; i < size; i++)
        page->bytes[i] = (uint8_t)random_mix(i); /* so that it does not compress */
    return page;
}

static void submit_page(struct rig_host *host, struct rig_call *call, unsigned number,
                        struct blob *page)
{
    struct command *command = node_rig_prepare(call, VERB_SET, number);
    command->value = page->bytes;
    command->value_size = (uint32_t)page->size;
    command->blob = page->size >= BLOB_MIN_BYTES ? page : NULL;
    node_rig_submit(host, call, 1);
}

static void flood(struct rig_host *host)
{
    struct blob *page = new_page(PAGE_BYTES);
    for (unsigned i = 0; i < 4 * LIMIT_BYTES / PAGE_BYTES; i++) {
        struct rig_call call;
        submit_page(host, &call, FIRST_PAGE + i, page);
        NODE_RIG_AWAIT(host->rig, call.answered)
        assert_int_equal(call.result.status, STATUS_OK);
    }
    assert_int_equal(node_rig_call(host, VERB_GET, FIRST_PAGE), STATUS_NOT_FOUND);
    blob_release(page);
}

static void set_and_delete(struct rig_host *host, unsigned number)
{
    assert_int_equal(node_rig_call(host, VERB_SET, number), STATUS_OK);
    assert_int_equal(node_rig_call(host, VERB_DELETE, number), STATUS_OK);
}

static void a_hint_outlasts_eviction_and_still_loses_to_a_later_delete(void **unused)
{
    (void)unused;
    struct node_rig rig;
    struct rig_host *holder = leave_hints(&rig, (unsigned[]){10, 11, 20}, 3);
    struct rig_host *primary = node_rig_primary(&rig);
    set_and_delete(primary, 11);
    set_and_delete(primary, 20);
    /* Enough to be worth a purge. */
    for (unsigned number = 1000; number < 1400; number++)
        set_and_delete(primary, number);
    flood(primary);
    assert_int_equal(store_summary(primary->store, 0)->tombstones, 401);

    node_rig_start(holder);
    node_rig_await_settled(&rig);
    assert_int_equal(node_rig_call(primary, VERB_GET, 10), STATUS_OK);
    assert_int_equal(node_rig_call(primary, VERB_GET, 11), STATUS_NOT_FOUND);
    assert_int_equal(node_rig_call(primary, VERB_GET, 20), STATUS_NOT_FOUND);
    NODE_RIG_AWAIT(&rig, !store_summary(primary->store, 0)->tombstones)
    node_rig_close(&rig);
}

static void a_policy_that_comes_after_an_eviction_brings_nothing_back(void **unused)
{
    (void)unused;
    struct node_rig rig;
    struct rig_host *holder = leave_hints(&rig, (unsigned[]){20}, 1);
    struct rig_host *primary = node_rig_primary(&rig);
    set_and_delete(primary, 20);
    flood(primary);
    assert_int_equal(store_summary(primary->store, 0)->tombstones, 0);

    holder->config.rule_count = 2;
    node_rig_start(holder);
    node_rig_await_settled(&rig);
    assert_int_equal(node_rig_call(primary, VERB_GET, 20), STATUS_NOT_FOUND);
    node_rig_close(&rig);
}

/* Sets pages from that number on, and returns the first that is refused. */
static unsigned fill_up(struct rig_host *host, unsigned number, struct blob *page)
{
    for (struct rig_call call;; number++) {
        submit_page(host, &call, number, page);
        NODE_RIG_AWAIT(host->rig, call.answered)
        if (call.result.status == STATUS_NO_SPACE)
            return number;
        assert_int_equal(call.result.status, STATUS_OK);
    }
}

static void an_owner_that_has_all_the_hints_it_takes_can_deliver_them(void **unused)
{
    (void)unused;
    struct node_rig rig;
    open_evicting(&rig, 2);
    struct blob *page = new_page(PAGE_BYTES);
    struct rig_host *holder = node_rig_primary(&rig), *other = node_rig_other(holder);
    /* Just short of where writes of such keys are refused. */
    unsigned first_hint = 1000;
    for (struct rig_call call; !store_crowded(holder->store); first_hint++) {
        submit_page(holder, &call, first_hint, page);
        NODE_RIG_AWAIT(&rig, call.answered)
    }
    for (unsigned i = 0; i < 2; i++)
        assert_int_equal(node_rig_call(holder, VERB_DELETE, --first_hint), STATUS_OK);
    node_rig_run(&rig, SECOND_US);
    node_rig_kill(other);
    node_rig_run(&rig, 2 * SECOND_US);
    unsigned refused = fill_up(holder, first_hint, page);
    assert_true(refused > first_hint);
    assert_int_equal(node_rig_metrics(holder).degraded_writes, refused - first_hint);

    node_rig_start(other);
    node_rig_await_settled(&rig);
    for (unsigned number = 1000; number < refused; number++)
        assert_int_equal(node_rig_call(other, VERB_GET, number), STATUS_OK);
    blob_release(page);
    node_rig_close(&rig);
}

static void reload(struct rig_host *host, size_t rule_count)
{
    host->config.rule_count = rule_count;
    node_reconfigure(node_rig_begin(host));
    node_end(host->node);
    node_rig_run(host->rig, 2 * SECOND_US);
}

static void a_hint_outlasts_evictions_under_changing_policies(void **unused)
{
    (void)unused;
    for (size_t floods = 0; floods <= 2; floods++) {
        struct node_rig rig;
        struct rig_host *holder = leave_hints(&rig, (unsigned[]){10, 20}, 2);
        struct rig_host *primary = node_rig_primary(&rig);
        set_and_delete(primary, 20);
        flood(primary);
        for (size_t i = 0; i < floods; i++) {
            reload(primary, 2 - i);
            flood(primary);
        }
        holder->config.rule_count = 2;
        node_rig_start(holder);
        node_rig_await_settled(&rig);
        assert_int_equal(node_rig_call(primary, VERB_GET, 10), STATUS_OK);
        assert_int_equal(node_rig_call(primary, VERB_GET, 20), STATUS_NOT_FOUND);
        node_rig_close(&rig);
    }
}

/* Any key, under any sequence of nested policies, has the floor of its last eviction. */
static void listed_floors_are_those_of_each_key(void **unused)
{
    (void)unused;
    enum {
        KEYS = 31
    }; /* the strings of up to four of two letters, numbered as in a heap */
    struct policy_rule all[KEYS] = {0}, chosen[KEYS];
    for (unsigned i = 1; i < KEYS; i++) {
        all[i] = all[(i - 1) / 2];
        all[i].prefix[all[i].prefix_size++] = (uint8_t)('a' + i % 2);
    }
    struct node_rig rig;
    node_rig_open(&rig, 1);
    struct rig_host *host = rig.hosts;
    host->config.rules = chosen;
    node_rig_start_all(&rig);
    struct state_record held = {0};
    uint64_t seed = 1, floors[KEYS] = {0};
    for (uint64_t born = 1; born < 500; born++) {
        host->config.rule_count = 0;
        for (unsigned i = 1; i < KEYS; i++) {
            all[i].never_evicted = random_below(&seed, 4);
            if (!random_below(&seed, 3))
                chosen[host->config.rule_count++] = all[i];
        }
        node_reconfigure(node_rig_begin(host));
        node_end(host->node);
        NODE_RIG_AWAIT(&rig, ring_changes_saved(node_ring(host->node)))
        struct buffer list = {0};
        struct state_record state = held;
        retention_list_floors(host->node, &state, &list);
        state_set_floors(&state, reader_of(list.bytes, list.size));
        state.born_floor = born;
        state_hold(&held, &state);
        buffer_free(&list);
        for (unsigned i = 1; i < KEYS; i++) {
            if (!retention_never_evicts(host->node, all[i].prefix, all[i].prefix_size))
                floors[i] = born;
            assert_int_equal(state_born_floor(&held, all[i].prefix, all[i].prefix_size), floors[i]);
        }
    }
    state_release(&held);
    node_rig_close(&rig);
}

static void tombstones_that_await_hints_do_not_fill_the_store(void **unused)
{
    (void)unused;
    struct node_rig rig;
    leave_hints(&rig, (unsigned[]){10}, 1);
    struct rig_host *primary = node_rig_primary(&rig);
    for (unsigned number = 100000; number < 100000 + LIMIT_BYTES / 32; number++)
        assert_int_equal(node_rig_call(primary, VERB_DELETE, number), STATUS_NOT_FOUND);
    flood(primary);
    assert_true(node_rig_metrics(primary).hint_cutoffs > 0);
    node_rig_close(&rig);
}

/* Two are stopped far above the limit that they will start with. They differ in a page. */
static void stop_over_the_limit(struct node_rig *rig, struct blob *page)
{
    node_rig_open(rig, 2);
    rig->hosts[0].config.ring.evicts = rig->hosts[1].config.ring.evicts = true;
    node_rig_start_all(rig);
    struct rig_host *primary = node_rig_primary(rig);
    struct rig_call call;
    for (unsigned i = 0; i < LIMIT_BYTES / page->size; i++) {
        submit_page(primary, &call, i, page);
        NODE_RIG_AWAIT(rig, call.answered)
    }
    node_rig_other(primary)->deaf = true;
    submit_page(primary, &call, 0, page);
    node_rig_run(rig, 50 * MILLISECOND_US);
    node_rig_kill(primary);
    for (struct rig_host *host = rig->hosts; host < rig->hosts + rig->count; host++) {
        node_rig_kill(host);
        host->deaf = false;
        host->store_config.disk_limit_bytes = LIMIT_BYTES;
    }
}

static void writers_wait_for_an_eviction_that_comes_late(void **unused)
{
    (void)unused;
    struct node_rig rig;
    struct blob *page = new_page(PAGE_BYTES);
    stop_over_the_limit(&rig, page);
    blob_release(page);
    node_rig_start(&rig.hosts[0]);
    node_rig_run(&rig, 7 * SECOND_US);
    sim_disk_set_delays(rig.hosts[0].disk,
                        (struct sim_disk_delays){.read_us = 30 * MILLISECOND_US});
    node_rig_start(&rig.hosts[1]);
    NODE_RIG_AWAIT(&rig, rig.hosts[0].node->partitions[0].route.primary)
    uint64_t elected_us = rig.now_us;
    assert_int_equal(node_rig_call(&rig.hosts[0], VERB_SET, FIRST_PAGE), STATUS_OK);
    /* The first ask came before the partition was reconciled, and did not have to time out. */
    assert_in_range(rig.now_us - elected_us, 0, 3 * SECOND_US / 2);
    node_rig_close(&rig);
}

/* The write waits for the eviction, and that for the rewrite of a value as huge. */
static void a_huge_write_does_not_hold_up_the_eviction_that_it_waits_for(void **unused)
{
    (void)unused;
    struct node_rig rig;
    struct blob *page = new_page((size_t)10 * PAGE_BYTES);
    stop_over_the_limit(&rig, page);
    for (struct rig_host *host = rig.hosts; host < rig.hosts + rig.count; host++) {
        host->config.large_value_bytes = BLOB_MIN_BYTES;
        host->budget.shares[BUDGET_REPLICATED].limit = 1;
        node_rig_start(host);
    }
    struct rig_call call;
    submit_page(rig.hosts, &call, FIRST_PAGE, page);
    NODE_RIG_AWAIT(&rig, call.answered)
    assert_int_equal(call.result.status, STATUS_OK);
    node_rig_close(&rig);
    blob_release(page);
}

/* After a restart all rows are equally old, so all are candidates. */
static void a_large_eviction_is_chosen_over_several_turns(void **unused)
{
    (void)unused;
    enum {
        ITEMS = 60000,
        BATCH = 100
    };
    struct node_rig rig;
    struct rig_host *host = rig.hosts;
    node_rig_open(&rig, 1);
    host->config.ring.evicts = true;
    host->store_config.memory_bytes = 16 << 20;
    node_rig_start_all(&rig);
    static struct rig_call calls[BATCH];
    for (unsigned first = 0; first < ITEMS; first += BATCH) {
        for (unsigned i = 0; i < BATCH; i++)
            node_rig_prepare(&calls[i], VERB_SET, first + i);
        node_rig_submit(host, calls, BATCH);
        NODE_RIG_AWAIT(&rig, calls[BATCH - 1].answered)
    }
    node_rig_kill(host);
    host->store_config.disk_limit_bytes = 3 << 20;
    node_rig_start(host);
    NODE_RIG_AWAIT(&rig, node_rig_metrics(host).evicted_items)
    uint64_t first_turn = node_rig_metrics(host).evicted_items;
    NODE_RIG_AWAIT(&rig, store_summary(host->store, 0)->items < ITEMS)
    assert_true(first_turn < node_rig_metrics(host).evicted_items);
    assert_int_equal(node_rig_call(host, VERB_GET, ITEMS / 10), STATUS_NOT_FOUND);
    assert_int_equal(node_rig_call(host, VERB_GET, ITEMS - ITEMS / 4), STATUS_OK);
    node_rig_close(&rig);
}

static void writes_that_wait_for_a_quota_are_evicted_in_the_order_sent(void **unused)
{
    (void)unused;
    enum {
        FITTING = 64,
        SENT = 4 * FITTING
    };
    static const struct policy_rule rule = {
        .prefix = "key", .prefix_size = 3, .quota_bytes = FITTING * 2 * (sizeof "key1000" - 1)};
    struct node_rig rig;
    node_rig_open(&rig, 1);
    struct rig_host *host = rig.hosts;
    host->config.ring.partitions = 32;
    host->config.rules = &rule;
    host->config.rule_count = 1;
    node_rig_start_all(&rig);
    static struct rig_call calls[SENT];
    for (unsigned i = 0; i < SENT; i++)
        node_rig_prepare(&calls[i], VERB_SET, 1000 + i);
    node_rig_submit(host, calls, SENT);
    for (unsigned i = 0; i < SENT; i++) {
        NODE_RIG_AWAIT(&rig, calls[i].answered)
        assert_int_equal(calls[i].result.status, STATUS_OK);
    }
    node_rig_run(&rig, SECOND_US);
    for (unsigned i = 0; i < SENT - 2 * FITTING; i++)
        assert_int_equal(node_rig_call(host, VERB_GET, 1000 + i), STATUS_NOT_FOUND);
    for (unsigned i = SENT - FITTING / 2; i < SENT; i++)
        assert_int_equal(node_rig_call(host, VERB_GET, 1000 + i), STATUS_OK);
    node_rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hint_outlasts_eviction_and_still_loses_to_a_later_delete),
        cmocka_unit_test(a_policy_that_comes_after_an_eviction_brings_nothing_back),
        cmocka_unit_test(an_owner_that_has_all_the_hints_it_takes_can_deliver_them),
        cmocka_unit_test(a_hint_outlasts_evictions_under_changing_policies),
        cmocka_unit_test(listed_floors_are_those_of_each_key),
        cmocka_unit_test(tombstones_that_await_hints_do_not_fill_the_store),
        cmocka_unit_test(writers_wait_for_an_eviction_that_comes_late),
        cmocka_unit_test(a_huge_write_does_not_hold_up_the_eviction_that_it_waits_for),
        cmocka_unit_test(a_large_eviction_is_chosen_over_several_turns),
        cmocka_unit_test(writes_that_wait_for_a_quota_are_evicted_in_the_order_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

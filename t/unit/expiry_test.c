/* Short-lived keys at a rate that no busy test machine could keep up in real time. */
#include <stdlib.h>
#include <sys/param.h>

#include "node_rig.h"

#define SETS_PER_MS 30
#define RATE (SETS_PER_MS * UINT64_C(1000))
#define CALLS_MS 200 /* no call takes longer */
#define RUN_MS 10000

static void churn(unsigned count)
{
    struct node_rig rig;
    node_rig_open(&rig, count);
    for (unsigned i = 0; i < count; i++) {
        rig.hosts[i].config.ring.partitions = 256;
        rig.hosts[i].config.admission_p99_ms = 1;
    }
    node_rig_start_all(&rig);
    struct rig_call(*calls)[SETS_PER_MS] = must_calloc(CALLS_MS, sizeof *calls);
    struct histogram slow_reads = {0};
    histogram_record(&slow_reads, 8 * MILLISECOND_US, 100);
    struct store_metrics stored;
    uint64_t most_items = 0, most_tombstones = 0;
    for (unsigned ms = 0; ms < RUN_MS; ms++) {
        struct rig_call *batch = calls[ms % CALLS_MS];
        for (unsigned i = 0; i < SETS_PER_MS; i++) {
            assert_true(ms < CALLS_MS || (batch[i].answered && !batch[i].result.status));
            node_rig_prepare(&batch[i], VERB_SET, ms * SETS_PER_MS + i)->exptime = 1;
        }
        node_rig_submit(rig.hosts, batch, SETS_PER_MS);
        node_rig_step(&rig);
        for (unsigned i = 0; i < count && ms % 50 == 0; i++) {
            /* They hold admission control at its floor. */
            node_observe_reads(node_rig_begin(&rig.hosts[i]), &slow_reads);
            node_end(rig.hosts[i].node);
            store_metrics(rig.hosts[i].store, &stored);
            most_items = MAX(most_items, stored.curr_items);
            most_tombstones = MAX(most_tombstones, stored.tombstones);
        }
    }
    assert_in_range(most_items, RATE / 2, 3 * RATE);
    assert_in_range(most_tombstones, RATE, 6 * RATE);
    NODE_RIG_AWAIT(&rig, !node_rig_metrics(rig.hosts).requests_in_flight)
    node_rig_close(&rig);
    free(calls);
}

static void short_lived_keys_do_not_pile_up_on_a_lone_node(void **unused)
{
    (void)unused;
    churn(1);
}

static void nor_on_a_ring(void **unused)
{
    (void)unused;
    churn(3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_lived_keys_do_not_pile_up_on_a_lone_node),
        cmocka_unit_test(nor_on_a_ring),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

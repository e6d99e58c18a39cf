/* What the store promises beyond being right: its limits, its policies and its costs. */
#include <stdlib.h>

#include "base/pages.h"
#include "base/random.h"
#include "ram/index.h"
#include "ram/sketch.h"
#include "store/disk.h"
#include "unit/store_rig.h"

static struct store_config config_of(uint64_t memory_bytes, bool memory_only)
{
    return (struct store_config){
        .partitions = 8,
        .hash_seed = 7,
        .memory_bytes = memory_bytes,
        .flush_interval_ms = 1000,
        .memory_only = memory_only,
    };
}

/* Key n gets stamp 2n + 2. RAM stays within its limit all the while. */
static void fill(struct rig *rig, unsigned from, unsigned until, uint32_t size)
{
    for (unsigned number = from; number < until; number++) {
        rig_put(rig, number, 2 * (uint64_t)number + 2, size);
        if (number % 16 && size < 1000)
            continue;
        rig_turn(rig, 100);
        rig_await_room(rig);
        if (store_needs_maintenance(rig->store))
            store_maintain(rig->store, 512u << 10);
    }
    store_flush(rig->store);
    struct store_metrics metrics = rig_metrics(rig);
    assert_true(metrics.ram_bytes <= metrics.ram_limit_bytes);
    rig_turn(rig, 100);
}

static enum store_answer answer_for(const struct rig *rig, unsigned number, struct store_use *use)
{
    struct rig_key named;
    struct row row;
    return store_get(rig->store, rig_key(rig, &named, number), &row, use);
}

static unsigned count_answers(const struct rig *rig, unsigned from, unsigned until,
                              enum store_answer answer)
{
    unsigned count = 0;
    for (unsigned number = from; number < until; number++)
        count += answer_for(rig, number, NULL) == answer;
    return count;
}

static void an_item_costs_under_38_bytes(void **state)
{
    (void)state;
    struct rig rig;
    struct store_config config = config_of(64 * MEGABYTE, true);
    config.partitions = 512;
    rig_open_diskless(&rig, config);
    fill(&rig, 0, 400000, 100);
    assert_int_equal(count_answers(&rig, 0, 400000, STORE_FOUND), 400000);
    struct store_metrics metrics = rig_metrics(&rig);
    assert_int_equal(metrics.curr_items, 400000);
    assert_in_range((metrics.ram_bytes - metrics.bytes) / metrics.curr_items, 22, 37);
    rig_close(&rig);
}

static void count_in_order(void *count, const struct scanned_row *rows, size_t row_count,
                           uint64_t next)
{
    assert_int_equal(next, POSITIONS);
    for (size_t i = 1; i < row_count; i++)
        assert_true(row_order(rows[i - 1].hash, &rows[i - 1].row, rows[i].hash, &rows[i].row) < 0);
    *(size_t *)count = row_count;
}

/* Its index is two tables deep, and is built anew and freed a table at a time. */
static void a_large_partition_grows_and_goes_in_small_steps(void **state)
{
    (void)state;
    const unsigned keys = 24 * INDEX_SPLIT_ITEMS;
    struct rig rig;
    struct store_config config = config_of(256 * MEGABYTE, true);
    config.partitions = 1;
    rig_open_diskless(&rig, config);
    uint64_t index_bytes = 0;
    for (unsigned number = 0; number < keys; number++) {
        rig_put(&rig, number, 2, 1);
        uint64_t before = index_bytes;
        index_bytes = rig_metrics(&rig).index_bytes;
        assert_true(index_bytes < before + 5 * (uint64_t)INDEX_SPLIT_ITEMS);
    }
    assert_int_equal(count_answers(&rig, 0, 2 * keys, STORE_FOUND), keys);
    size_t scanned = 0;
    store_scan(rig.store, &(struct store_scan){0, 0, POSITIONS, UINT32_MAX, false, count_in_order,
                                               &scanned, 0});
    rig_turn(&rig, 100);
    assert_int_equal(scanned, keys);
    uint64_t full_bytes = rig_metrics(&rig).ram_bytes;
    store_clear(rig.store, 0);
    assert_int_equal(count_answers(&rig, 0, keys, STORE_FOUND), 0);
    assert_true(rig_metrics(&rig).ram_bytes > full_bytes / 8 * 7);
    rig_put(&rig, 1, 4, 1);
    while (store_flush(rig.store))
        store_poll(rig.store, rig.now);
    assert_true(rig_metrics(&rig).index_bytes < 1000 &&
                rig_metrics(&rig).ram_bytes < full_bytes / 4);
    assert_int_equal(rig_read(&rig, 1), 4);
    rig_close(&rig);
}

static void a_drain_looks_through_a_large_partition_in_several_turns(void **state)
{
    (void)state;
    const unsigned keys = 700000;
    struct rig rig;
    struct store_config config = config_of(1024 * MEGABYTE, false);
    config.partitions = 1;
    rig_open_simulated(&rig, config, 1);
    for (unsigned number = 0; number < keys; number++)
        rig_put(&rig, number, 2, 0);
    rig_rest(&rig);
    for (unsigned number = 0; number < 100; number++)
        rig_put(&rig, number, 4, 0);
    store_drain_all(rig.store);
    assert_true(store_flush(rig.store));
    assert_int_not_equal(rig_metrics(&rig).dirty_bytes, 0);
    rig_drain(&rig);
    assert_int_equal(rig_metrics(&rig).drained_rows, keys + 100);
    rig_close(&rig);
}

static void a_sketch_remembers_while_it_grows_in_steps(void **state)
{
    (void)state;
    struct sketch sketch = {0};
    const uint64_t low = 1, high = UINT32_MAX - 1, later = UINT32_MAX / 2;
    sketch_fit(&sketch, 1000);
    sketch_set(&sketch, low, 1);
    sketch_set(&sketch, high, 2);
    sketch_fit(&sketch, 1000000);
    sketch_set(&sketch, later, 3);
    unsigned steps = 0;
    for (bool more = true; more; steps++) {
        more = sketch_step(&sketch);
        assert_true(sketch_get(&sketch, low) == 1 && sketch_get(&sketch, high) == 2 &&
                    sketch_get(&sketch, later) == 3);
    }
    assert_true(steps > 10 && sketch_bytes(&sketch) == 2000000);
    sketch_free(&sketch);
}

static void note_page(void *pages, void *huge_page)
{
    buffer_put(pages, &huge_page, sizeof huge_page);
}

static void huge_pages_are_announced_before_items_enter_them(void **state)
{
    (void)state;
    struct buffer pages = {0};
    struct store_config config = config_of(64 * MEGABYTE, true);
    config.prefault = note_page;
    config.prefault_context = &pages;
    struct rig rig;
    rig_open_diskless(&rig, config);
    uintptr_t page = 0;
    size_t entered = 0;
    for (unsigned number = 0; number < 10000; number++) {
        struct rig_key named;
        struct row row;
        rig_put(&rig, number, 2, 1000);
        store_get(rig.store, rig_key(&rig, &named, number), &row, NULL);
        uintptr_t previous = page;
        page = (uintptr_t)row.key & -HUGE_PAGE_BYTES;
        if (previous && page != previous) {
            assert_int_equal(pages.size, ++entered * sizeof page);
            assert_memory_equal(pages.bytes + pages.size - sizeof page, &page, sizeof page);
        }
        rig_turn(&rig, 1);
    }
    assert_int_equal(entered, 4);
    rig_close(&rig);
    buffer_free(&pages);
}

static void ten_times_ram_is_readable_and_absent_keys_seldom_touch_the_disk(void **state)
{
    (void)state;
    const unsigned keys = 80000;
    struct rig rig;
    rig_open_simulated(&rig, config_of(MEGABYTE, false), 1);
    fill(&rig, 0, keys, 120);
    for (int start = 0; start < 2; start++) {
        rig_rest(&rig);
        assert_true(count_answers(&rig, keys, 2 * keys, STORE_ON_DISK) < keys / 100);
        for (unsigned number = 0; number < keys; number += 7)
            assert_int_equal(rig_read(&rig, number), 2 * number + 2);
        assert_int_equal(rig_metrics(&rig).curr_items, keys);
        rig_stop(&rig, SIM_POWER_CUT);
        rig_start(&rig);
    }
    rig_close(&rig);
}

/* At the end a drain changes about one row in each other block. */
static void a_row_is_written_a_few_times_however_many_there_are(void **state)
{
    (void)state;
    const unsigned keys = 80000;
    struct rig rig;
    struct store_config config = config_of(MEGABYTE, false);
    config.partitions = 2;
    rig_open_simulated(&rig, config, 1);
    fill(&rig, 0, keys, 120);
    rig_rest(&rig);
    struct store_metrics metrics = rig_metrics(&rig);
    assert_in_range(metrics.disk_log_written_bytes, metrics.bytes, metrics.bytes * 14 / 3);
    for (int rests = 0; rig_metrics(&rig).disk_log_bytes > metrics.bytes * 7 / 4; rests++) {
        assert_true(rests < 100);
        rig_rest(&rig);
    }
    rig_close(&rig);
}

static void touch_or_append(struct rig *rig, unsigned number, uint32_t added_bytes)
{
    struct rig_key named;
    rig_append(rig, rig_key(rig, &named, number), added_bytes);
    rig_turn(rig, 100);
    rig_await_room(rig);
}

static void a_large_value_is_written_once_and_a_delta_costs_what_it_carries(void **state)
{
    (void)state;
    const unsigned keys = 200, size = 50000;
    struct rig rig;
    rig_open_simulated(&rig, config_of(2 * MEGABYTE, false), 1);
    fill(&rig, 0, keys, size);
    for (unsigned number = 0; number < keys; number++)
        touch_or_append(&rig, number, 0);
    rig_rest(&rig);
    struct store_metrics before = rig_metrics(&rig);
    assert_true(before.journal_bytes + before.disk_log_written_bytes < before.bytes * 11 / 10);
    for (unsigned i = 0; i < 1000; i++)
        touch_or_append(&rig, 0, 4);
    rig_rest(&rig);
    struct store_metrics after = rig_metrics(&rig);
    assert_int_equal(after.bytes - before.bytes, 4000);
    assert_in_range(after.journal_bytes - before.journal_bytes, 4000, 100000);
    assert_in_range(after.disk_log_written_bytes - before.disk_log_written_bytes, size, 2 * size);
    rig_close(&rig);
}

static void files_shrink_after_deletes_while_writes_go_on(void **state)
{
    (void)state;
    static const uint32_t sizes[] = {500, 5000};
    for (size_t i = 0; i < 2; i++) {
        const unsigned keys = 6 * MEGABYTE / sizes[i];
        struct rig rig;
        rig_open_simulated(&rig, config_of(MEGABYTE, false), 1);
        fill(&rig, 0, keys, sizes[i]);
        rig_rest(&rig);
        uint64_t full_bytes = rig_metrics(&rig).disk_log_bytes;
        for (unsigned number = 0; number < keys; number++)
            if (number % 3)
                fill(&rig, number, number + 1, 0);
        for (unsigned turns = 0; rig_metrics(&rig).disk_log_bytes > full_bytes * 2 / 3; turns++) {
            assert_true(turns < 2000);
            rig_put(&rig, keys, 2, 10);
            rig_turn(&rig, 100 * MILLISECOND_US);
        }
        for (unsigned number = 0; number < keys; number++)
            assert_int_equal(rig_read(&rig, number), 2 * number + 2);
        rig_close(&rig);
    }
}

static void under_a_limit_values_of_1_kb_fill_it_and_are_seldom_rewritten(void **state)
{
    (void)state;
    const unsigned keys = 12000, size = 1000;
    struct rig rig;
    struct store_config config = config_of(MEGABYTE, false);
    config.disk_limit_bytes = 8 * MEGABYTE;
    rig_open_simulated(&rig, config, 1);
    uint64_t horizon = 0;
    for (unsigned number = 0; number < keys; number++) {
        do
            rig_evict_oldest(&rig, &horizon, size / 2);
        while (store_room(rig.store) != ROOM_AMPLE);
        rig_put(&rig, number, 2 * number + 2, size);
    }
    struct store_metrics metrics = rig_metrics(&rig);
    uint64_t room = config.disk_limit_bytes - disk_slack_bytes(config.disk_limit_bytes);
    assert_in_range(metrics.bytes, 0, room);
    /* Those bytes include rows under the horizon, until they are swept. */
    unsigned first_kept = horizon / 2;
    assert_in_range(first_kept, 1, keys - room / 100 * 85 / size);
    for (unsigned number = first_kept; number < keys; number++)
        assert_int_equal(rig_read(&rig, number), 2 * number + 2);
    assert_in_range(metrics.disk_log_written_bytes, 0, 3 * (uint64_t)keys * size);
    rig_close(&rig);
}

static void a_restart_serves_at_once_and_then_needs_no_disk(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_simulated(&rig, config_of(4 * MEGABYTE, false), 1);
    fill(&rig, 0, 5000, 100);
    rig_rest(&rig);
    struct store_summary before = *store_summary(rig.store, 3);
    rig_stop(&rig, SIM_POWER_CUT);
    rig_start(&rig);
    assert_memory_equal(store_summary(rig.store, 3)->leaves, before.leaves, sizeof before.leaves);
    assert_int_equal(count_answers(&rig, 0, 5000, STORE_ON_DISK), 5000);
    assert_int_equal(rig_read(&rig, 17), 36);
    rig_rest(&rig);
    assert_int_equal(count_answers(&rig, 0, 5000, STORE_FOUND), 5000);
    assert_int_equal(count_answers(&rig, 5000, 50000, STORE_ON_DISK), 0);
    rig_close(&rig);
}

static void count_call(void *calls)
{
    ++*(unsigned *)calls;
}

static void loads_of_one_key_share_a_read(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_simulated(&rig, config_of(MEGABYTE, false), 1);
    fill(&rig, 0, 10, 100);
    rig_rest(&rig);
    rig_stop(&rig, SIM_KILL);
    rig_start(&rig);
    struct rig_key named;
    unsigned calls = 0;
    for (int i = 0; i < 50; i++)
        store_load(rig.store, rig_key(&rig, &named, 3), count_call, &calls);
    rig_turn(&rig, SECOND_US);
    assert_int_equal(calls, 50);
    assert_int_equal(rig_metrics(&rig).disk_reads, 1);
    rig_close(&rig);
}

/* The disk takes the row as it was, and delivers it after the change has left RAM again. */
static void a_slow_load_does_not_bring_an_old_row_back(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 16; seed++) {
        bool cleared = seed % 2;
        struct rig rig;
        struct rig_key named;
        rig_open_simulated(&rig, config_of(MEGABYTE / 16, false), seed);
        const struct store_key *key = rig_key(&rig, &named, 0);
        fill(&rig, 0, 2000, 100);
        rig_rest(&rig);
        assert_int_equal(answer_for(&rig, 0, NULL), STORE_ON_DISK);
        unsigned calls = 0;
        sim_disk_set_delays(rig.sim, (struct sim_disk_delays){.read_us = UINT32_MAX});
        store_load(rig.store, key, count_call, &calls);
        rig_turn(&rig, 1);
        sim_disk_set_delays(rig.sim, (struct sim_disk_delays){0});
        if (cleared)
            store_clear(rig.store, key->partition);
        else
            rig_put(&rig, 0, 100, 100);
        /* With no maintenance the filter fills up, and comes to suspect every key. */
        for (unsigned number = 2000; answer_for(&rig, 0, NULL) != STORE_ON_DISK; number++) {
            rig_put(&rig, number, 2, 1);
            rig_turn(&rig, 1);
        }
        assert_int_equal(calls, 0);
        while (!calls)
            rig_turn(&rig, 100 * SECOND_US);
        assert_int_equal(rig_read(&rig, 0), cleared ? 0 : 100);
        rig_close(&rig);
    }
}

struct header_question {
    struct rig *rig;
    const struct store_key *key;
    struct row row;
    bool answered;
};

static void take_header(void *context)
{
    struct header_question *question = context;
    assert_int_equal(store_get_header(question->rig->store, question->key, &question->row),
                     STORE_FOUND);
    question->answered = true;
}

/* With the value's location known, and after a restart without. A held load is no obstacle. */
static void a_header_is_loaded_without_a_value_that_is_too_large(void **state)
{
    (void)state;
    struct rig rig;
    struct rig_key named;
    rig_open_simulated(&rig, config_of(MEGABYTE / 16, false), 1);
    const struct store_key *key = rig_key(&rig, &named, 0);
    rig_put(&rig, 0, 2, 200000);
    rig_rest(&rig);
    for (int run = 0; run < 2; run++) {
        unsigned calls = 0;
        store_load_up_to(rig.store, key, 1000, count_call, &calls);
        struct header_question question = {.rig = &rig, .key = key};
        store_load_header(rig.store, key, 1000, take_header, &question);
        rig_await(&rig, &question.answered);
        assert_true(question.row.stamp == 2 && question.row.value_size == 200000);
        assert_null(question.row.value);
        assert_int_equal(store_get_header(rig.store, key, &question.row), STORE_ON_DISK);
        assert_int_equal(calls, 0);
        rig_stop(&rig, SIM_KILL);
        rig_start(&rig);
    }
    rig_close(&rig);
}

/* As when it waits for space. It has a few rows of every partition. */
static void reads_do_not_grow_ram_while_a_drain_is_stuck(void **state)
{
    (void)state;
    const unsigned keys = 20000, changed = 100;
    struct rig rig;
    rig_open_simulated(&rig, config_of(MEGABYTE, false), 1);
    fill(&rig, 0, keys, 120);
    rig_rest(&rig);
    sim_disk_set_delays(rig.sim, (struct sim_disk_delays){.drain_us = UINT32_MAX});
    for (unsigned number = 0; number < changed; number++)
        rig_put(&rig, number, 3, 120);
    while (rig_metrics(&rig).dirty_bytes)
        rig_turn(&rig, SECOND_US);
    for (unsigned number = keys; number--;)
        assert_int_equal(rig_read(&rig, number), number < changed ? 3 : 2 * number + 2);
    store_flush(rig.store);
    struct store_metrics metrics = rig_metrics(&rig);
    assert_int_equal(metrics.dirty_items, changed);
    assert_true(metrics.ram_bytes <= metrics.ram_limit_bytes);
    rig_close(&rig);
}

static void a_sweep_that_a_crash_cut_short_is_done_again(void **state)
{
    (void)state;
    struct store_config config = config_of(4 * MEGABYTE, false);
    config.partitions = 1;
    for (uint64_t seed = 0; seed < 12; seed++) {
        struct rig rig;
        rig_open_simulated(&rig, config, seed);
        fill(&rig, 0, 9000, 1);
        rig_rest(&rig);
        store_set_floors(rig.store, 0, 100000, 0);
        store_sync(rig.store);
        while (store_needs_maintenance(rig.store))
            store_maintain(rig.store, 512u << 10);
        while (rig_metrics(&rig).drained_rows < 9000 + 8000)
            rig_turn(&rig, 100);
        rig_stop(&rig, SIM_POWER_CUT);
        rig_start(&rig);
        assert_true(store_summary(rig.store, 0)->sweeping || !store_summary(rig.store, 0)->items);
        rig_close(&rig);
    }
}

static void a_value_larger_than_ram_is_kept(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_simulated(&rig, config_of(MEGABYTE, false), 1);
    rig_put(&rig, 1, 10, 5 * MEGABYTE);
    assert_false(store_takes_large(rig.store));
    assert_int_equal(store_room(rig.store), ROOM_AMPLE);
    rig_put(&rig, 2, 12, 5 * MEGABYTE);
    assert_int_equal(store_room(rig.store), ROOM_NONE);
    rig_rest(&rig);
    assert_true(store_takes_large(rig.store));
    assert_int_equal(store_room(rig.store), ROOM_AMPLE);
    assert_int_equal(answer_for(&rig, 1, NULL), STORE_ON_DISK);
    assert_int_equal(rig_read(&rig, 1), 10);
    rig_close(&rig);
}

static void a_scan_does_not_displace_what_is_in_use(void **state)
{
    (void)state;
    const unsigned hot = 3000, keys = 40000;
    for (int memory_only = 0; memory_only < 2; memory_only++) {
        struct rig rig;
        rig_open_simulated(&rig, config_of(2 * MEGABYTE, memory_only), 1);
        store_set_evicts(rig.store, STORE_EVICTS_ALONE);
        fill(&rig, 0, hot, 100);
        for (unsigned number = 0; number < hot; number++)
            rig_read(&rig, number);
        fill(&rig, hot, keys, 100);
        for (unsigned number = hot; !memory_only && number < keys; number++)
            assert_true(rig_read(&rig, number));
        assert_int_equal(count_answers(&rig, 0, hot, STORE_FOUND), hot);
        assert_true(count_answers(&rig, hot, keys, STORE_FOUND) < keys / 2);
        rig_close(&rig);
    }
}

static void memory_moves_between_sizes(void **state)
{
    (void)state;
    static const uint32_t sizes[] = {50, 100000, 700, 50};
    const uint64_t memory_bytes = 4 * MEGABYTE;
    struct rig rig;
    rig_open_diskless(&rig, config_of(memory_bytes, true));
    store_set_evicts(rig.store, STORE_EVICTS_ALONE);
    for (unsigned i = 0, from = 0; i < 4; i++) {
        unsigned until = from + 2 * memory_bytes / (sizes[i] + 40);
        fill(&rig, from, until, sizes[i]);
        uint64_t kept = count_answers(&rig, from, until, STORE_FOUND);
        assert_true(kept * (sizes[i] + 50) > memory_bytes * 85 / 100);
        from = until;
    }
    rig_close(&rig);
}

static void overwrites_of_changing_size_do_not_grow_ram(void **state)
{
    (void)state;
    struct rig rig;
    uint64_t random = 1;
    rig_open_diskless(&rig, config_of(64 * MEGABYTE, true));
    for (uint64_t stamp = 1; stamp < 300000; stamp++) {
        rig_put(&rig, random_below(&random, 20000), stamp, random_below(&random, 400));
        if (stamp % 100 == 0)
            rig_turn(&rig, 100);
    }
    struct store_metrics metrics = rig_metrics(&rig);
    assert_true(metrics.ram_bytes < metrics.bytes * 2);
    rig_close(&rig);
}

static void without_eviction_a_full_store_refuses_until_rows_go(void **state)
{
    (void)state;
    struct store_config config = config_of(MEGABYTE, true);
    config.no_eviction = true;
    struct rig rig;
    rig_open_diskless(&rig, config);
    store_set_evicts(rig.store, STORE_EVICTS_ALONE);
    unsigned count = 0;
    for (; store_room(rig.store) == ROOM_AMPLE; count++) {
        rig_put(&rig, count, 2, 100);
        rig_turn(&rig, 100);
    }
    assert_int_equal(store_room(rig.store), ROOM_FULL);
    assert_int_equal(store_excess_bytes(rig.store), 0);
    assert_int_equal(count_answers(&rig, 0, count, STORE_FOUND), count);
    assert_in_range(count, 6000, 8000);
    store_set_floors(rig.store, 0, 3, 0);
    rig_turn(&rig, 100);
    assert_int_equal(store_room(rig.store), ROOM_AMPLE);
    rig_close(&rig);
}

static void a_ring_in_memory_asks_for_horizons_and_evicts_nothing_itself(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_diskless(&rig, config_of(2 * MEGABYTE, true));
    uint64_t horizon = 0;
    for (unsigned number = 0; number < 100000; number++) {
        assert_int_equal(store_room(rig.store), ROOM_AMPLE);
        rig_put(&rig, number, number + 1, 100);
        if (number % 32 == 0)
            rig_evict_oldest(&rig, &horizon, 115);
    }
    assert_int_equal(rig_metrics(&rig).evictions, 0);
    assert_in_range(100000 - horizon, 9000, 14000);
    assert_int_equal(count_answers(&rig, horizon, 100000, STORE_FOUND), 100000 - horizon);
    rig_close(&rig);
}

static void writers_wait_for_as_long_as_eviction_frees_rows(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_diskless(&rig, config_of(MEGABYTE, true));
    unsigned count = 0;
    for (unsigned over = 0; over < 30; count++) {
        rig_put(&rig, count, 2 * count + 2, 1000);
        rig_turn(&rig, 1);
        over += store_room(rig.store) != ROOM_AMPLE;
    }
    for (uint64_t second = 1; second <= 15; second++) {
        for (uint32_t partition = 0; partition < rig.config.partitions; partition++)
            store_set_floors(rig.store, partition, 2 * second + 1, 0);
        rig_turn(&rig, SECOND_US);
        assert_int_equal(store_room(rig.store), ROOM_BACKLOGGED);
    }
    rig_turn(&rig, 6 * SECOND_US);
    assert_int_equal(store_room(rig.store), ROOM_FULL);
    rig_close(&rig);
}

static void a_store_told_to_evict_nothing_is_full_at_its_limit(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_diskless(&rig, config_of(MEGABYTE, true));
    store_set_evicts(rig.store, STORE_EVICTS_NOTHING);
    for (unsigned number = 0; store_room(rig.store) == ROOM_AMPLE; number++) {
        rig_put(&rig, number, 2, 100);
        rig_turn(&rig, 100);
    }
    assert_int_equal(store_room(rig.store), ROOM_FULL);
    assert_int_equal(store_excess_bytes(rig.store), 0);
    store_set_evicts(rig.store, STORE_EVICTS_BY_HORIZONS);
    rig_turn(&rig, 100);
    assert_int_equal(store_room(rig.store), ROOM_BACKLOGGED);
    assert_int_not_equal(store_excess_bytes(rig.store), 0);
    rig_close(&rig);
}

static bool any_partition(void *context, uint32_t partition)
{
    (void)context, (void)partition;
    return true;
}

static bool take_one(void *taken, const struct store_eviction *eviction)
{
    *(struct store_eviction *)taken = *eviction;
    return false;
}

static bool can_always_evict(void *context, uint32_t partition)
{
    (void)context, (void)partition;
    return true;
}

static bool note_first_advice(void *context, const struct store_eviction *eviction)
{
    *(struct store_eviction *)context = *eviction;
    return false;
}

/* The partition that comes first has only young rows. */
static void a_refill_does_not_make_young_rows_the_oldest(void **state)
{
    (void)state;
    enum {
        PARTITIONS = 8,
        KEYS = 800,
        SIZE = 1000
    };
    static const uint8_t value[SIZE];
    struct rig rig;
    rig_open_diskless(&rig, (struct store_config){.partitions = PARTITIONS,
                                                  .memory_bytes = 1 << 20,
                                                  .memory_only = true});
    for (uint32_t partition = 0; partition < PARTITIONS; partition++) {
        for (unsigned number = 0; number < KEYS; number++) {
            struct rig_key named;
            const struct store_key *key = rig_key(&rig, &named, number);
            uint64_t stamp = KEYS - number;
            if (key->partition == partition)
                store_put(rig.store, key,
                          &(struct row){.value = value,
                                        .value_size = SIZE,
                                        .stamp = stamp,
                                        .cas = stamp,
                                        .born = stamp + (partition ? 0 : KEYS)});
        }
        rig_turn(&rig, 1000);
    }
    struct store_eviction advice = {0};
    store_advise_evictions(
        rig.store, &(struct store_evictor){&advice, false, can_always_evict, note_first_advice});
    assert_int_not_equal(advice.below, 0);
    assert_int_not_equal(advice.partition, 0);
    rig_close(&rig);
}

static bool only_the_first_is_idle(void *context, uint32_t partition)
{
    (void)context;
    return !partition;
}

static void an_idle_partition_does_not_evict_ahead_of_busy_ones(void **state)
{
    (void)state;
    static const uint8_t value[1000];
    struct rig rig;
    rig_open_diskless(
        &rig, (struct store_config){.partitions = 8, .memory_bytes = 1 << 20, .memory_only = true});
    for (unsigned stamp = 1; stamp <= 800; stamp++) {
        struct rig_key named;
        struct row row = {.value = value,
                          .value_size = sizeof value,
                          .stamp = stamp,
                          .cas = stamp,
                          .born = stamp};
        store_put(rig.store, rig_key(&rig, &named, stamp), &row);
        rig_turn(&rig, 10);
    }
    uint64_t items = store_summary(rig.store, 0)->items;
    for (int asks = 0; asks < 20; asks++) {
        struct store_eviction advice = {0};
        store_advise_evictions(
            rig.store,
            &(struct store_evictor){&advice, false, only_the_first_is_idle, note_first_advice});
        store_set_floors(rig.store, 0, advice.below, 0);
        rig_rest(&rig);
    }
    assert_in_range(store_summary(rig.store, 0)->items, items * 7 / 8, items);
    rig_close(&rig);
}

/* Evicts as advised until there is no excess, sparing nothing. */
static void follow_advice(struct rig *rig)
{
    while (store_excess_bytes(rig->store)) {
        struct store_eviction taken = {0};
        store_advise_evictions(rig->store,
                               &(struct store_evictor){&taken, false, any_partition, take_one});
        store_set_floors(rig->store, taken.partition, taken.below, 0);
        rig_turn(rig, 100);
    }
}

/* Between the two halves, one key is written for many times the generations that are kept. */
static void the_oldest_rows_are_named_first_however_many_overwrites_came_since(void **state)
{
    (void)state;
    struct store_config config = config_of(2 * MEGABYTE, true);
    config.partitions = 256;
    struct rig rig;
    rig_open_diskless(&rig, config);
    uint64_t stamp = 0;
    for (unsigned number = 1; number <= 240; number++) {
        for (unsigned i = 0; number == 80 && i < 2000; i++) {
            rig_put(&rig, 0, ++stamp, 10000);
            rig_turn(&rig, 100);
        }
        rig_put(&rig, number, ++stamp, 10000);
        rig_turn(&rig, 100);
        follow_advice(&rig);
    }
    assert_in_range(count_answers(&rig, 1, 80, STORE_FOUND), 10, 30);
    assert_int_equal(count_answers(&rig, 80, 241, STORE_FOUND), 161);
    rig_close(&rig);
}

static void an_old_row_after_a_restart_does_not_hide_the_others_from_eviction(void **state)
{
    (void)state;
    for (int warm = 0; warm < 2; warm++) {
        struct store_config config = config_of(MEGABYTE, false);
        config.partitions = 1;
        config.disk_limit_bytes = 16 * MEGABYTE;
        struct rig rig;
        rig_open_simulated(&rig, config, 1);
        rig_put(&rig, 1, 100, 10);
        rig_drain(&rig);
        rig_stop(&rig, SIM_KILL);
        rig_start(&rig);
        if (warm)
            rig_rest(&rig);
        rig_put(&rig, 2, 50, 10);
        rig_rest(&rig);
        struct store_eviction advice = {0};
        store_advise_evictions(rig.store,
                               &(struct store_evictor){&advice, false, any_partition, take_one});
        assert_int_equal(advice.below, 101);
        rig_close(&rig);
    }
}

static void a_full_disk_refuses_and_resumes(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_simulated(&rig, config_of(MEGABYTE, false), 1);
    fill(&rig, 0, 100, 100);
    sim_disk_set_full(rig.sim, true);
    rig_turn(&rig, 100);
    assert_int_equal(store_room(rig.store), ROOM_FULL);
    assert_true(rig_metrics(&rig).disk_low && rig_metrics(&rig).disk_full);
    sim_disk_set_full(rig.sim, false);
    rig_turn(&rig, 100);
    assert_int_equal(store_room(rig.store), ROOM_AMPLE);
    rig_close(&rig);
}

static void the_journal_is_synced_within_the_flush_interval(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_simulated(&rig, config_of(MEGABYTE, false), 1);
    const struct store_progress *progress = store_progress(rig.store);
    uint64_t appended[200];
    for (unsigned tick = 0; tick < 200; tick++) {
        rig_put(&rig, 1, tick + 1, 10);
        appended[tick] = progress->appended;
        rig_turn(&rig, 25 * MILLISECOND_US);
        assert_true(tick < 40 || progress->synced >= appended[tick - 40]);
    }
    assert_in_range(rig_metrics(&rig).journal_syncs, 5, 20);
    rig_close(&rig);
}

static void a_hot_key_is_drained_once(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_simulated(&rig, config_of(MEGABYTE, false), 1);
    for (uint64_t stamp = 1; stamp < 10000; stamp++) {
        rig_put(&rig, 1, stamp, 10);
        rig_turn(&rig, 100);
    }
    rig_drain(&rig);
    assert_int_equal(rig_metrics(&rig).drained_rows, 1);
    rig_close(&rig);
}

/* Writes a key every millisecond until a drain is under way, and then every `step_us`. */
static uint64_t drain_duration_us(uint64_t step_us)
{
    struct rig rig;
    rig_open_simulated(&rig, config_of(4 * MEGABYTE, false), 1);
    uint64_t began_us = 0;
    for (unsigned number = 0; !rig_metrics(&rig).checkpoints; number++) {
        if (!began_us && rig_metrics(&rig).drained_rows)
            began_us = rig.now.steady_us;
        assert_int_equal(store_room(rig.store), ROOM_AMPLE);
        rig_put(&rig, number, 2, 100);
        rig_turn(&rig, began_us ? step_us : MILLISECOND_US);
    }
    uint64_t duration_us = rig.now.steady_us - began_us;
    rig_close(&rig);
    return duration_us;
}

static void a_drain_is_spread_out_while_writes_go_on(void **state)
{
    (void)state;
    assert_in_range(drain_duration_us(MILLISECOND_US), SECOND_US, 3 * SECOND_US);
}

static void a_drain_speeds_up_before_writers_must_wait(void **state)
{
    (void)state;
    assert_in_range(drain_duration_us(30), 1, SECOND_US);
}

static void uses_are_reported(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_diskless(&rig, config_of(MEGABYTE, true));
    rig_put(&rig, 1, 1, 10);
    struct store_use use = {.now_s = rig.now.wall_us / SECOND_US + 5};
    answer_for(&rig, 1, &use);
    use.bump = true;
    answer_for(&rig, 1, &use);
    assert_true(!use.fetched && use.idle_s == 5);
    use.now_s += 2;
    answer_for(&rig, 1, &use);
    assert_true(use.fetched && use.idle_s == 2);
    rig_put(&rig, 1, 2, 10);
    answer_for(&rig, 1, &use);
    assert_false(use.fetched);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refill_does_not_make_young_rows_the_oldest),
        cmocka_unit_test(an_idle_partition_does_not_evict_ahead_of_busy_ones),
        cmocka_unit_test(an_item_costs_under_38_bytes),
        cmocka_unit_test(a_large_partition_grows_and_goes_in_small_steps),
        cmocka_unit_test(a_drain_looks_through_a_large_partition_in_several_turns),
        cmocka_unit_test(a_sketch_remembers_while_it_grows_in_steps),
        cmocka_unit_test(huge_pages_are_announced_before_items_enter_them),
        cmocka_unit_test(ten_times_ram_is_readable_and_absent_keys_seldom_touch_the_disk),
        cmocka_unit_test(a_row_is_written_a_few_times_however_many_there_are),
        cmocka_unit_test(a_large_value_is_written_once_and_a_delta_costs_what_it_carries),
        cmocka_unit_test(files_shrink_after_deletes_while_writes_go_on),
        cmocka_unit_test(under_a_limit_values_of_1_kb_fill_it_and_are_seldom_rewritten),
        cmocka_unit_test(a_restart_serves_at_once_and_then_needs_no_disk),
        cmocka_unit_test(loads_of_one_key_share_a_read),
        cmocka_unit_test(a_slow_load_does_not_bring_an_old_row_back),
        cmocka_unit_test(a_header_is_loaded_without_a_value_that_is_too_large),
        cmocka_unit_test(reads_do_not_grow_ram_while_a_drain_is_stuck),
        cmocka_unit_test(a_sweep_that_a_crash_cut_short_is_done_again),
        cmocka_unit_test(a_value_larger_than_ram_is_kept),
        cmocka_unit_test(a_scan_does_not_displace_what_is_in_use),
        cmocka_unit_test(memory_moves_between_sizes),
        cmocka_unit_test(overwrites_of_changing_size_do_not_grow_ram),
        cmocka_unit_test(without_eviction_a_full_store_refuses_until_rows_go),
        cmocka_unit_test(a_ring_in_memory_asks_for_horizons_and_evicts_nothing_itself),
        cmocka_unit_test(writers_wait_for_as_long_as_eviction_frees_rows),
        cmocka_unit_test(a_store_told_to_evict_nothing_is_full_at_its_limit),
        cmocka_unit_test(the_oldest_rows_are_named_first_however_many_overwrites_came_since),
        cmocka_unit_test(an_old_row_after_a_restart_does_not_hide_the_others_from_eviction),
        cmocka_unit_test(a_full_disk_refuses_and_resumes),
        cmocka_unit_test(the_journal_is_synced_within_the_flush_interval),
        cmocka_unit_test(a_hot_key_is_drained_once),
        cmocka_unit_test(a_drain_is_spread_out_while_writes_go_on),
        cmocka_unit_test(a_drain_speeds_up_before_writers_must_wait),
        cmocka_unit_test(uses_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

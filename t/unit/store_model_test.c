/*
 * Random calls, checked against an array of rows. After a crash the store must equal the array as
 * it was at the journal position that it recovered to. Arguments: a first seed and a count.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/check.h"
#include "store/summary.h"
#include "unit/store_rig.h"

#define KEYS_MAX 1500 /* every eighth is a hint */
#define HOT_KEYS 10
#define PARTITIONS_TESTED 5
#define PREFIX_MAX_BYTES 256
#define KEY_PREFIXES 2

struct version {
    uint64_t stamp; /* 0 is none */
    uint32_t size;
    uint32_t offset; /* the value is the bytes of rig_fill from here on, */
    uint64_t origin; /* for this stamp */
};

struct contents {
    struct version rows[KEYS_MAX];
    struct {
        uint64_t horizon, tombstones, state;
    } partitions[PARTITIONS_TESTED + 1];
};

enum change_kind {
    CHANGE_ROW,
    CHANGE_STATE,
    CHANGE_FLOORS,
    CHANGE_CLEAR,
};

struct change {
    enum change_kind kind;
    unsigned target; /* a key or a partition */
    struct version version;
    uint64_t first, second;
    uint64_t position;
};

struct model {
    struct rig rig;
    uint64_t random, stamp;
    unsigned key_count, owed;
    bool volatile_partitions; /* they are often cleared, and so stay small */
    bool large;               /* most values are */
    struct rig_key keys[KEYS_MAX];
    struct contents now, at_start;
    struct buffer changes;
    struct prefix_table *prefixes; /* of some keys, and of all */
};

struct question {
    struct model *model;
    unsigned number;
    struct store_scan scan;
};

static uint64_t first_seed = 1, seed_count = 120;
static struct question *questions[1 << 16];
static unsigned question_count;

static unsigned below(struct model *model, uint64_t bound)
{
    CHECK(bound);
    return (unsigned)random_below(&model->random, bound);
}

/* Every field but the size follows from the stamp. */
static struct row row_of(const struct model *model, unsigned number)
{
    struct version version = model->now.rows[number];
    uint64_t bits = random_mix(version.stamp);
    return (struct row){
        .key = model->keys[number].key.bytes,
        .key_size = model->keys[number].key.size,
        .stamp = version.stamp,
        .cas = bits & 1 ? bits : version.stamp,
        .born = bits >> 16,
        .flags = bits & 2 ? (uint32_t)bits : 0,
        .expires_s = bits & 4 ? (uint32_t)(bits >> 8) : 0,
        .marks = (version.size ? 0 : bits >> 3 & ROW_TOMBSTONE) | (bits & 0xe0) >> 4,
        .value_size = version.size,
    };
}

static bool visible(const struct model *model, unsigned number)
{
    struct row row = row_of(model, number);
    uint32_t partition = model->keys[number].key.partition;
    return row.stamp && row.stamp >= model->now.partitions[partition].horizon &&
           !(row.marks & ROW_TOMBSTONE && row.stamp < model->now.partitions[partition].tombstones);
}

static void apply(struct model *model, const struct change *change)
{
    struct contents *contents = &model->now;
    if (change->kind == CHANGE_ROW) {
        contents->rows[change->target] = change->version;
    } else if (change->kind == CHANGE_STATE) {
        contents->partitions[change->target].state = change->first;
    } else {
        contents->partitions[change->target].horizon = change->first;
        contents->partitions[change->target].tombstones = change->second;
    }
    for (unsigned i = 0; change->kind == CHANGE_CLEAR && i < model->key_count; i++)
        if (model->keys[i].key.partition == change->target)
            contents->rows[i] = (struct version){0};
}

/* After the store has been told. */
static void note(struct model *model, struct change change)
{
    change.position = store_progress(model->rig.store)->appended;
    apply(model, &change);
    buffer_put(&model->changes, &change, sizeof change);
}

/* The value is its end. */
static struct blob *bytes_of(struct version version)
{
    struct blob *bytes = blob_new(version.offset + version.size);
    rig_fill(bytes->bytes, bytes->size, version.origin);
    return bytes;
}

static struct blob *value_of(struct version version)
{
    struct blob *bytes = bytes_of(version),
                *value = blob_copy(bytes->bytes + version.offset, version.size);
    blob_release(bytes);
    return value;
}

static void assert_value(const struct row *row, struct version version)
{
    struct blob *expected = value_of(version);
    assert_true(!version.size || memcmp(row->value, expected->bytes, version.size) == 0);
    blob_release(expected);
}

static void assert_row(const struct model *model, unsigned number, const struct row *row,
                       bool with_value)
{
    struct row expected = row_of(model, number);
    assert_true(visible(model, number));
    assert_int_equal(row->stamp, expected.stamp);
    assert_int_equal(row->key_size, expected.key_size);
    assert_memory_equal(row->key, expected.key, expected.key_size);
    assert_true(row->cas == expected.cas && row->born == expected.born &&
                row->flags == expected.flags && row->expires_s == expected.expires_s &&
                row->marks == expected.marks && row->value_size == expected.value_size);
    if (with_value)
        assert_value(row, model->now.rows[number]);
}

static enum store_answer check_get(struct model *model, unsigned number)
{
    struct row row;
    struct store_use use = {.bump = below(model, 2)};
    enum store_answer answer = store_get(model->rig.store, &model->keys[number].key, &row, &use);
    if (answer == STORE_FOUND)
        assert_row(model, number, &row, true);
    if (answer == STORE_ABSENT)
        assert_false(visible(model, number));
    return answer;
}

static void put(struct model *model, unsigned number)
{
    static const uint32_t limits[] = {1, 1, 40, 40, 120, 120, 120, 600, 3000};
    uint32_t size =
        below(model, below(model, 150) ? limits[below(model, COUNT_OF(limits))] : 99000);
    if (model->large && below(model, 2))
        size = below(model, 9000);
    uint64_t stamp = below(model, 20) ? ++model->stamp : 1 + below(model, model->stamp);
    model->now.rows[number] = (struct version){stamp, size, PREFIX_MAX_BYTES, stamp};
    struct row row = row_of(model, number);
    struct blob *value = value_of(model->now.rows[number]);
    row.value = value->bytes;
    row.blob = below(model, 2) ? value : NULL;
    store_put(model->rig.store, &model->keys[number].key, &row);
    blob_release(value);
    note(model, (struct change){CHANGE_ROW, number, .version = model->now.rows[number]});
}

/* As touch, append or prepend. */
static void put_delta(struct model *model, unsigned number)
{
    struct row base;
    struct version *version = &model->now.rows[number];
    if (store_get(model->rig.store, &model->keys[number].key, &base, NULL) != STORE_FOUND ||
        !base.value_size)
        return;
    struct delta delta = {.base = base.stamp};
    if (below(model, 2)) {
        delta.prefix_size = below(model, version->offset / 2 + 1);
        delta.suffix_size = below(model, 300);
    }
    version->stamp = ++model->stamp;
    version->offset -= delta.prefix_size;
    version->size += delta.prefix_size + delta.suffix_size;
    struct blob *value = value_of(*version);
    delta.prefix = value->bytes;
    delta.suffix = value->bytes + value->size - delta.suffix_size;
    struct row row = row_of(model, number);
    struct buffer scratch = {0};
    delta_apply(&delta, &base, &scratch, &row);
    store_put_delta(model->rig.store, &model->keys[number].key, &row, &delta);
    buffer_free(&scratch);
    blob_release(value);
    note(model, (struct change){CHANGE_ROW, number, .version = *version});
}

/* Gives the store its own row back, as a rewrite does. */
static void put_again(struct model *model, unsigned number)
{
    struct row row;
    if (store_get(model->rig.store, &model->keys[number].key, &row, NULL) != STORE_FOUND)
        return;
    struct store_key key = model->keys[number].key;
    key.bytes = row.key;
    store_put(model->rig.store, &key, &row);
    note(model, (struct change){CHANGE_ROW, number, .version = model->now.rows[number]});
}

static void drop(struct model *model, unsigned number)
{
    if (check_get(model, number) == STORE_ON_DISK || !visible(model, number))
        return;
    store_drop(model->rig.store, &model->keys[number].key);
    note(model, (struct change){CHANGE_ROW, .target = number});
}

static struct question *ask(struct model *model, unsigned number)
{
    assert_true(question_count < COUNT_OF(questions));
    struct question *question = questions[question_count++] = must_malloc(sizeof *question);
    *question = (struct question){model, .number = number};
    model->owed++;
    return question;
}

static void forget_questions(struct model *model)
{
    while (question_count)
        free(questions[--question_count]);
    model->owed = 0;
}

static void loaded(void *context)
{
    struct question *question = context;
    struct model *model = question->model;
    model->owed--;
    assert_int_not_equal(check_get(model, question->number), STORE_ON_DISK);
    if (!below(model, 8))
        drop(model, question->number);
    else if (!below(model, 3))
        put_delta(model, question->number);
}

static void load(struct model *model, unsigned number)
{
    bool on_disk = check_get(model, number) == STORE_ON_DISK;
    if (on_disk && below(model, 2) && store_load_cached(model->rig.store, &model->keys[number].key))
        assert_int_not_equal(check_get(model, number), STORE_ON_DISK);
    else if (on_disk || !below(model, 10))
        store_load(model->rig.store, &model->keys[number].key, loaded, ask(model, number));
}

static unsigned number_of(const struct row *row)
{
    char digits[32] = "";
    memcpy(digits, row->key + 4, row->key_size - 4u);
    return (unsigned)strtoul(digits, NULL, 10);
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct question *question = context;
    struct model *model = question->model;
    const struct store_scan *scan = &question->scan;
    model->owed--;
    assert_true(next <= scan->until && (next > scan->from || next == scan->until));
    size_t expected = 0;
    for (unsigned i = 0; i < model->key_count; i++) {
        const struct store_key *key = &model->keys[i].key;
        expected += key->partition == scan->partition && hash_position(key->hash) >= scan->from &&
                    hash_position(key->hash) < next && visible(model, i);
    }
    assert_int_equal(count, expected);
    for (size_t i = 0; i < count; i++) {
        assert_row(model, number_of(&rows[i].row), &rows[i].row, scan->values);
        assert_in_range(hash_position(rows[i].hash), scan->from, next - 1);
        assert_true(!i ||
                    row_order(rows[i - 1].hash, &rows[i - 1].row, rows[i].hash, &rows[i].row) < 0);
    }
    if (count && scan->values && !question->number) {
        struct version version = model->now.rows[number_of(&rows[count - 1].row)];
        put(model, number_of(&rows[count - 1].row));
        assert_value(&rows[count - 1].row, version);
    }
}

static void scan(struct model *model, uint32_t partition, bool whole)
{
    struct question *question = ask(model, whole);
    uint64_t from = whole ? 0 : below(model, POSITIONS);
    question->scan = (struct store_scan){
        .partition = partition,
        .from = from,
        .until = whole || below(model, 2) ? POSITIONS : from + below(model, POSITIONS - from),
        .max_bytes = whole ? UINT32_MAX : below(model, 1u << below(model, 18)),
        .values = whole || below(model, 2),
        .done = scanned,
        .context = question,
    };
    store_scan(model->rig.store, &question->scan);
}

/* A summary is exact wherever it does not say otherwise. Returns whether it says so nowhere. */
static bool check_partition(struct model *model, uint32_t partition)
{
    struct reader state = store_get_state(model->rig.store, partition);
    assert_int_equal(reader_u64(&state), model->now.partitions[partition].state);
    const struct store_summary *summary = store_summary(model->rig.store, partition);
    if (summary->sweeping)
        return false;
    struct store_summary expected = {0};
    for (unsigned i = 0; i < model->key_count; i++) {
        struct row row = row_of(model, i);
        if (model->keys[i].key.partition == partition && visible(model, i))
            summary_count(&expected, model->keys[i].key.hash, &row, ADDED);
    }
    for (unsigned leaf = 0; leaf < STORE_LEAVES; leaf++)
        if (!(summary->inexact >> leaf & 1))
            assert_int_equal(summary->leaves[leaf], expected.leaves[leaf]);
    if (summary->inexact)
        return false;
    assert_true(summary->items == expected.items && summary->tombstones == expected.tombstones &&
                summary->expiring == expected.expiring && summary->bytes == expected.bytes);
    return true;
}

static void change_partition(struct model *model, uint32_t partition)
{
    struct store *store = model->rig.store;
    struct change change = {.target = partition};
    unsigned choice = below(model, 10);
    if (choice < 5) {
        change.kind = CHANGE_STATE;
        change.first = ++model->stamp;
        uint64_t state[STORE_STATE_MAX_BYTES / 8] = {htole64(change.first)};
        store_put_state(store, partition, state,
                        8 + below(model, (choice ? 512 : sizeof state) - 7));
    } else if (choice < 9) {
        change.kind = CHANGE_FLOORS;
        change.first = model->now.partitions[partition].horizon;
        change.second = model->now.partitions[partition].tombstones;
        uint64_t *raised = choice < 7 ? &change.first : &change.second;
        *raised += 1 + below(model, model->stamp + 1 - *raised) / 2;
        model->stamp++;
        store_set_floors(store, partition, change.first, change.second);
    } else {
        change.kind = CHANGE_CLEAR;
        store_clear(store, partition);
    }
    note(model, change);
}

static void crash(struct model *model)
{
    struct store_progress before = *store_progress(model->rig.store);
    enum sim_crash kind = below(model, 2) ? SIM_KILL : SIM_POWER_CUT;
    rig_stop(&model->rig, kind);
    forget_questions(model);
    rig_start(&model->rig);
    store_count_prefixes(model->rig.store, model->prefixes, KEY_PREFIXES);
    uint64_t end = store_progress(model->rig.store)->synced;
    assert_in_range(end, kind == SIM_KILL ? before.written : before.synced, before.appended);
    model->now = model->at_start;
    const struct change *changes = (const struct change *)(void *)model->changes.bytes;
    for (size_t i = 0; i < model->changes.size / sizeof *changes && changes[i].position <= end; i++)
        apply(model, &changes[i]);
    if (model->rig.config.memory_only)
        memset(model->now.rows, 0, sizeof model->now.rows);
    model->at_start = model->now;
    model->changes.size = 0;
}

static void check_prefixes(const struct model *model)
{
    struct store_usage expected[KEY_PREFIXES] = {0};
    for (unsigned i = 0; i < model->key_count; i++) {
        struct row row = row_of(model, i);
        size_t index = prefix_table_find(model->prefixes, row.key, row.key_size);
        if (index == NO_PREFIX || !visible(model, i) || row.marks & ROW_TOMBSTONE ||
            model->keys[i].key.partition == model->rig.config.partitions)
            continue;
        expected[index].items++;
        expected[index].bytes += row.key_size + row.value_size;
    }
    for (size_t i = 0; i < KEY_PREFIXES; i++) {
        assert_int_equal(store_prefix(model->rig.store, i)->usage.items, expected[i].items);
        assert_int_equal(store_prefix(model->rig.store, i)->usage.bytes, expected[i].bytes);
    }
}

static void check_everything(struct model *model)
{
    do
        rig_rest(&model->rig);
    while (model->owed);
    rig_rest(&model->rig);
    check_prefixes(model);
    for (uint32_t partition = 0; partition <= model->rig.config.partitions; partition++) {
        assert_true(check_partition(model, partition));
        scan(model, partition, true);
    }
    for (unsigned i = 0; i < model->key_count; i++)
        load(model, i);
    while (model->owed)
        rig_turn(&model->rig, 200);
    forget_questions(model);
}

/* The log's ledger must have counted every pointer in and out, through all the crashes. */
static void check_no_space_is_lost(struct model *model)
{
    for (uint32_t partition = 0; partition <= model->rig.config.partitions; partition++)
        store_clear(model->rig.store, partition);
    rig_drain(&model->rig);
    assert_int_equal(rig_metrics(&model->rig).disk_log_bytes, 0);
}

static void step(struct model *model)
{
    unsigned number = below(model, HOT_KEYS + (below(model, 3) ? model->key_count - HOT_KEYS : 0));
    uint32_t partition = model->keys[number].key.partition;
    unsigned choice = below(model, 1000);
    if (choice < 400)
        put(model, number);
    else if (choice < 420)
        put_delta(model, number);
    else if (choice < 430)
        put_again(model, number);
    else if (choice < 480)
        drop(model, number);
    else if (choice < 730)
        load(model, number);
    else if (choice < 750)
        scan(model, partition, false);
    else if (choice < 760)
        check_partition(model, partition);
    else if (choice < 768 && (model->volatile_partitions || !below(model, 20)))
        change_partition(model, partition);
    else if (choice < 790)
        store_sync(model->rig.store);
    else if (choice < 830 && store_needs_maintenance(model->rig.store))
        store_maintain(model->rig.store, 512u << 10);
    else if (choice == 831 && !below(model, 3))
        store_count_prefixes(model->rig.store, model->prefixes, KEY_PREFIXES);
    else if (choice == 830 && !below(model, model->rig.sim ? 1 : 4))
        crash(model);
    else
        rig_turn(&model->rig, below(model, below(model, 50) ? 300 : SECOND_US));
}

static void run(uint64_t seed, bool real, unsigned steps)
{
    struct model *model = must_calloc(1, sizeof *model);
    model->random = seed;
    model->stamp = 1;
    model->key_count = below(model, 2) ? KEYS_MAX : HOT_KEYS + below(model, 200);
    model->large = real ? seed % 2 : !below(model, 3);
    model->volatile_partitions = below(model, 2);
    struct store_config config = {
        .partitions = 1 + below(model, PARTITIONS_TESTED),
        .hash_seed = seed,
        .memory_bytes = UINT64_C(16384) << below(model, real ? 5 : 10),
        .flush_interval_ms = 1000,
        .memory_only = !below(model, 8),
    };
    if (real && model->large) {
        /* Then the journal's files are small, and many become segments. */
        config.disk_limit_bytes = 16 * MEGABYTE;
        config.memory_bytes *= 16;
    }
    if (real) {
        rig_open_real(&model->rig, config);
    } else {
        rig_open_simulated(&model->rig, config, seed);
        sim_disk_set_delays(model->rig.sim, (struct sim_disk_delays){
                                                below(model, 1000), below(model, 5000),
                                                1u << below(model, 15), 1u << below(model, 12)});
    }
    for (unsigned i = 0; i < model->key_count; i++) {
        rig_key(&model->rig, &model->keys[i], i);
        if (i % 8 == 7)
            model->keys[i].key.partition = config.partitions;
    }
    const uint8_t *first = model->keys[1].key.bytes;
    const struct reader prefixes[KEY_PREFIXES] = {reader_of(first, model->keys[1].key.size),
                                                  reader_of(first, 4)};
    model->prefixes = prefix_table_new(prefixes, KEY_PREFIXES);
    store_count_prefixes(model->rig.store, model->prefixes, KEY_PREFIXES);
    for (unsigned i = 0; i < steps; i++)
        step(model);
    check_everything(model);
    crash(model);
    check_everything(model);
    check_no_space_is_lost(model);
    rig_close(&model->rig);
    buffer_free(&model->changes);
    prefix_table_free(model->prefixes);
    free(model);
}

static uint64_t current_seed;

static void agrees_with_the_model_through_crashes(void **state)
{
    (void)state;
    for (current_seed = first_seed; current_seed < first_seed + seed_count; current_seed++)
        run(current_seed, false, 4000);
    current_seed = 0;
}

static void agrees_with_the_model_on_a_real_disk(void **state)
{
    (void)state;
    for (current_seed = first_seed; current_seed <= first_seed + seed_count / 60; current_seed++)
        run(current_seed, true, 12000);
    current_seed = 0;
}

static int name_the_seed(void **state)
{
    (void)state;
    if (current_seed)
        fprintf(stderr, "seed %llu\n", (unsigned long long)current_seed);
    return 0;
}

int main(int count, char **arguments)
{
    if (count == 3) {
        first_seed = strtoull(arguments[1], NULL, 10);
        seed_count = strtoull(arguments[2], NULL, 10);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(agrees_with_the_model_through_crashes, name_the_seed),
        cmocka_unit_test_teardown(agrees_with_the_model_on_a_real_disk, name_the_seed),
    };
#ifdef __SANITIZE_THREAD__
    cmocka_set_test_filter("*real_disk"); /* the simulated one has no threads */
#endif
    return cmocka_run_group_tests(tests, NULL, NULL);
}

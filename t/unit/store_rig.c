#include "unit/store_rig.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/check.h"
#include "base/random.h"

#define TURNS_MAX 1000000

static void wake(void *context)
{
    sem_post(&((struct rig *)context)->woken);
}

static void notice(void *context, const char *line)
{
    (void)context;
    fprintf(stderr, "%s\n", line);
}

static void fatal(void *context, const struct storage_error *error)
{
    notice(context, error->text);
    _exit(EXIT_FAILURE);
}

static void open_real_disk(struct rig *rig)
{
    struct storage_error error;
    struct disk_host host = {rig, wake, notice, fatal};
    rig->dir = data_dir_open(rig->path, &error);
    rig->real =
        rig->dir ? real_disk_open(rig->dir, &rig->config, rig->writers, &host, &error) : NULL;
    if (!rig->real)
        fatal(rig, &error);
}

void rig_start(struct rig *rig)
{
    if (rig->path[0])
        open_real_disk(rig);
    rig->store = store_open(&rig->config, rig->sim ? sim_disk_interface(rig->sim) : rig->real);
    store_poll(rig->store, rig->now);
}

static void init(struct rig *rig, struct store_config config)
{
    *rig = (struct rig){.config = config,
                        .writers = config.disk_limit_bytes ? 1 : 3,
                        .now = {1, UINT64_C(1800000000) * SECOND_US}};
    sem_init(&rig->woken, 0, 0);
}

void rig_open_simulated(struct rig *rig, struct store_config config, uint64_t seed)
{
    init(rig, config);
    rig->sim = sim_disk_new(seed);
    rig_start(rig);
}

void rig_prepare_real(struct rig *rig, struct store_config config)
{
    init(rig, config);
    strcpy(rig->path, "store-test-XXXXXX");
    assert_non_null(mkdtemp(rig->path));
}

void rig_open_real(struct rig *rig, struct store_config config)
{
    rig_prepare_real(rig, config);
    rig_start(rig);
}

void rig_open_diskless(struct rig *rig, struct store_config config)
{
    init(rig, config);
    rig_start(rig);
}

void rig_stop(struct rig *rig, enum sim_crash crash)
{
    store_close(rig->store);
    if (rig->sim)
        sim_disk_crash(rig->sim, crash);
    real_disk_close(rig->real);
    data_dir_close(rig->dir);
    rig->store = NULL;
    rig->real = NULL;
    rig->dir = NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    return walk->level ? remove(path) : 0;
}

void rig_empty_directory(struct rig *rig)
{
    assert_int_equal(nftw(rig->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

void rig_close(struct rig *rig)
{
    rig_stop(rig, SIM_KILL);
    sim_disk_free(rig->sim);
    if (rig->path[0]) {
        rig_empty_directory(rig);
        assert_int_equal(rmdir(rig->path), 0);
    }
}

static void begin_turn(struct rig *rig, uint64_t step_us)
{
    rig->now.steady_us += step_us;
    rig->now.wall_us += step_us;
    if (rig->sim)
        sim_disk_advance(rig->sim, rig->now.steady_us);
    store_poll(rig->store, rig->now);
}

void rig_turn(struct rig *rig, uint64_t step_us)
{
    store_flush(rig->store);
    begin_turn(rig, step_us);
}

/* A turn that gives a real disk a moment to finish something. */
static void wait_a_turn(struct rig *rig, uint64_t step_us, unsigned *turns)
{
    assert_true(++*turns < TURNS_MAX);
    if (!store_flush(rig->store) && rig->real) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec = MIN(until.tv_nsec + 1000000, 999999999);
        sem_timedwait(&rig->woken, &until);
    }
    begin_turn(rig, step_us);
}

void rig_rest(struct rig *rig)
{
    for (unsigned turns = 0, calm = 0; calm < 100;) {
        struct store_metrics metrics = rig_metrics(rig);
        bool busy = store_needs_maintenance(rig->store);
        if (busy)
            store_maintain(rig->store, 512u << 10);
        busy |= metrics.dirty_items || metrics.partitions_sweeping || metrics.partitions_warming;
        calm = busy ? 0 : calm + 1;
        wait_a_turn(rig, 25 * MILLISECOND_US, &turns);
    }
}

void rig_drain(struct rig *rig)
{
    for (unsigned turns = 0; !store_drain_all(rig->store);)
        wait_a_turn(rig, 100, &turns);
}

void rig_await(struct rig *rig, const bool *flag)
{
    for (unsigned turns = 0; !*flag;)
        wait_a_turn(rig, 100, &turns);
}

void rig_await_room(struct rig *rig)
{
    unsigned turns = 0;
    while (store_room(rig->store) == ROOM_BACKLOGGED || store_room(rig->store) == ROOM_NONE)
        wait_a_turn(rig, 100, &turns);
}

const struct store_key *rig_key(const struct rig *rig, struct rig_key *named, unsigned number)
{
    struct store_key *key = &named->key;
    key->size = (uint8_t)snprintf(named->text, sizeof named->text, "key:%0*u",
                                  (int)(number % 3) * 8, number);
    key->bytes = (const uint8_t *)named->text;
    key->hash = key_hash(rig->config.hash_seed, key->bytes, key->size);
    key->partition = hash_partition(key->hash, rig->config.partitions);
    return key;
}

void rig_fill(uint8_t *value, uint32_t size, uint64_t stamp)
{
    for (uint32_t at = 0; at < size; at += sizeof stamp) {
        uint64_t word = htole64(random_mix((stamp << 24) + (stamp & 1 ? at / 256 : at)));
        memcpy(value + at, &word, MIN(sizeof word, size - at));
    }
}

void rig_assert_value(const struct row *row)
{
    uint8_t *expected = must_malloc(row->value_size + 1);
    rig_fill(expected, row->value_size, row->stamp);
    assert_true(!row->value_size || memcmp(row->value, expected, row->value_size) == 0);
    free(expected);
}

void rig_put(struct rig *rig, unsigned number, uint64_t stamp, uint32_t size)
{
    struct rig_key named;
    uint8_t *value = must_malloc(size + 1);
    rig_fill(value, size, stamp);
    struct row row = {.value = value, .value_size = size, .stamp = stamp, .cas = stamp};
    store_put(rig->store, rig_key(rig, &named, number), &row);
    free(value);
}

void rig_put_staged(struct rig *rig, unsigned number, uint64_t stamp, uint32_t size)
{
    struct rig_key named;
    struct blob *value = blob_new(size);
    rig_fill(value->bytes, size, stamp);
    store_stage(rig->store, value);
    while (!store_staged(rig->store))
        rig_turn(rig, 0);
    struct row row = {
        .value = value->bytes, .value_size = size, .blob = value, .stamp = stamp, .cas = stamp};
    store_put(rig->store, rig_key(rig, &named, number), &row);
    blob_release(value);
}

static void set_flag(void *flag)
{
    *(bool *)flag = true;
}

enum store_answer rig_get(struct rig *rig, const struct store_key *key, struct row *row)
{
    struct store_use use = {.now_s = (uint32_t)(rig->now.wall_us / SECOND_US), .bump = true};
    enum store_answer answer = store_get(rig->store, key, row, &use);
    if (answer == STORE_ON_DISK) {
        bool loaded = store_load_cached(rig->store, key);
        if (!loaded)
            store_load(rig->store, key, set_flag, &loaded);
        rig_await(rig, &loaded);
        answer = store_get(rig->store, key, row, &use);
    }
    assert_int_not_equal(answer, STORE_ON_DISK);
    return answer;
}

uint64_t rig_read(struct rig *rig, unsigned number)
{
    struct rig_key named;
    struct row row;
    if (rig_get(rig, rig_key(rig, &named, number), &row) == STORE_ABSENT)
        return 0;
    rig_assert_value(&row);
    return row.stamp;
}

void rig_append(struct rig *rig, const struct store_key *key, uint32_t added_bytes)
{
    struct row base;
    assert_int_equal(rig_get(rig, key, &base), STORE_FOUND);
    struct delta delta = {base.stamp, .suffix = (const uint8_t *)"more",
                          .suffix_size = added_bytes};
    struct row row = base;
    struct buffer scratch = {0};
    row.stamp++;
    delta_apply(&delta, &base, &scratch, &row);
    store_put_delta(rig->store, key, &row, &delta);
    buffer_free(&scratch);
}

void rig_evict_oldest(struct rig *rig, uint64_t *horizon, uint64_t row_bytes)
{
    *horizon += (store_excess_bytes(rig->store) + row_bytes - 1) / row_bytes;
    for (uint32_t partition = 0; partition < rig->config.partitions; partition++)
        store_set_floors(rig->store, partition, *horizon, 0);
    rig_turn(rig, 100);
}

struct store_metrics rig_metrics(const struct rig *rig)
{
    struct store_metrics metrics;
    store_metrics(rig->store, &metrics);
    return metrics;
}

/*
 * Records the real writes and syncs of a short run, and starts a store from the states that a crash
 * could have left. Each must show the rows as they were at a journal position that is no earlier
 * than the last one known to be synced, and must count them and their space exactly.
 *
 * An argument is the number of power cuts to try before each sync; where that covers all choices of
 * lost calls, all are tried. With one, kill -9 is tried at every call, and not only during the
 * start and the making of the table.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/check.h"
#include "disk/journal_file.h"
#include "store/summary.h"
#include "unit/file_recorder.h"
#include "unit/store_rig.h"

#define MOMENTS_MAX 256
/* The sizes of the journal's files and of segments follow from this, and come to 32 KB. */
#define FILESYSTEM_BYTES (4 * MEGABYTE)
#define SMALL_KEYS 1000
#define LARGE_KEYS 12
#define LARGE_BYTES 9000
/* Of fixtures/data-format-1-ring.tar.gz. */
#define FIXTURE_RING_ID UINT64_C(0x5e42e1bf051a87a2)

struct moment {
    uint64_t position, digest;
    size_t synced_at; /* the first crash point at which the store had called it synced */
};

struct run {
    struct rig rig;
    struct moment moments[MOMENTS_MAX];
    unsigned moment_count, synced_count;
    size_t first_point, started_point;
    bool follows_kill; /* the first call of the record is that of a run that was killed */
    uint64_t stamp;
};

struct census {
    uint64_t digest;
    struct store_summary summary;
    bool done;
};

static uint64_t cuts_per_sync = 1;
static bool thorough;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int statvfs(const char *path, struct statvfs *status)
{
    int result = ((__typeof__(statvfs) *)dlsym(RTLD_NEXT, "statvfs"))(path, status);
    status->f_blocks = result ? 0 : FILESYSTEM_BYTES / status->f_frsize;
    return result;
}

static void count_rows(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct census *census = context;
    assert_int_equal(next, POSITIONS);
    struct buffer encoded = {0};
    for (size_t i = 0; i < count; i++) {
        row_encode(&encoded, &rows[i].row);
        summary_count(&census->summary, rows[i].hash, &rows[i].row, ADDED);
    }
    census->digest = XXH3_64bits(encoded.bytes, encoded.size);
    census->done = true;
    buffer_free(&encoded);
}

/* Of all rows and states. */
static uint64_t digest_of(struct rig *rig)
{
    uint64_t digest = 0;
    for (uint32_t partition = 0; partition <= rig->config.partitions; partition++) {
        struct census census = {0};
        store_scan(rig->store, &(struct store_scan){partition, 0, POSITIONS, UINT32_MAX, true,
                                                    count_rows, &census, 0});
        rig_await(rig, &census.done);
        const struct store_summary *summary = store_summary(rig->store, partition);
        if (!summary->inexact && !summary->sweeping)
            assert_memory_equal(summary, &census.summary, offsetof(struct store_summary, sweeping));
        struct reader state = store_get_state(rig->store, partition);
        digest = XXH3_64bits_withSeed(state.next, state.left, random_mix(digest) ^ census.digest);
    }
    return digest;
}

/* ---- The run ---- */

static void note_synced(struct run *run)
{
    const struct store_progress *progress = store_progress(run->rig.store);
    while (run->synced_count < run->moment_count &&
           run->moments[run->synced_count].position <= progress->synced)
        run->moments[run->synced_count++].synced_at = recorder_point();
}

static void end_batch(struct run *run, bool sync)
{
    struct rig *rig = &run->rig;
    const struct store_progress *progress = store_progress(rig->store);
    if (sync)
        store_sync(rig->store);
    rig_turn(rig, 1);
    CHECK(run->moment_count < MOMENTS_MAX);
    run->moments[run->moment_count++] =
        (struct moment){progress->appended, digest_of(rig), SIZE_MAX};
    while (progress->written < progress->appended ||
           (sync && progress->synced < progress->appended))
        rig_turn(rig, 0);
    note_synced(run);
}

static void put_many(struct run *run, unsigned from, unsigned until, unsigned step, uint32_t size)
{
    for (unsigned number = from; number < until; number += step)
        rig_put(&run->rig, number, run->stamp += 2, size);
}

/* A touch if nothing is added. */
static void append(struct run *run, const char *name, uint32_t added_bytes)
{
    struct store_key key = {(const uint8_t *)name, .size = (uint8_t)strlen(name)};
    key.hash = key_hash(run->rig.config.hash_seed, key.bytes, key.size);
    key.partition = hash_partition(key.hash, run->rig.config.partitions);
    rig_append(&run->rig, &key, added_bytes);
    end_batch(run, added_bytes);
}

/* With a drain that is due by age, the journal keeps its files for reuse. */
static void drain(struct run *run, bool busy)
{
    struct rig *rig = &run->rig;
    if (busy) {
        uint64_t checkpoints = rig_metrics(rig).checkpoints;
        /* The first write finds the drain due, and the second finds it behind its pace. */
        for (unsigned i = 0; i < 2; i++) {
            rig_turn(rig, (i ? 2 : 61) * SECOND_US);
            put_many(run, 0, 1, 1, 10);
            end_batch(run, false);
        }
        while (rig_metrics(rig).checkpoints == checkpoints)
            rig_turn(rig, 0);
    } else {
        rig_rest(rig);
    }
    note_synced(run);
}

static void fill_and_change(struct run *run)
{
    struct rig_key named;
    for (unsigned part = 0; part < 3; part++) {
        put_many(run, part, SMALL_KEYS, 3, 60);
        end_batch(run, part == 1);
    }
    drain(run, true);
    run->started_point = recorder_point();
    put_many(run, 0, SMALL_KEYS, 20, 70); /* sparse enough for runs */
    end_batch(run, true);
    for (unsigned number = SMALL_KEYS; number < SMALL_KEYS + LARGE_KEYS; number += 4) {
        put_many(run, number, number + 4, 1, LARGE_BYTES);
        end_batch(run, false);
    }
    drain(run, false);
    assert_true(rig_metrics(&run->rig).disk_log_bytes > 200000);
    rig_key(&run->rig, &named, SMALL_KEYS);
    append(run, named.text, 0);
    rig_key(&run->rig, &named, SMALL_KEYS + 4);
    append(run, named.text, 4);
    append(run, named.text, 4);
    for (unsigned part = 1; part < 4; part++)
        put_many(run, SMALL_KEYS + part, SMALL_KEYS + LARGE_KEYS, 4, 10);
    store_put_state(run->rig.store, 1, "state", 5);
    store_set_floors(run->rig.store, 0, SMALL_KEYS, 0);
    end_batch(run, true);
    drain(run, false);
    /* Each of the three files has a live value, so only a cleaning can free them. */
    for (int rests = 0; rig_metrics(&run->rig).disk_log_bytes > 200000; rests++) {
        assert_true(rests < 300);
        drain(run, false);
    }
}

static void put_staged(struct run *run, unsigned number, bool sync)
{
    rig_put_staged(&run->rig, number, run->stamp += 2, 2 * BLOB_MIN_BYTES);
    put_many(run, 0, 3, 1, 60);
    end_batch(run, sync);
}

/* The first takes the name of an empty file, and the last that of one which a drain has begun. */
static void stage_values(struct run *run)
{
    put_staged(run, 10, true);
    put_many(run, 0, 5, 1, 70);
    end_batch(run, false);
    put_staged(run, 11, false);
    put_staged(run, 10, true);
    drain(run, false);
    struct blob *abandoned = blob_new(BLOB_MIN_BYTES);
    rig_fill(abandoned->bytes, abandoned->size, 2);
    store_stage(run->rig.store, abandoned);
    rig_turn(&run->rig, 0);
    blob_release(abandoned);
    put_staged(run, 12, true);
    drain(run, true);
}

static void change_the_fixture(struct run *run)
{
    append(run, "large:2", 0);
    append(run, "large:3", 4);
    put_many(run, 0, 50, 1, 60);
    end_batch(run, true);
    drain(run, false);
}

/* ---- The crashes ---- */

static void check_start(struct run *run, struct crash_state state)
{
    struct rig *rig = &run->rig;
    rig_start(rig);
    uint64_t position = store_progress(rig->store)->synced;
    const struct moment *moment = run->moments, *end = moment + run->moment_count;
    while (moment < end && moment->position != position)
        moment++;
    assert_true(moment < end);
    for (const struct moment *later = moment; later < end; later++)
        assert_true(later->position == position || later->synced_at > state.point);
    assert_int_equal(digest_of(rig), moment->digest);
    rig_drain(rig);
    assert_int_equal(digest_of(rig), moment->digest);
    for (uint32_t partition = 0; partition <= rig->config.partitions; partition++)
        store_clear(rig->store, partition);
    rig_drain(rig);
    assert_int_equal(directory_bytes(path_join(rig->path, SEGMENT_DIRECTORY).text), 0);
}

/* In a child, since a store that finds damage ends its process. */
static void check_state(struct run *run, struct crash_state state)
{
    rig_empty_directory(&run->rig);
    recorder_build(run->rig.path, state);
    pid_t child = fork();
    if (!child) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        check_start(run, state);
        _exit(EXIT_SUCCESS);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status)
        fail_msg("crash at call %zu, keeping %llx of %zu unsynced ones, torn by %llu", state.point,
                 (unsigned long long)state.kept, recorder_unsynced(state.point),
                 (unsigned long long)state.random);
}

/* Any state between two syncs is also one just before the second. Returns how many it tried. */
static unsigned check_power_cuts(struct run *run, size_t point)
{
    size_t unsynced = recorder_unsynced(point);
    uint64_t random = point, choices = UINT64_C(1) << MIN(unsynced, 63);
    unsigned count = 0;
    for (; choices <= cuts_per_sync && count < choices; count++)
        check_state(run, (struct crash_state){point, .kept = count});
    for (uint64_t i = 0; unsynced && i < MIN(cuts_per_sync, choices); i++, count++) {
        uint64_t kept = random_below(&random, 3) ? random_below(&random, UINT64_MAX) : 0;
        check_state(run, (struct crash_state){point, kept, random_below(&random, 2) * random});
    }
    if (run->follows_kill && unsynced && ++count)
        check_state(run, (struct crash_state){point, .kept = ~UINT64_C(1)});
    return count;
}

static void check_run(struct run *run, void (*work)(struct run *run))
{
    run->first_point = recorder_point();
    rig_start(&run->rig);
    run->started_point = recorder_point();
    end_batch(run, false);
    work(run);
    rig_stop(&run->rig, SIM_KILL);
    recorder_stop();
    unsigned states = 0;
    for (size_t point = run->first_point; point <= recorder_point(); point++) {
        if (recorder_is_sync(point) || point == recorder_point())
            states += check_power_cuts(run, point);
        if ((thorough || point <= run->started_point) && !recorder_is_sync(point) && ++states)
            check_state(run, (struct crash_state){point, .kept = UINT64_MAX});
    }
    print_message("%u states of %zu calls\n", states, recorder_point() - run->first_point);
    recorder_free();
    rig_close(&run->rig);
}

static struct store_config config_of(uint64_t hash_seed)
{
    return (struct store_config){.partitions = 2,
                                 .hash_seed = hash_seed,
                                 .memory_bytes = 8 * MEGABYTE,
                                 .flush_interval_ms = 1000};
}

static void a_new_directory_survives_every_crash(void **state)
{
    (void)state;
    static struct run run;
    rig_prepare_real(&run.rig, config_of(7));
    recorder_start(run.rig.path);
    check_run(&run, fill_and_change);
}

static void staged_values_survive_every_crash(void **state)
{
    (void)state;
    static struct run run;
    rig_prepare_real(&run.rig, config_of(7));
    recorder_start(run.rig.path);
    check_run(&run, stage_values);
}

static void a_directory_of_format_1_survives_every_crash(void **state)
{
    (void)state;
    static struct run run = {.stamp = UINT64_C(1) << 60};
    rig_prepare_real(&run.rig, config_of(FIXTURE_RING_ID));
    const char *source = getenv("srcdir");
    struct path fixture =
        path_join(source ? source : "..", "t/system/fixtures/data-format-1-ring.tar.gz");
    pid_t child = fork();
    if (!child)
        _exit(execlp("tar", "tar", "-xf", fixture.text, "-C", run.rig.path, "--strip-components=1",
                     "first", NULL));
    int status;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    recorder_start(run.rig.path);
    check_run(&run, change_the_fixture);
}

static void do_nothing(struct run *run)
{
    (void)run;
}

/* The kill came after a checkpoint had begun the next journal file, and before its name was synced.
 */
static void a_power_cut_may_follow_a_kill(void **state)
{
    (void)state;
    static struct run run = {.follows_kill = true};
    struct rig *rig = &run.rig;
    rig_open_real(rig, config_of(7));
    put_many(&run, 0, 10, 1, 60);
    struct path first = journal_file_path(rig->path, 0), aside = path_join(rig->path, "aside");
    assert_int_equal(link(first.text, aside.text), 0);
    rig_drain(rig);
    struct path next = journal_file_path(rig->path, store_progress(rig->store)->appended);
    rig_stop(rig, SIM_KILL);
    assert_true(rename(aside.text, first.text) == 0 && unlink(next.text) == 0);
    recorder_start(rig->path);
    close(open(next.text, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR));
    check_run(&run, do_nothing);
}

int main(int count, char **arguments)
{
    thorough = count == 2;
    if (thorough)
        cuts_per_sync = strtoull(arguments[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_directory_survives_every_crash),
        cmocka_unit_test(staged_values_survive_every_crash),
        cmocka_unit_test(a_directory_of_format_1_survives_every_crash),
        cmocka_unit_test(a_power_cut_may_follow_a_kill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

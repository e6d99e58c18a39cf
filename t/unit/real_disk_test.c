/* The store on real files: what it makes of damage, and how much space it takes. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "disk/journal_file.h"
#include "unit/store_rig.h"

#define KEYS 200

static const struct store_config usual = {
    .partitions = 16, .hash_seed = 7, .memory_bytes = 8 * MEGABYTE, .flush_interval_ms = 1000};

/* Each key in a frame of its own. Unless the store rests, they are in the journal alone. */
static void put_keys(struct rig *rig, uint64_t stamp)
{
    for (unsigned number = 0; number < KEYS; number++) {
        rig_put(rig, number, stamp + number * 2, number % 10 ? 100 : 20000);
        rig_turn(rig, 1);
    }
}

/* Returns how many are there; they must be the first ones. */
static unsigned count_keys(struct rig *rig, uint64_t stamp)
{
    unsigned count = 0;
    for (unsigned number = 0; number < KEYS; number++)
        if (rig_read(rig, number) == stamp + number * 2)
            assert_int_equal(count++, number);
    return count;
}

static struct path last_match(const struct rig *rig, const char *pattern)
{
    glob_t found;
    struct path path = path_join(rig->path, pattern);
    assert_int_equal(glob(path.text, 0, NULL, &found), 0);
    snprintf(path.text, sizeof path.text, "%s", found.gl_pathv[found.gl_pathc - 1]);
    globfree(&found);
    return path;
}

static off_t size_of(struct path path)
{
    struct stat status;
    assert_int_equal(stat(path.text, &status), 0);
    return status.st_size;
}

static void flip_byte(struct path path, off_t offset)
{
    int file = open(path.text, O_RDWR);
    uint8_t byte;
    assert_int_equal(pread(file, &byte, 1, offset), 1);
    byte ^= 0x10;
    assert_int_equal(pwrite(file, &byte, 1, offset), 1);
    close(file);
}

/* As after a power cut that came before any sync was recorded. */
static void forget_syncs(const struct rig *rig)
{
    int file = open(last_match(rig, "journal/" SYNC_RECORD_FILE).text, O_WRONLY);
    assert_true(sync_record_write(file, 0));
    close(file);
}

/* Starts the stopped store in a child and reads every key, which must end it with both texts. */
static void assert_refused(struct rig *rig, const char *name, const char *reason)
{
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (!child) {
        dup2(ends[1], STDERR_FILENO);
        rig_start(rig);
        count_keys(rig, 2);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    struct buffer said = {0};
    assert_true(file_read_all(ends[0], &said));
    close(ends[0]);
    buffer_put_u8(&said, 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    if (!strstr((char *)said.bytes, name) || !strstr((char *)said.bytes, reason))
        fail_msg("expected %s and %s in: %s", name, reason, said.bytes);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE);
    buffer_free(&said);
}

static void open_with_keys(struct rig *rig, bool drained)
{
    rig_open_real(rig, usual);
    put_keys(rig, 2);
    if (drained)
        rig_rest(rig);
    rig_stop(rig, SIM_KILL);
}

static void a_torn_tail_is_dropped_for_good(void **state)
{
    (void)state;
    for (int truncated = 0; truncated < 2; truncated++) {
        struct rig rig;
        open_with_keys(&rig, false);
        struct path file = last_match(&rig, "journal/0*");
        forget_syncs(&rig);
        if (truncated)
            assert_int_equal(truncate(file.text, size_of(file) / 2), 0);
        else
            flip_byte(file, size_of(file) / 2);
        rig_start(&rig);
        unsigned kept = count_keys(&rig, 2);
        assert_in_range(kept, KEYS / 3, KEYS * 2 / 3);
        /* The same frame again, so that the old ones behind it would fit. */
        rig_put(&rig, kept, 2 + kept * 2, kept % 10 ? 100 : 20000);
        rig_turn(&rig, 1);
        rig_stop(&rig, SIM_KILL);
        rig_start(&rig);
        assert_int_equal(count_keys(&rig, 2), kept + 1);
        rig_close(&rig);
    }
}

static void damage_to_synced_frames_is_refused(void **state)
{
    (void)state;
    struct rig rig;
    open_with_keys(&rig, false);
    struct path file = last_match(&rig, "journal/0*"), mark = last_match(&rig, "journal/synced");
    const off_t offsets[] = {0, 8, 16, 23, 24, size_of(file) / 2, size_of(file) - 1};
    for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++) {
        flip_byte(file, offsets[i]);
        assert_refused(&rig, file.text, "set-aside");
        flip_byte(file, offsets[i]);
    }
    flip_byte(mark, 1);
    assert_refused(&rig, mark.text, "set-aside");
    flip_byte(mark, 1);
    rig_start(&rig);
    assert_int_equal(count_keys(&rig, 2), KEYS);
    rig_stop(&rig, SIM_KILL);
    assert_int_equal(unlink(file.text), 0);
    assert_refused(&rig, "journal", "set-aside");
    rig_close(&rig);
}

static void a_damaged_table_is_refused(void **state)
{
    (void)state;
    static const char *const names[] = {"table/rows.wt", "table/partitions.wt",
                                        "table/segments/*[048c]", "table/segments/*[159d]",
                                        "table/WiredTiger.wt"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        struct rig rig;
        open_with_keys(&rig, true);
        struct path file = last_match(&rig, names[i]);
        for (off_t offset = 512 + 100; offset < size_of(file); offset += 512)
            flip_byte(file, offset);
        assert_refused(&rig, file.text, "set-aside");
        rig_close(&rig);
    }
}

static void missing_files_are_refused(void **state)
{
    (void)state;
    static const char *const names[] = {"table/rows.wt",           "table/partitions.wt", "table",
                                        "table/WiredTiger.turtle", "table/WiredTiger.wt", "journal",
                                        SEGMENT_DIRECTORY,         "table/segments/*"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        struct rig rig;
        open_with_keys(&rig, true);
        assert_int_equal(rename(last_match(&rig, names[i]).text, path_join(rig.path, "x").text), 0);
        assert_refused(&rig, "is damaged", "set-aside");
        rig_close(&rig);
    }
}

static void another_shape_or_mode_is_refused(void **state)
{
    (void)state;
    for (int drained = 0; drained < 2; drained++) {
        struct rig rig;
        open_with_keys(&rig, drained);
        rig.config.memory_only = true;
        assert_refused(&rig, rig.path, "without --memory-only");
        rig.config = usual;
        rig.config.hash_seed++;
        assert_refused(&rig, rig.path, "another ring");
        rig.config = usual;
        rig_start(&rig);
        assert_int_equal(count_keys(&rig, 2), KEYS);
        rig_close(&rig);
    }
}

static void wiredtiger_is_first_opened_by_a_drain(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_real(&rig, usual);
    rig_put(&rig, 1, 2, 100);
    rig_turn(&rig, 1);
    rig_stop(&rig, SIM_KILL);
    rig_start(&rig);
    assert_int_equal(rig_read(&rig, 1), 2);
    assert_false(file_exists(rig.path, "table/WiredTiger"));
    rig_drain(&rig);
    assert_true(file_exists(rig.path, "table/WiredTiger"));
    rig_stop(&rig, SIM_KILL);
    rig_start(&rig);
    assert_int_equal(rig_read(&rig, 1), 2);
    rig_close(&rig);
}

static void the_directory_is_locked_versioned_and_private(void **state)
{
    (void)state;
    struct rig rig;
    struct storage_error error;
    rig_open_real(&rig, usual);
    assert_null(data_dir_open(rig.path, &error));
    assert_true(strstr(error.text, "in use") && !error.lasting);
    rig_stop(&rig, SIM_KILL);

    glob_t found;
    struct stat status;
    assert_int_equal(glob(path_join(rig.path, "{*,*/*}").text, GLOB_BRACE, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        assert_true(stat(found.gl_pathv[i], &status) == 0 && !(status.st_mode & 077));
    globfree(&found);

    struct path format = last_match(&rig, DATA_DIR_FORMAT_FILE);
    flip_byte(format, size_of(format) - 2);
    assert_refused(&rig, rig.path, "unknown format");
    assert_int_equal(unlink(format.text), 0);
    assert_refused(&rig, rig.path, "unknown format");
    assert_int_not_equal(access(format.text, F_OK), 0);
    rig_close(&rig);
}

static void a_record_is_read_back_or_found_damaged(void **state)
{
    (void)state;
    struct rig rig;
    struct storage_error error;
    struct buffer record = {0};
    rig_open_real(&rig, usual);
    assert_true(data_dir_read(rig.dir, PREDECESSOR_RECORD, &record, &error) && !record.size);
    assert_false(data_dir_read(rig.dir, "ring", &record, &error));
    assert_non_null(strstr(error.text, "ring is damaged (it is missing)"));
    assert_true(data_dir_save(rig.dir, "ring", "a longer one", 12, &error));
    assert_true(data_dir_save(rig.dir, "ring", "short", 5, &error));
    assert_true(data_dir_read(rig.dir, "ring", &record, &error) && record.size == 5);
    assert_memory_equal(record.bytes, "short", 5);
    assert_true(real_disk_check(rig.path, &usual, &error));
    assert_true(real_disk_check(path_join(rig.path, "absent").text, &usual, &error));
    flip_byte(last_match(&rig, "ring"), 2);
    assert_false(data_dir_read(rig.dir, "ring", &record, &error));
    assert_non_null(strstr(error.text, "ring is damaged"));
    assert_true(!real_disk_check(rig.path, &usual, &error) && error.lasting);
    buffer_free(&record);
    rig_close(&rig);
}

static uint64_t space_taken(const struct rig *rig)
{
    return directory_bytes(rig->path) + directory_bytes(path_join(rig->path, "journal").text) +
           directory_bytes(path_join(rig->path, "table").text) +
           directory_bytes(path_join(rig->path, SEGMENT_DIRECTORY).text);
}

/* The change of size moves the rows from one of the table's files to another. */
static void many_times_the_limit_stays_within_it(void **state)
{
    (void)state;
    static const uint32_t sizes[] = {1000, 20000, 1000};
    struct store_config config = usual;
    config.disk_limit_bytes = 16 * MEGABYTE;
    struct rig rig;
    rig_open_real(&rig, config);
    uint64_t horizon = 0, most = 0, largest = 0;
    unsigned number = 0;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        largest = MAX(largest, sizes[i]);
        for (uint64_t sent = 0; sent < config.disk_limit_bytes; number++) {
            do {
                /* The excess counts rows under the horizon until they are swept. */
                if (rig_metrics(&rig).partitions_sweeping)
                    rig_turn(&rig, 100);
                else
                    rig_evict_oldest(&rig, &horizon, largest / 2);
                assert_int_not_equal(store_room(rig.store), ROOM_FULL);
            } while (store_room(rig.store) != ROOM_AMPLE && usleep(100) == 0);
            rig_put(&rig, number, 2 * (uint64_t)number + 2, sizes[i]);
            sent += sizes[i];
            most = number % 16 ? most : MAX(most, space_taken(&rig));
        }
    }
    assert_in_range(most, config.disk_limit_bytes / 2, config.disk_limit_bytes);
    rig_turn(&rig, 1);
    rig_stop(&rig, SIM_KILL);
    rig_start(&rig);
    assert_true(number > horizon / 2 + 4000);
    for (unsigned kept = horizon / 2 + 1; kept < number; kept += 10)
        assert_int_equal(rig_read(&rig, kept), 2 * kept + 2);
    rig_close(&rig);
}

/* Reused files hold old frames of the very same sizes, none of which may be replayed. */
/* The puts go round so many keys, with stamps from `2 * first + 1` on. */
static void overwrite(struct rig *rig, uint64_t first, uint64_t puts, unsigned keys, uint32_t size)
{
    for (uint64_t number = first; number < first + puts; number++) {
        rig_put(rig, number % keys, 2 * number + 1, size);
        do
            rig_turn(rig, 1);
        while (store_progress(rig->store)->written < store_progress(rig->store)->appended);
        rig_await_room(rig);
    }
}

static void check_reuse(uint32_t size)
{
    const uint64_t puts = 150 * MEGABYTE / size;
    const unsigned keys = 5 * MEGABYTE / size;
    struct rig rig;
    rig_open_real(&rig, usual);
    overwrite(&rig, 0, puts, keys, size);
    rig_stop(&rig, SIM_KILL);
    assert_true(directory_bytes(path_join(rig.path, "journal").text) < puts * size / 2);
    rig_start(&rig);
    for (uint64_t number = puts - keys; number < puts; number++)
        assert_int_equal(rig_read(&rig, number % keys), 2 * number + 1);
    rig_close(&rig);
}

/* The values compress, so the table copies them and the files are free. */
static void journal_files_are_reused(void **state)
{
    (void)state;
    check_reuse(64 << 10);
    check_reuse(1 << 20);
}

/*
 * A burst ends with a checkpoint at the very end of the file in use, which the table points into.
 * The next file begins at that checkpoint: when the node is idle, or with the next write.
 */
static void a_journal_file_that_holds_values_is_neither_removed_nor_reused(void **state)
{
    (void)state;
    for (int busy = 0; busy < 2; busy++) {
        const unsigned values = busy ? 17 : 3;
        struct rig rig;
        rig_open_real(&rig, usual);
        for (unsigned number = 1; number <= values; number++)
            rig_put(&rig, number, 2 * (uint64_t)number, MEGABYTE);
        while (!rig_metrics(&rig).checkpoints)
            rig_turn(&rig, 0);
        if (busy)
            overwrite(&rig, 100, 20, 1, MEGABYTE);
        for (int rests = 0; rig_metrics(&rig).disk_log_bytes < values * MEGABYTE; rests++) {
            assert_true(rests < 300);
            rig_rest(&rig);
        }
        rig_stop(&rig, SIM_KILL);
        rig_start(&rig);
        for (unsigned number = 1; number <= values; number++)
            assert_int_equal(rig_read(&rig, number), 2 * number);
        rig_close(&rig);
    }
}

static void count_load(void *count)
{
    ++*(unsigned *)count;
}

static void readers_wait_for_the_store_to_take_large_values(void **state)
{
    (void)state;
    const unsigned values = 40;
    struct rig rig;
    rig_open_real(&rig, usual);
    overwrite(&rig, 0, values, values, MEGABYTE);
    rig_drain(&rig);
    rig_stop(&rig, SIM_KILL);
    rig_start(&rig);
    unsigned loaded = 0;
    struct rig_key named;
    for (unsigned number = 0; number < values; number++)
        store_load(rig.store, rig_key(&rig, &named, number), count_load, &loaded);
    while (loaded < values) {
        unsigned before = loaded;
        store_flush(rig.store);
        usleep(20000); /* in which they could read far more */
        store_poll(rig.store, rig.now);
        assert_in_range(loaded - before, 0, 5);
    }
    rig_close(&rig);
}

/* The filesystem of a container or a tmpfs may not. */
static bool tells_what_is_cached(const struct rig *rig)
{
    char byte;
    int file = open(path_join(rig->path, DATA_DIR_FORMAT_FILE).text, O_RDONLY);
    bool tells = volume_read_cached(file, &byte, 1, 0);
    close(file);
    return tells;
}

/* Every other value compresses. Deletes make cleaning move the rest. */
static void a_cached_value_is_read_at_once_and_a_moved_one_is_found(void **state)
{
    (void)state;
    const unsigned keys = 3000;
    struct rig rig;
    rig_open_real(&rig, usual);
    for (unsigned number = 0; number < keys; number++) {
        rig_put(&rig, number, number + 1, 10000);
        rig_turn(&rig, 1);
        rig_await_room(&rig);
    }
    rig_rest(&rig);
    for (unsigned number = 0; number < keys; number++) {
        assert_int_equal(rig_read(&rig, number), number + 1);
        rig_turn(&rig, 1);
    }
    struct store_metrics before = rig_metrics(&rig);
    assert_true(before.disk_reads > keys / 2);
    if (tells_what_is_cached(&rig))
        assert_true(before.disk_reads_cached > before.disk_reads * 9 / 10);
    for (unsigned number = 0; number < keys; number++)
        if (number % 3)
            rig_put(&rig, number, keys + number + 1, 10);
    for (int rests = 0; rig_metrics(&rig).disk_log_bytes > before.disk_log_bytes / 2; rests++) {
        assert_true(rests < 300);
        rig_rest(&rig);
    }
    for (unsigned number = 0; number < keys; number++)
        assert_int_equal(rig_read(&rig, number), number + 1 + (number % 3 ? keys : 0));
    rig_close(&rig);
}

static void flushed_rows_give_their_space_back(void **state)
{
    (void)state;
    struct rig rig;
    rig_open_real(&rig, usual);
    uint64_t empty = space_taken(&rig);
    for (unsigned number = 0; number < 8000; number++) {
        rig_put(&rig, number, 2 * number + 2, number % 8 ? 1000 : 10000);
        rig_turn(&rig, 1);
        rig_await_room(&rig);
    }
    rig_rest(&rig);
    assert_true(space_taken(&rig) > empty + 16 * MEGABYTE);
    for (uint32_t partition = 0; partition < usual.partitions; partition++)
        store_set_floors(rig.store, partition, 15000, 0);
    for (int rests = 0; space_taken(&rig) > empty + 4 * MEGABYTE; rests++) {
        assert_true(rests < 300);
        rig_rest(&rig);
    }
    assert_int_equal(rig_read(&rig, 7992), 15986);
    rig_close(&rig);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_torn_tail_is_dropped_for_good),
        cmocka_unit_test(damage_to_synced_frames_is_refused),
        cmocka_unit_test(a_damaged_table_is_refused),
        cmocka_unit_test(missing_files_are_refused),
        cmocka_unit_test(another_shape_or_mode_is_refused),
        cmocka_unit_test(wiredtiger_is_first_opened_by_a_drain),
        cmocka_unit_test(the_directory_is_locked_versioned_and_private),
        cmocka_unit_test(a_record_is_read_back_or_found_damaged),
        cmocka_unit_test(many_times_the_limit_stays_within_it),
        cmocka_unit_test(journal_files_are_reused),
        cmocka_unit_test(a_journal_file_that_holds_values_is_neither_removed_nor_reused),
        cmocka_unit_test(readers_wait_for_the_store_to_take_large_values),
        cmocka_unit_test(a_cached_value_is_read_at_once_and_a_moved_one_is_found),
        cmocka_unit_test(flushed_rows_give_their_space_back),
    };
    if (count == 2)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

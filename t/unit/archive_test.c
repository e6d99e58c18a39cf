#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "ctl/archive.h"

#define PARTITIONS 3

struct rig {
    char path[32];
    int directory;
    struct buffer written; /* all rows, in the order of their partitions */
};

static int make_rig(void **state)
{
    struct rig *rig = *state = calloc(1, sizeof *rig);
    strcpy(rig->path, "/tmp/archive-XXXXXX");
    rig->directory = open(mkdtemp(rig->path), O_DIRECTORY);
    return rig->directory < 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
    (void)status, (void)type, (void)where;
    return remove(path);
}

static int free_rig(void **state)
{
    struct rig *rig = *state;
    int failed = nftw(rig->path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    close(rig->directory);
    buffer_free(&rig->written);
    free(rig);
    return failed;
}

static void put_random_row(struct buffer *out, uint64_t *seed, uint32_t value_max_bytes)
{
    struct row row = {.key_size = (uint8_t)(1 + random_below(seed, 9)),
                      .value_size = (uint32_t)random_below(seed, value_max_bytes),
                      .stamp = random_next(seed) >> 1,
                      .flags = (uint32_t)random_next(seed),
                      .expires_s = (uint32_t)random_below(seed, 3),
                      .marks = random_below(seed, 2) ? ROW_SIBLINGS : 0};
    uint64_t alphabet = random_below(seed, 2) ? 256 : 1;
    struct buffer bytes = {0};
    while (bytes.size < row.key_size + row.value_size)
        buffer_put_u8(&bytes, (uint8_t)random_below(seed, alphabet));
    row.key = bytes.bytes;
    row.value = bytes.bytes + row.key_size;
    row_encode(out, &row);
    buffer_free(&bytes);
}

/* Partition N gets N runs of two rows, and an empty one. */
static struct archive *write_archive(struct rig *rig, uint32_t value_max_bytes)
{
    uint64_t seed = 1;
    struct archive *archive = archive_new(rig->path);
    assert_true(archive_create(
        archive,
        &(struct archive_label){.ring_id = 0xabc, .started_us = 123456, .partitions = PARTITIONS}));
    for (uint32_t partition = 0; partition < PARTITIONS; partition++) {
        for (uint32_t run = 0; run < partition; run++) {
            size_t start = rig->written.size;
            put_random_row(&rig->written, &seed, value_max_bytes);
            put_random_row(&rig->written, &seed, value_max_bytes);
            struct reader rows = reader_of(rig->written.bytes + start, rig->written.size - start);
            assert_true(archive_append(archive, partition, rows, false));
        }
        assert_true(archive_append(archive, partition, reader_of(NULL, 0), true));
    }
    return archive;
}

static void write_and_commit(struct rig *rig, uint32_t value_max_bytes)
{
    struct archive *archive = write_archive(rig, value_max_bytes);
    assert_true(archive_commit(archive));
    archive_free(archive);
}

static void collect(void *out, const struct row *row)
{
    row_encode(out, row);
}

/* With `cause` NULL it must read back whole; otherwise it must be refused in those words. */
static void expect_reading(const struct rig *rig, const char *cause)
{
    struct archive *archive = archive_new(rig->path);
    struct buffer rows = {0};
    bool intact = archive_open(archive);
    for (uint32_t i = 0; intact && i < archive_label(archive)->partitions; i++)
        intact = archive_read(archive, i, collect, &rows);
    assert_int_equal(intact, !cause);
    if (cause) {
        assert_non_null(strstr(archive_error(archive), cause));
    } else {
        assert_int_equal(archive_totals(archive).rows, 6);
        assert_int_equal(rows.size, rig->written.size);
        assert_memory_equal(rows.bytes, rig->written.bytes, rows.size);
    }
    buffer_free(&rows);
    archive_free(archive);
}

static void rows_larger_than_any_buffer_come_back(void **state)
{
    write_and_commit(*state, 2 << 20);
    expect_reading(*state, NULL);
}

static void flip_each_bit(const struct rig *rig, const char *name, const char *cause)
{
    int file = openat(rig->directory, name, O_RDWR);
    off_t offset = 0;
    for (uint8_t byte; pread(file, &byte, 1, offset) == 1; offset++) {
        for (unsigned bit = 0; bit < 8; bit++) {
            assert_int_equal(pwrite(file, &(uint8_t){byte ^ 1 << bit}, 1, offset), 1);
            expect_reading(rig, cause);
        }
        assert_int_equal(pwrite(file, &byte, 1, offset), 1);
    }
    assert_true(offset > 100);
    close(file);
    expect_reading(rig, NULL);
}

static void every_flipped_bit_is_noticed(void **state)
{
    write_and_commit(*state, 20);
    flip_each_bit(*state, "partition-00002.lz4", "partition-00002.lz4");
    flip_each_bit(*state, "manifest.json", "");
}

static void every_cut_is_noticed(void **state)
{
    struct rig *rig = *state;
    write_and_commit(rig, 20);
    int file = openat(rig->directory, "partition-00002.lz4", O_RDWR);
    for (off_t size = lseek(file, 0, SEEK_END); size-- > 0;) {
        assert_int_equal(ftruncate(file, size), 0);
        expect_reading(rig, "partition-00002.lz4: damaged");
    }
    close(file);
}

static void an_unfinished_backup_is_incomplete(void **state)
{
    archive_free(write_archive(*state, 20));
    expect_reading(*state, "incomplete");
}

static void a_later_version_is_named(void **state)
{
    struct rig *rig = *state;
    int file = openat(rig->directory, "manifest.json", O_WRONLY | O_CREAT, 0600);
    dprintf(file, "{\"format\": \"ringcached backup\", \"version\": %d}", ARCHIVE_VERSION + 1);
    close(file);
    expect_reading(rig, "format version");
}

static void a_fifo_is_not_waited_for(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(mkfifoat(rig->directory, "manifest.json", 0600), 0);
    expect_reading(rig, "not a regular file");
}

static void malformed_rows_are_not_written(void **state)
{
    struct archive *archive = archive_new(((struct rig *)*state)->path);
    assert_true(archive_create(archive, &(struct archive_label){.partitions = 1}));
    assert_false(archive_append(archive, 0, reader_of("\3key", 4), true));
    archive_free(archive);
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, make_rig, free_rig)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(rows_larger_than_any_buffer_come_back),
        RIGGED(every_flipped_bit_is_noticed),
        RIGGED(every_cut_is_noticed),
        RIGGED(an_unfinished_backup_is_incomplete),
        RIGGED(a_later_version_is_named),
        RIGGED(a_fifo_is_not_waited_for),
        RIGGED(malformed_rows_are_not_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

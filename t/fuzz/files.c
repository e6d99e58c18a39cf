/* Readers of files, given real ones in a temporary directory. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/check.h"
#include "client/logins.h"
#include "ctl/archive.h"
#include "disk/journal_file.h"
#include "fuzz/fuzz.h"
#include "options/options.h"
#include "store/replay.h"
#include "unit/store_rig.h"

static struct path scratch_make(void)
{
    const char *parent = getenv("TMPDIR");
    struct path scratch = path_join(parent ? parent : P_tmpdir, "ringcached-fuzz-XXXXXX");
    CHECK(mkdtemp(scratch.text));
    return scratch;
}

static int scratch_remove_entry(const char *path, const struct stat *status, int kind,
                                struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void scratch_remove(const struct path *scratch)
{
    CHECK(nftw(scratch->text, scratch_remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0);
}

static void overwrite(const char *path, size_t offset, struct reader bytes, bool cut)
{
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    CHECK(pwrite(file, bytes.next, bytes.left, (off_t)offset) == (ssize_t)bytes.left);
    CHECK(!cut || ftruncate(file, (off_t)(offset + bytes.left)) == 0);
    close(file);
}

/* A count and that many bytes, or what is left. */
static struct reader take_piece(struct reader *in)
{
    size_t size = reader_u8(in);
    size = size < in->left ? size : in->left;
    return reader_of(reader_bytes(in, size), size);
}

/* ---- An input is a config file, and also a file of logins. ---- */

static void check_setting(void *context, const char *name, const char *value)
{
    (void)context;
    CHECK(*name && *value);
}

void fuzz_config(const uint8_t *bytes, size_t size)
{
    struct path scratch = scratch_make();
    struct path file = path_join(scratch.text, "config");
    overwrite(file.text, 0, reader_of(bytes, size), true);

    struct options options;
    if (options_parse(&options, 3, (char *[]){"ringcached", "--config", file.text, NULL}))
        options_visit(&options, check_setting, NULL);
    options_free(&options);
    logins_close(logins_open(file.text));
    scratch_remove(&scratch);
}

/* ---- An input is pieces: each is journaled as a batch, but the last, which goes in raw. ---- */

static void write_journal(const char *directory, struct reader in)
{
    struct storage_error error;
    struct buffer file = {0};
    uint64_t position = 0;
    for (struct reader piece; piece = take_piece(&in), piece.left;) {
        uint64_t size = FRAME_HEADER_BYTES + piece.left;
        if (in.left) {
            frame_header(buffer_reserve(&file, FRAME_HEADER_BYTES),
                         XXH3_64bits(piece.next, piece.left), size, position);
            file.size += FRAME_HEADER_BYTES;
        }
        buffer_put(&file, piece.next, piece.left);
        position += size;
    }
    CHECK(journal_prepare(directory, &error));
    overwrite(journal_file_path(directory, 0).text, 0, reader_of(file.bytes, file.size), true);
    buffer_free(&file);
}

/* The store's own journal is another, so its table must not point to these positions. */
static bool replay_elsewhere(void *store, struct reader batch, uint64_t position)
{
    (void)position;
    return replay_batch(store, batch, 0);
}

void fuzz_journal(const uint8_t *bytes, size_t size)
{
    struct path scratch = scratch_make();
    write_journal(scratch.text, reader_of(bytes, size));

    struct rig rig;
    struct store_config config = {.partitions = 1, .memory_bytes = 1 << 20};
    rig_open_simulated(&rig, config, 1);
    struct storage_error error;
    struct journal_extent extent = {0};
    struct disk_recovery recovery = {.context = rig.store, .replay = replay_elsewhere};
    if (journal_replay(scratch.text, 0, &recovery, &extent, &error)) {
        rig_rest(&rig);
        uint64_t items = rig_metrics(&rig).curr_items;
        rig_stop(&rig, SIM_KILL);
        rig_start(&rig);
        rig_rest(&rig);
        CHECK(rig_metrics(&rig).curr_items == items);
    }
    buffer_free(&extent.starts);
    rig_close(&rig);
    scratch_remove(&scratch);
}

/* ---- An input is rows to back up, then how:1 offset:1 and bytes to damage the backup. ---- */

static void collect_row(void *rows, const struct row *row)
{
    row_encode(rows, row);
}

static bool write_backup(const char *directory, struct reader rows)
{
    struct archive *archive = archive_new(directory);
    CHECK(archive_create(archive, &(struct archive_label){.partitions = 1}));
    bool written = archive_append(archive, 0, rows, true) && archive_commit(archive);
    archive_free(archive);
    return written;
}

static bool read_backup(const char *directory, struct buffer *rows)
{
    struct archive *archive = archive_new(directory);
    bool intact = archive_open(archive);
    for (uint32_t i = 0; intact && i < archive_label(archive)->partitions; i++)
        intact = archive_read(archive, i, collect_row, rows);
    CHECK(intact || *archive_error(archive));
    archive_free(archive);
    return intact;
}

void fuzz_backup(const uint8_t *bytes, size_t size)
{
    struct path scratch = scratch_make();
    struct reader in = reader_of(bytes, size);
    struct buffer before = {0}, after = {0};
    if (write_backup(scratch.text, take_piece(&in))) {
        CHECK(read_backup(scratch.text, &before));
        unsigned how = reader_u8(&in), offset = reader_u8(&in);
        const char *name = how & 1 ? "manifest.json" : "partition-00000.lz4";
        overwrite(path_join(scratch.text, name).text, offset, in, how & 2);
        if (read_backup(scratch.text, &after))
            CHECK(fuzz_same(&before, &after));
    }
    buffer_free(&before);
    buffer_free(&after);
    scratch_remove(&scratch);
}

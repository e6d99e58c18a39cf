#include "ctl/archive.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <lz4frame.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"

#define MANIFEST "manifest.json"
#define MANIFEST_DRAFT "manifest.draft"
#define MANIFEST_FORMAT "ringcached backup"
#define MANIFEST_MAX_BYTES (16 << 20)
#define HEX_DIGITS "0123456789abcdef"
#define READ_BYTES (256u << 10)

struct archive_part {
    FILE *file; /* while it is being written */
    XXH64_state_t hasher;
    uint64_t bytes, rows, checksum;
};

struct archive {
    const char *path;
    int directory;
    struct archive_label label;
    struct archive_part *parts;
    struct buffer packed, run, encoded_label;
    LZ4F_dctx *decompressor;
    char name[32]; /* of the file at hand, for errors */
    char error[1024];
};

struct archive *archive_new(const char *path)
{
    struct archive *archive = must_calloc(1, sizeof *archive);
    archive->path = path;
    archive->directory = -1;
    CHECK(!LZ4F_isError(LZ4F_createDecompressionContext(&archive->decompressor, LZ4F_VERSION)));
    return archive;
}

void archive_free(struct archive *archive)
{
    for (uint32_t i = 0; archive->parts && i < archive->label.partitions; i++)
        if (archive->parts[i].file)
            fclose(archive->parts[i].file);
    if (archive->directory >= 0)
        close(archive->directory);
    LZ4F_freeDecompressionContext(archive->decompressor);
    buffer_free(&archive->packed);
    buffer_free(&archive->run);
    buffer_free(&archive->encoded_label);
    free(archive->parts);
    free(archive);
}

const char *archive_error(const struct archive *archive)
{
    return archive->error;
}

const struct archive_label *archive_label(const struct archive *archive)
{
    return &archive->label;
}

struct archive_totals archive_totals(const struct archive *archive)
{
    struct archive_totals totals = {0};
    for (uint32_t i = 0; i < archive->label.partitions; i++) {
        totals.rows += archive->parts[i].rows;
        totals.bytes += archive->parts[i].bytes;
    }
    return totals;
}

static bool refuse(struct archive *archive, const char *reason)
{
    snprintf(archive->error, sizeof archive->error, "%.800s%s%s: %s", archive->path,
             archive->name[0] ? "/" : "", archive->name, reason);
    return false;
}

static bool refuse_errno(struct archive *archive)
{
    return refuse(archive, strerror(errno));
}

static void select_file(struct archive *archive, const char *name)
{
    snprintf(archive->name, sizeof archive->name, "%s", name);
}

static void select_partition(struct archive *archive, uint32_t partition)
{
    snprintf(archive->name, sizeof archive->name, "partition-%05" PRIu32 ".lz4", partition);
}

static const struct buffer *encode_label(struct archive *archive, uint32_t partition)
{
    struct buffer *out = &archive->encoded_label;
    out->size = 0;
    buffer_put(out, "RCBACKUP", 8);
    buffer_put_u32(out, ARCHIVE_VERSION);
    buffer_put_u64(out, archive->label.ring_id);
    buffer_put_u64(out, archive->label.started_us);
    buffer_put_u32(out, archive->label.partitions);
    buffer_put_u32(out, partition);
    return out;
}

static bool open_directory(struct archive *archive)
{
    archive->directory = open(archive->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return archive->directory >= 0 || refuse_errno(archive);
}

static bool take_row(struct reader *rows, struct row *row)
{
    return row_decode(rows, row) && !(row->marks & ROW_TOMBSTONE);
}

/* ---- Writing ---- */

static bool require_empty(struct archive *archive)
{
    DIR *listing = opendir(archive->path);
    if (!listing)
        return refuse_errno(archive);
    bool empty = true;
    for (const struct dirent *entry; empty && (entry = readdir(listing));)
        empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    closedir(listing);
    return empty || refuse(archive, "not empty; a backup needs a new or empty directory");
}

bool archive_create(struct archive *archive, const struct archive_label *label)
{
    CHECK(label->partitions >= 1 && label->partitions <= PARTITIONS_MAX);
    archive->label = *label;
    archive->parts = must_calloc(label->partitions, sizeof *archive->parts);
    if (mkdir(archive->path, 0700) != 0 && errno != EEXIST)
        return refuse_errno(archive);
    return open_directory(archive) && require_empty(archive);
}

static FILE *create_file(const struct archive *archive)
{
    int descriptor =
        openat(archive->directory, archive->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return descriptor < 0 ? NULL : fdopen(descriptor, "w");
}

static bool write_frame(struct archive *archive, struct archive_part *part, const void *bytes,
                        size_t size)
{
    const LZ4F_preferences_t preferences = {
        .frameInfo = {.blockSizeID = LZ4F_max256KB,
                      .blockMode = LZ4F_blockIndependent,
                      .contentChecksumFlag = LZ4F_contentChecksumEnabled}};
    size_t room = LZ4F_compressFrameBound(size, &preferences);
    uint8_t *frame = buffer_reserve(&archive->packed, room);
    size_t frame_size = LZ4F_compressFrame(frame, room, bytes, size, &preferences);
    CHECK(!LZ4F_isError(frame_size));
    XXH64_update(&part->hasher, frame, frame_size);
    part->bytes += frame_size;
    return fwrite(frame, frame_size, 1, part->file) == 1 || refuse_errno(archive);
}

static bool start_part(struct archive *archive, uint32_t partition)
{
    struct archive_part *part = &archive->parts[partition];
    part->file = create_file(archive);
    if (!part->file)
        return refuse_errno(archive);
    XXH64_reset(&part->hasher, 0);
    const struct buffer *label = encode_label(archive, partition);
    return write_frame(archive, part, label->bytes, label->size);
}

static bool end_part(struct archive *archive, struct archive_part *part)
{
    FILE *file = part->file;
    part->file = NULL;
    part->checksum = XXH64_digest(&part->hasher);
    return fclose(file) == 0 || refuse_errno(archive);
}

/* Leaves in `rows` those that have the prefix, and counts them. False if one is malformed. */
static bool select_rows(struct archive *archive, struct reader *rows, uint64_t *count)
{
    const struct archive_prefix *prefix = &archive->label.prefix;
    archive->run.size = 0;
    for (struct reader rest = *rows; rest.left;) {
        const uint8_t *start = rest.next;
        struct row row;
        if (!take_row(&rest, &row))
            return false;
        if (!archive_prefix_covers(prefix, &row))
            continue;
        ++*count;
        if (prefix->size)
            buffer_put(&archive->run, start, (size_t)(rest.next - start));
    }
    if (prefix->size)
        *rows = reader_of(archive->run.bytes, archive->run.size);
    archive->run.size = 0;
    return true;
}

bool archive_append(struct archive *archive, uint32_t partition, struct reader rows, bool last)
{
    CHECK(partition < archive->label.partitions);
    struct archive_part *part = &archive->parts[partition];
    select_partition(archive, partition);
    if (rows.left > ARCHIVE_RUN_MAX_BYTES || !select_rows(archive, &rows, &part->rows))
        return refuse(archive, "the rows to be written are malformed");
    if (!part->file && !start_part(archive, partition))
        return false;
    if (rows.left && !write_frame(archive, part, rows.next, rows.left))
        return false;
    return !last || end_part(archive, part);
}

static json_t *encode_hex(uint64_t value)
{
    return json_sprintf("%016" PRIx64, value);
}

static json_t *encode_prefix(const struct archive_prefix *prefix)
{
    char hex[2 * KEY_MAX_BYTES + 1];
    for (size_t i = 0; i < prefix->size; i++)
        snprintf(hex + 2 * i, 3, "%02x", prefix->bytes[i]);
    return prefix->size ? json_string(hex) : NULL;
}

static json_t *encode_manifest(const struct archive *archive)
{
    json_t *files = json_array();
    for (uint32_t i = 0; i < archive->label.partitions; i++) {
        const struct archive_part *part = &archive->parts[i];
        CHECK(part->bytes && !part->file);
        json_array_append_new(files, json_pack("{sI sI so}", "bytes", (json_int_t)part->bytes,
                                               "rows", (json_int_t)part->rows, "xxh64",
                                               encode_hex(part->checksum)));
    }
    return json_pack("{ss si so sI so* so}", "format", MANIFEST_FORMAT, "version", ARCHIVE_VERSION,
                     "ring_id", encode_hex(archive->label.ring_id), "started_us",
                     (json_int_t)archive->label.started_us, "prefix_hex",
                     encode_prefix(&archive->label.prefix), "files", files);
}

bool archive_commit(struct archive *archive)
{
    select_file(archive, MANIFEST_DRAFT);
    FILE *file = create_file(archive);
    if (!file)
        return refuse_errno(archive);
    json_t *manifest = encode_manifest(archive);
    bool written = json_dumpf(manifest, file, JSON_INDENT(1)) == 0 && fputc('\n', file) != EOF;
    json_decref(manifest);
    /* One sync for the filesystem costs far less than one for each of a thousand files. */
    if (fclose(file) != 0 || !written || syncfs(archive->directory) != 0 ||
        renameat(archive->directory, MANIFEST_DRAFT, archive->directory, MANIFEST) != 0 ||
        fsync(archive->directory) != 0)
        return refuse_errno(archive);
    return true;
}

/* ---- Reading ---- */

static bool decode_hex(const char *text, uint64_t *value)
{
    *value = strtoull(text, NULL, 16);
    return strlen(text) == 16 && strspn(text, HEX_DIGITS) == 16;
}

static bool decode_prefix(const char *hex, struct archive_prefix *prefix)
{
    size_t digits = strlen(hex);
    if (digits % 2 || digits > 2 * KEY_MAX_BYTES || strspn(hex, HEX_DIGITS) != digits)
        return false;
    for (; *hex; hex += 2)
        prefix->bytes[prefix->size++] = (uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
    return true;
}

static bool decode_part(json_t *file, struct archive_part *part)
{
    json_int_t bytes;
    json_int_t rows;
    const char *checksum;
    if (json_unpack(file, "{sI sI ss}", "bytes", &bytes, "rows", &rows, "xxh64", &checksum) != 0)
        return false;
    part->bytes = (uint64_t)bytes;
    part->rows = (uint64_t)rows;
    return decode_hex(checksum, &part->checksum);
}

static bool decode_contents(struct archive *archive, json_t *manifest)
{
    const char *ring_id, *prefix = "";
    json_int_t started_us;
    json_t *files;
    if (json_unpack(manifest, "{ss sI s?s so}", "ring_id", &ring_id, "started_us", &started_us,
                    "prefix_hex", &prefix, "files", &files) != 0 ||
        !decode_prefix(prefix, &archive->label.prefix))
        return false;
    size_t count = json_array_size(files);
    if (count == 0 || count > PARTITIONS_MAX || !decode_hex(ring_id, &archive->label.ring_id))
        return false;
    archive->label.started_us = (uint64_t)started_us;
    archive->label.partitions = (uint32_t)count;
    archive->parts = must_calloc(count, sizeof *archive->parts);
    for (size_t i = 0; i < count; i++)
        if (!decode_part(json_array_get(files, i), &archive->parts[i]))
            return false;
    return true;
}

static bool decode_manifest(struct archive *archive, json_t *manifest)
{
    const char *format;
    json_int_t version;
    if (json_unpack(manifest, "{ss sI}", "format", &format, "version", &version) != 0 ||
        strcmp(format, MANIFEST_FORMAT) != 0)
        return refuse(archive, "damaged, or not the manifest of a backup");
    if (version != ARCHIVE_VERSION)
        return refuse(archive, "of a format version that this ringctl does not know");
    return decode_contents(archive, manifest) || refuse(archive, "damaged");
}

/* Returns -1 after refusing. Without O_NONBLOCK, opening a FIFO would wait for ever. */
static int open_file(struct archive *archive, uint64_t *size)
{
    int descriptor = openat(archive->directory, archive->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) {
        refuse(archive, errno == ENOENT ? "missing, so the backup is incomplete" : strerror(errno));
        return -1;
    }
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(descriptor);
        refuse(archive, "not a regular file");
        return -1;
    }
    *size = (uint64_t)status.st_size;
    return descriptor;
}

bool archive_open(struct archive *archive)
{
    if (!open_directory(archive))
        return false;
    select_file(archive, MANIFEST);
    uint64_t size;
    int descriptor = open_file(archive, &size);
    if (descriptor < 0)
        return false;
    FILE *file = fdopen(descriptor, "r");
    CHECK(file);
    json_t *manifest = size <= MANIFEST_MAX_BYTES ? json_loadf(file, 0, NULL) : NULL;
    fclose(file);
    bool decoded = decode_manifest(archive, manifest);
    json_decref(manifest);
    return decoded;
}

struct archive_reading {
    void (*visit)(void *context, const struct row *row);
    void *context;
    uint32_t partition;
    uint64_t rows;
    bool labelled, mid_frame;
};

static bool visit_rows(struct archive *archive, struct archive_reading *reading, struct reader rows)
{
    for (struct row row; rows.left; reading->rows++) {
        if (!take_row(&rows, &row))
            return refuse(archive, "damaged: a row is malformed");
        if (!archive_prefix_covers(&archive->label.prefix, &row))
            return refuse(archive, "damaged: a key lacks the prefix that the manifest gives");
        if (reading->visit)
            reading->visit(reading->context, &row);
    }
    return true;
}

static bool take_frame(struct archive *archive, struct archive_reading *reading)
{
    struct reader run = reader_of(archive->run.bytes, archive->run.size);
    archive->run.size = 0;
    if (reading->labelled)
        return visit_rows(archive, reading, run);
    reading->labelled = true;
    const struct buffer *label = encode_label(archive, reading->partition);
    return (run.left == label->size && memcmp(run.next, label->bytes, run.left) == 0) ||
           refuse(archive, "its label is not the one that the manifest calls for");
}

/* A frame's checksum follows its content, so no output is pending once all input is taken. */
static bool unpack(struct archive *archive, struct archive_reading *reading, struct reader packed)
{
    while (packed.left) {
        size_t made = READ_BYTES;
        size_t taken = packed.left;
        size_t wanted = LZ4F_decompress(archive->decompressor, buffer_reserve(&archive->run, made),
                                        &made, packed.next, &taken, NULL);
        if (LZ4F_isError(wanted) || archive->run.size + made > ARCHIVE_RUN_MAX_BYTES)
            return refuse(archive, "damaged: it does not decompress");
        archive->run.size += made;
        reader_bytes(&packed, taken);
        reading->mid_frame = wanted != 0;
        if (!reading->mid_frame && !take_frame(archive, reading))
            return false;
    }
    return true;
}

static bool read_part(struct archive *archive, int descriptor, struct archive_reading *reading)
{
    struct archive_part *part = &archive->parts[reading->partition];
    uint8_t *packed = buffer_reserve(&archive->packed, READ_BYTES);
    XXH64_reset(&part->hasher, 0);
    for (ssize_t size; (size = read(descriptor, packed, READ_BYTES));) {
        if (size < 0)
            return refuse_errno(archive);
        XXH64_update(&part->hasher, packed, (size_t)size);
        if (!unpack(archive, reading, reader_of(packed, (size_t)size)))
            return false;
    }
    if (!reading->labelled || reading->mid_frame || reading->rows != part->rows ||
        XXH64_digest(&part->hasher) != part->checksum)
        return refuse(archive, "damaged: its contents are not what the manifest says");
    return true;
}

bool archive_read(struct archive *archive, uint32_t partition,
                  void (*visit)(void *context, const struct row *row), void *context)
{
    CHECK(partition < archive->label.partitions);
    select_partition(archive, partition);
    uint64_t size;
    int descriptor = open_file(archive, &size);
    if (descriptor < 0)
        return false;
    struct archive_reading reading = {.visit = visit, .context = context, .partition = partition};
    bool intact = size == archive->parts[partition].bytes
                      ? read_part(archive, descriptor, &reading)
                      : refuse(archive, "damaged: its size is not what the manifest says");
    close(descriptor);
    return intact;
}

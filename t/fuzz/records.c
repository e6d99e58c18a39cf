/* Records that nodes send and keep: what decodes must encode again, and be safe to use. */
#include "admin/ring_prefixes.h"
#include "admin/traffic.h"
#include "base/check.h"
#include "fuzz/fuzz.h"
#include "model/evaluate.h"
#include "model/versions.h"
#include "ring/view/record.h"

static bool rewrite_row(struct reader *in, struct buffer *out)
{
    struct row row;
    return row_decode(in, &row) && (row_encode(out, &row), true);
}

static bool rewrite_delta(struct reader *in, struct buffer *out)
{
    struct row row;
    struct delta delta;
    return delta_decode(in, &row, &delta) && (delta_encode(out, &row, &delta), true);
}

static bool rewrite_command(struct reader *in, struct buffer *out)
{
    struct command command;
    return command_decode(in, &command) && (command_encode(out, &command), true);
}

static bool rewrite_result(struct reader *in, struct buffer *out)
{
    struct result result;
    return result_decode(in, &result) && (result_encode(out, &result), true);
}

static void check_round_trip(bool (*rewrite)(struct reader *, struct buffer *), struct reader in)
{
    struct buffer once = {0}, twice = {0};
    if (rewrite(&in, &once)) {
        in = reader_of(once.bytes, once.size);
        CHECK(rewrite(&in, &twice) && in.left == 0);
        CHECK(fuzz_same(&once, &twice));
    }
    buffer_free(&once);
    buffer_free(&twice);
}

static void merge(const struct row *a, const struct row *b)
{
    struct buffer scratch = {0}, context = {0};
    struct row merged;
    versions_merge(a, b, &scratch, &merged);
    CHECK(versions_count(&merged) <= versions_count(a) + versions_count(b));
    versions_context(&merged, &context);
    CHECK(context.size <= VERSIONS_CONTEXT_MAX_BYTES);
    buffer_free(&scratch);
    buffer_free(&context);
}

static void apply(const struct command *command, const struct row *current)
{
    struct buffer scratch = {0}, wire = {0};
    struct result result;
    struct evaluation evaluation = {.current = current,
                                    .stamp = 1,
                                    .value_max_bytes = 1000,
                                    .scratch = &scratch,
                                    .result = &result};
    evaluate(command, &evaluation);
    result_encode(&wire, &result);
    if (evaluation.writes)
        row_encode(&wire, &evaluation.row);
    struct reader in = reader_of(wire.bytes, wire.size);
    CHECK(result_decode(&in, &result));
    CHECK(!evaluation.writes || row_decode(&in, &evaluation.row));
    buffer_free(&scratch);
    buffer_free(&wire);
}

/* An input is a row, then another to merge with it or a command to apply to it. */
void fuzz_records(const uint8_t *bytes, size_t size)
{
    struct reader in = reader_of(bytes, size);
    struct row row, other;
    struct command command;
    check_round_trip(rewrite_row, in);
    check_round_trip(rewrite_delta, in);
    check_round_trip(rewrite_result, in);
    if (!row_decode(&in, &row))
        return;
    check_round_trip(rewrite_command, in);
    struct reader again = in;
    if (row_decode(&in, &other))
        merge(&row, &other);
    if (command_decode(&again, &command) && command.verb < VERB_OFFER)
        apply(&command, row.marks & ROW_TOMBSTONE ? NULL : &row);
}

static bool rewrite_view(struct reader *in, struct buffer *out)
{
    struct ring_identity identity;
    struct ring_view view = {0};
    bool sound = record_decode(*in, &identity, &view) == NULL;
    if (sound)
        record_encode(out, &identity, &view, &(struct buffer){0});
    view_free(&view);
    in->left = 0;
    return sound;
}

/* An input is the ring's saved record, whose updates are those of gossip, less its checksum. */
void fuzz_view(const uint8_t *bytes, size_t size)
{
    struct buffer record = {0};
    buffer_put(&record, bytes, size);
    buffer_put_u64(&record, XXH3_64bits(bytes, size));
    check_round_trip(rewrite_view, reader_of(record.bytes, record.size));
    buffer_free(&record);
}

static void encode_merged(struct reader in, struct buffer *out)
{
    struct traffic traffic = {0};
    traffic_merge(&traffic, in);
    traffic_encode(&traffic, out);
    json_t *report = traffic_report(&traffic);
    CHECK(json_array_size(json_object_get(report, "keys")) <= TRAFFIC_ROWS_MAX);
    json_decref(report);
    traffic_free(&traffic);
}

/* An input is a peer's details. No row is lost by passing on what was listed. */
void fuzz_traffic(const uint8_t *bytes, size_t size)
{
    struct reader in = reader_of(bytes, size);
    struct buffer once = {0}, twice = {0};
    CHECK(ring_prefixes_take(&in).left <= size);
    encode_merged(in, &once);
    CHECK(once.size <= RING_DETAILS_MAX_BYTES);
    encode_merged(reader_of(once.bytes, once.size), &twice);
    CHECK(once.size == twice.size);
    buffer_free(&once);
    buffer_free(&twice);
}

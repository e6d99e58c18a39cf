#include "unit/proto_rig.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/instant.h"
#include "model/evaluate.h"
#include "proto/admin.h"

static size_t row_count(const struct proto_rig *rig)
{
    return rig->rows.size / sizeof(struct blob *);
}

static struct blob **slot(const struct proto_rig *rig, size_t index)
{
    return (struct blob **)(void *)rig->rows.bytes + index;
}

static struct row row_at(const struct proto_rig *rig, size_t index)
{
    struct reader in = reader_of((*slot(rig, index))->bytes, (*slot(rig, index))->size);
    struct row row;
    CHECK(row_decode(&in, &row));
    return row;
}

static bool is_live(const struct proto_rig *rig, const struct row *row)
{
    return !(row->marks & ROW_TOMBSTONE) && !row_expired(row, rig->now_s);
}

static void flush(struct proto_rig *rig)
{
    for (size_t i = 0; i < row_count(rig); i++)
        blob_release(*slot(rig, i));
    buffer_free(&rig->rows);
}

void proto_rig_open(struct proto_rig *rig, struct proto_config config)
{
    config.value_max_bytes = config.value_max_bytes ? config.value_max_bytes : 65536;
    *rig = (struct proto_rig){.config = config, .now_s = RIG_START_S, .batch = RIG_BATCH_MAX};
    rig->writer.counters = &rig->counters;
    proto_parser_open(&rig->parser, &rig->config);
}

void proto_rig_close(struct proto_rig *rig)
{
    proto_parser_close(&rig->parser);
    flush(rig);
    buffer_free(&rig->input);
    buffer_free(&rig->output);
}

static bool starts_with(const struct command *command, const char *prefix)
{
    return command->key_size >= strlen(prefix) && !memcmp(command->key, prefix, strlen(prefix));
}

static size_t find(const struct proto_rig *rig, const struct command *command, struct row *row)
{
    size_t index = 0;
    for (; index < row_count(rig); index++) {
        *row = row_at(rig, index);
        if (row->key_size == command->key_size && !memcmp(row->key, command->key, row->key_size))
            break;
    }
    return index;
}

static void keep(struct proto_rig *rig, size_t index, const struct row *row)
{
    struct buffer encoded = {0};
    row_encode(&encoded, row);
    struct blob *blob = blob_copy(encoded.bytes, encoded.size);
    buffer_free(&encoded);
    rig->stamp = row->stamp;
    if (index == row_count(rig)) {
        buffer_put(&rig->rows, &blob, sizeof blob);
    } else {
        blob_release(*slot(rig, index));
        *slot(rig, index) = blob;
    }
}

/* The far side of a peer link. */
static void serve(struct proto_rig *rig, const struct buffer *asked, struct buffer *answer)
{
    struct command command;
    struct reader in = reader_of(asked->bytes, asked->size);
    CHECK(command_decode(&in, &command) && !in.left);
    if (command.verb == VERB_FLUSH)
        flush(rig);
    if (command.verb == VERB_FLUSH || starts_with(&command, "down")) {
        uint8_t status = command.verb == VERB_FLUSH ? STATUS_OK : STATUS_NO_QUORUM;
        result_encode(answer, &(struct result){.status = status});
        return;
    }

    struct row current;
    size_t index = find(rig, &command, &current);
    struct buffer scratch = {0};
    struct result result;
    struct evaluation evaluation = {
        .current = index < row_count(rig) && is_live(rig, &current) ? &current : NULL,
        .stamp = rig->stamp + 1,
        .born = rig->now_s * SECOND_US / BORN_TICK_US,
        .actor = 1,
        .now_s = rig->now_s,
        .value_max_bytes = rig->config.value_max_bytes,
        .scratch = command_class(&command) == CLASS_READ ? NULL : &scratch,
        .result = &result};
    evaluate(&command, &evaluation);
    result_encode(answer, &result);
    if (evaluation.writes)
        keep(rig, index, &evaluation.row);
    buffer_free(&scratch);
}

static void run_command(struct proto_rig *rig, struct proto_writer *writer,
                        struct proto_request *request)
{
    struct command *command = &request->command;
    struct buffer asked = {0}, answer = {0};
    command->siblings = starts_with(command, "cart");
    command_encode(&asked, command);
    serve(rig, &asked, &answer);

    struct result result;
    struct reader in = reader_of(answer.bytes, answer.size);
    CHECK(result_decode(&in, &result) && !in.left);
    if (result.value_size >= BLOB_MIN_BYTES) {
        result.blob = blob_copy(result.value, result.value_size);
        result.value = result.blob->bytes;
    }
    proto_reply(writer, &request->context, command->key, command->key_size, &result);
    blob_release(result.blob);
    blob_release(command->blob);
    buffer_free(&asked);
    buffer_free(&answer);
}

static void dump(struct proto_rig *rig, struct proto_writer *writer,
                 const struct proto_context *context)
{
    admin_reply_dump_begin(writer, context);
    for (size_t i = 0; i < row_count(rig); i++) {
        struct row row = row_at(rig, i);
        row.stamp = row.value_size;
        if (is_live(rig, &row))
            admin_reply_dump_row(writer, context, &row);
    }
    admin_reply_done(writer, context);
}

static void administer(struct proto_rig *rig, struct proto_writer *writer,
                       const struct proto_request *request)
{
    const struct proto_context *context = &request->context;
    const struct proto_admin *admin = &request->admin;
    if (admin->verb == ADMIN_LOGIN) {
        rig->parser.authenticated =
            span_equals(admin->word, "user") && span_equals(admin->password, "pass word");
        admin_reply_login(writer, context, rig->parser.authenticated);
    } else if (admin->verb == ADMIN_CLUSTER) {
        admin_reply_cluster(writer, context, 12, "one|10.0.0.1|11211");
    } else if (admin->verb == ADMIN_DUMP) {
        dump(rig, writer, context);
    } else if (admin->verb == ADMIN_REFRESH_CERTS) {
        admin_reply_error(writer, context, "SERVER_ERROR no TLS");
    } else if (admin->verb == ADMIN_STATS && admin->word.size) {
        admin_reply_no_group(writer, context);
    } else {
        if (admin->verb == ADMIN_STATS)
            admin_reply_stat(writer, context, "zone", "a\r\nb");
        admin_reply_done(writer, context);
    }
}

static void collect(struct proto_rig *rig, struct proto_writer *writer)
{
    size_t done = 0;
    for (size_t at = 0; at < writer->splices.size; at += sizeof(struct proto_splice)) {
        struct proto_splice splice;
        memcpy(&splice, writer->splices.bytes + at, sizeof splice);
        buffer_put(&rig->output, writer->bytes.bytes + done, splice.offset - done);
        buffer_put(&rig->output, splice.blob->bytes, splice.blob->size);
        blob_release(splice.blob);
        done = splice.offset;
        rig->spliced++;
    }
    if (writer->bytes.size)
        buffer_put(&rig->output, writer->bytes.bytes + done, writer->bytes.size - done);
    buffer_free(&writer->bytes);
    buffer_free(&writer->splices);
}

/* Parses a copy of the input's exact size, so that a sanitizer sees any overrun. */
static bool run_batch(struct proto_rig *rig)
{
    size_t size = rig->input.size < PROTO_INPUT_BYTES ? rig->input.size : PROTO_INPUT_BYTES;
    uint8_t *input = size ? memcpy(must_malloc(size), rig->input.bytes, size) : NULL;
    struct proto_request requests[RIG_BATCH_MAX];
    struct proto_batch batch = proto_parse(&rig->parser, input, size, requests, rig->batch);
    CHECK(batch.count || batch.consumed || size < PROTO_INPUT_BYTES);
    CHECK(
        batch.consumed >= size ||
        !memcmp(input + batch.consumed, rig->input.bytes + batch.consumed, size - batch.consumed));

    for (struct proto_request *request = requests; request < requests + batch.count; request++) {
        CHECK(!rig->closed);
        rig->closed = request->kind == PROTO_CLOSE;
        if (request->kind == PROTO_COMMAND)
            run_command(rig, &rig->writer, request);
        else if (request->kind == PROTO_ADMIN)
            administer(rig, &rig->writer, request);
        else
            proto_reply(&rig->writer, &request->context, NULL, 0, NULL);
    }
    collect(rig, &rig->writer);
    buffer_consume(&rig->input, batch.consumed);
    free(input);
    return batch.count || batch.consumed;
}

/* Between any two reads, a restart must make no difference. */
static void restart_parser(struct proto_rig *rig)
{
    struct buffer saved = {0};
    proto_save(&rig->parser, &rig->writer, &saved);
    proto_parser_close(&rig->parser);
    proto_parser_open(&rig->parser, &rig->config);
    rig->writer = (struct proto_writer){.counters = &rig->counters};
    CHECK(proto_restore(&rig->parser, &rig->writer, reader_of(saved.bytes, saved.size)));
    buffer_free(&saved);
}

void proto_rig_feed(struct proto_rig *rig, const void *bytes, size_t size)
{
    uint8_t *room;
    size_t direct =
        rig->fills_bodies && !rig->input.size ? proto_body_room(&rig->parser, &room) : 0;
    direct = direct < size ? direct : size;
    if (direct) {
        memcpy(room, bytes, direct);
        proto_body_filled(&rig->parser, direct);
    }
    buffer_put(&rig->input, (const uint8_t *)bytes + direct, size - direct);
    while (run_batch(rig))
        continue;
    /* A large value that comes in crumbs would be copied too often. */
    if (size > 64 || proto_body_room(&rig->parser, &room) < 64)
        restart_parser(rig);
}

/*
 * The client protocols: parse, evaluate on a store of one item, reply. The replies must not depend
 * on how the network cuts the stream. The first byte of an input picks the settings and the cuts.
 */
#include <stdlib.h>

#include "base/check.h"
#include "base/random.h"
#include "fuzz/fuzz.h"
#include "model/evaluate.h"
#include "proto/admin.h"

#define NOW_S 1800000000
#define BATCH_MAX 8

struct session {
    struct proto_parser parser;
    struct proto_writer writer;
    struct proto_counters counters;
    struct buffer item; /* encoded; every key names it */
    uint64_t stamp;
    bool closed;
};

/* Commands may be forwarded, so a peer must accept whatever a parser makes. */
static void check_forwardable(const struct command *command)
{
    struct buffer wire = {0};
    struct command copy;
    command_encode(&wire, command);
    struct reader in = reader_of(wire.bytes, wire.size);
    CHECK(command_decode(&in, &copy) && in.left == 0);
    buffer_free(&wire);
}

static void run_command(struct session *session, const struct command *command,
                        const struct proto_context *context)
{
    struct row current;
    struct result result = {0};
    struct buffer scratch = {0}, written = {0};
    struct reader item = reader_of(session->item.bytes, session->item.size);
    bool live = row_decode(&item, &current) && !(current.marks & ROW_TOMBSTONE) &&
                !row_expired(&current, NOW_S);
    CHECK(!item.failed || session->item.size == 0);
    current.key = command->key;
    current.key_size = command->key_size;
    struct evaluation evaluation = {.current = live ? &current : NULL,
                                    .stamp = ++session->stamp,
                                    .now_s = NOW_S,
                                    .value_max_bytes = session->parser.config->value_max_bytes,
                                    .scratch = &scratch,
                                    .result = &result};
    if (command->verb != VERB_FLUSH) {
        check_forwardable(command);
        if (command->key[0] == '!')
            result.status = STATUS_NO_QUORUM;
        else
            evaluate(command, &evaluation);
    }
    proto_reply(&session->writer, context, command->key, command->key_size, &result);
    if (evaluation.writes) {
        row_encode(&written, &evaluation.row);
        buffer_free(&session->item);
        session->item = written;
    }
    buffer_free(&scratch);
    blob_release(command->blob);
}

static void run_admin(struct session *session, const struct proto_admin *admin,
                      const struct proto_context *context)
{
    buffer_put(&session->writer.bytes, admin->word.bytes, admin->word.size);
    buffer_put(&session->writer.bytes, admin->password.bytes, admin->password.size);
    if (admin->verb == ADMIN_LOGIN) {
        session->parser.authenticated = admin->password.size % 2 == 0;
        admin_reply_login(&session->writer, context, session->parser.authenticated);
    } else if (admin->verb == ADMIN_CLUSTER) {
        admin_reply_cluster(&session->writer, context, 1, "host|127.0.0.1|11211");
    } else if (admin->verb != ADMIN_SHUTDOWN) {
        admin_reply_done(&session->writer, context);
    }
}

static void run_request(struct session *session, const struct proto_request *request)
{
    CHECK(!session->closed);
    if (request->kind == PROTO_COMMAND) {
        CHECK(!session->parser.config->login || session->parser.authenticated);
        run_command(session, &request->command, &request->context);
    } else if (request->kind == PROTO_ADMIN) {
        run_admin(session, &request->admin, &request->context);
    } else {
        proto_reply(&session->writer, &request->context, NULL, 0, NULL);
        session->closed = request->kind == PROTO_CLOSE;
    }
}

/* The parser gets an allocation of the exact size, so that ASan sees a read past its end. */
static void parse_pending(struct session *session, struct buffer *pending, size_t capacity)
{
    struct proto_request requests[BATCH_MAX];
    struct proto_batch batch;
    struct blob *input = blob_copy(pending->bytes, pending->size);
    size_t used = 0;
    do {
        batch = proto_parse(&session->parser, input->bytes + used, input->size - used, requests,
                            capacity);
        used += batch.consumed;
        CHECK(batch.count <= capacity && used <= input->size);
        for (size_t i = 0; i < batch.count; i++)
            run_request(session, &requests[i]);
    } while (!session->closed && (batch.count || batch.consumed));
    CHECK(session->closed || input->size - used < PROTO_INPUT_BYTES);
    buffer_consume(pending, used);
    blob_release(input);
}

/* Frees the writer's buffers. */
static struct buffer flatten(struct proto_writer *writer)
{
    struct buffer out = {0};
    struct reader bytes = reader_of(writer->bytes.bytes, writer->bytes.size);
    for (size_t at = 0; at < writer->splices.size; at += sizeof(struct proto_splice)) {
        const struct proto_splice *splice = (void *)(writer->splices.bytes + at);
        size_t before = splice->offset - (writer->bytes.size - bytes.left);
        buffer_put(&out, reader_bytes(&bytes, before), before);
        buffer_put(&out, splice->blob->bytes, splice->blob->size);
        blob_release(splice->blob);
    }
    buffer_put(&out, bytes.next, bytes.left);
    buffer_free(&writer->bytes);
    buffer_free(&writer->splices);
    return out;
}

static struct buffer converse(const struct proto_config *config, struct reader stream,
                              uint64_t seed, size_t piece_max)
{
    struct session session = {.writer.counters = &session.counters};
    struct buffer pending = {0};
    proto_parser_open(&session.parser, config);
    while (stream.left && !session.closed) {
        size_t size = 1 + random_below(&seed, piece_max);
        size = size < stream.left ? size : stream.left;
        buffer_put(&pending, reader_bytes(&stream, size), size);
        parse_pending(&session, &pending, 1 + random_below(&seed, BATCH_MAX));
    }
    proto_parser_close(&session.parser);
    buffer_free(&pending);
    buffer_free(&session.item);
    return flatten(&session.writer);
}

/* Byte 0xfe and a count stand for a long run, which puts lines and values past their limits. */
static struct buffer expand_runs(struct reader in)
{
    struct buffer out = {0};
    while (in.left) {
        uint8_t byte = reader_u8(&in);
        size_t run = byte == 0xfe && out.size < 2 * BLOB_MIN_BYTES ? reader_u8(&in) * 128 : 0;
        memset(buffer_reserve(&out, run), 'x', run);
        out.size += run;
        if (!run)
            buffer_put_u8(&out, byte);
    }
    return out;
}

static void fuzz_dialect(enum proto_dialect dialect, const uint8_t *bytes, size_t size)
{
    struct reader in = reader_of(bytes, size);
    uint8_t choice = reader_u8(&in);
    struct proto_config config = {.value_max_bytes = choice & 1 ? 100 : BLOB_MIN_BYTES + 1000,
                                  .dialect = choice & 2 ? PROTO_AUTO : dialect,
                                  .login = choice & 4,
                                  .refuse_flush = choice & 8,
                                  .refuse_dumps = choice & 8,
                                  .allow_shutdown = !(choice & 8)};
    struct buffer stream = expand_runs(in);
    in = reader_of(stream.bytes, stream.size);
    struct buffer whole = converse(&config, in, 0, SIZE_MAX);
    struct buffer cut = converse(&config, in, choice, 4 + stream.size / 16);
    CHECK(whole.size == cut.size && (!cut.size || memcmp(whole.bytes, cut.bytes, cut.size) == 0));
    buffer_free(&stream);
    buffer_free(&whole);
    buffer_free(&cut);
}

void fuzz_text(const uint8_t *bytes, size_t size)
{
    fuzz_dialect(PROTO_TEXT, bytes, size);
}

/* Meta shares the text parser's entry; its own seeds lead the fuzzer to its flags. */
void fuzz_meta(const uint8_t *bytes, size_t size)
{
    fuzz_text(bytes, size);
}

void fuzz_binary(const uint8_t *bytes, size_t size)
{
    fuzz_dialect(PROTO_BINARY, bytes, size);
}

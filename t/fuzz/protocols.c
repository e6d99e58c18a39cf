/*
 * The client protocols: parse, evaluate, reply. The replies must not depend on how the network cuts
 * the stream. The first byte of an input picks the settings and the cuts.
 */
#include "base/check.h"
#include "base/random.h"
#include "fuzz/fuzz.h"
#include "unit/proto_rig.h"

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

static void feed(struct proto_rig *rig, struct reader stream, uint64_t seed, size_t piece_max)
{
    while (stream.left && !rig->closed) {
        size_t size = 1 + random_below(&seed, piece_max);
        size = size < stream.left ? size : stream.left;
        rig->batch = 1 + random_below(&seed, RIG_BATCH_MAX);
        rig->fills_bodies = random_below(&seed, 2);
        proto_rig_feed(rig, reader_bytes(&stream, size), size);
        CHECK(!rig->config.login || rig->parser.authenticated || !rig->rows.size);
    }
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
                                  .refuse_watch = choice & 8,
                                  .allow_shutdown = !(choice & 8)};
    struct buffer stream = expand_runs(in);
    struct proto_rig whole, cut;
    proto_rig_open(&whole, config);
    proto_rig_open(&cut, config);
    feed(&whole, reader_of(stream.bytes, stream.size), 0, SIZE_MAX);
    feed(&cut, reader_of(stream.bytes, stream.size), choice, 4 + stream.size / 16);
    CHECK(fuzz_same(&whole.output, &cut.output));
    proto_rig_close(&whole);
    proto_rig_close(&cut);
    buffer_free(&stream);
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

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/check.h"
#include "base/random.h"
#include "unit/proto_rig.h"

#define BAD_FORMAT "CLIENT_ERROR bad command line format\r\n"
#define PLAIN ((struct proto_config){0})

/* Feeds the input in pieces of `piece` bytes, after a first one of `first`. */
static void play(struct proto_rig *rig, const struct buffer *input, size_t first, size_t piece)
{
    for (size_t at = 0, size = first; at < input->size; at += size, size = piece) {
        size = size < input->size - at ? size : input->size - at;
        proto_rig_feed(rig, input->bytes + at, size);
    }
}

static void assert_bytes_equal(const struct buffer *got, const struct buffer *wanted)
{
    if (got->size != wanted->size ||
        (got->size && memcmp(got->bytes, wanted->bytes, got->size) != 0))
        fail_msg("got %.*s\nnot %.*s", got->size < 900 ? (int)got->size : 900, got->bytes,
                 wanted->size < 900 ? (int)wanted->size : 900, wanted->bytes);
}

/* Whole, byte by byte, and cut in two at every byte (at a few dozen, if it is long). Frees both. */
static void converse_bytes(struct proto_config config, struct buffer *input, struct buffer *output,
                           bool closes)
{
    size_t stride = input->size < 1000 ? 1 : input->size / 41;
    for (size_t cut = 0; cut <= input->size; cut += stride) {
        struct proto_rig rig;
        proto_rig_open(&rig, config);
        rig.fills_bodies = cut % 2;
        rig.batch = 1 + cut % RIG_BATCH_MAX;
        play(&rig, input, cut ? cut : 1, cut ? input->size : 1);
        assert_bytes_equal(&rig.output, output);
        assert_int_equal(rig.closed, closes);
        assert_int_equal(rig.input.size, 0);
        proto_rig_close(&rig);
    }
    buffer_free(input);
    buffer_free(output);
}

/* "<c*N>" stands for N times the character. */
static struct buffer expand(const char *text)
{
    struct buffer bytes = {0};
    for (; *text; text++) {
        size_t count = 1;
        char byte = *text;
        if (byte == '<') {
            byte = text[1];
            for (count = 0, text += 3; *text != '>'; text++)
                count = count * 10 + (size_t)(*text - '0');
        }
        memset(buffer_reserve(&bytes, count), byte, count);
        bytes.size += count;
    }
    return bytes;
}

static void converse_as(struct proto_config config, const char *input, const char *output,
                        bool closes)
{
    struct buffer sent = expand(input), wanted = expand(output);
    converse_bytes(config, &sent, &wanted, closes);
}

static void converse(const char *input, const char *output)
{
    converse_as(PLAIN, input, output, false);
}

static void text_stores_and_retrieves(void **state)
{
    (void)state;
    converse("set a 4294967295 0 2\r\nhi\r\nadd a 0 0 0\r\n\r\nreplace b 0 0 0\r\n\r\n"
             "append a 0 0 1\r\n!\r\nprepend a 0 0 1\r\n \r\ngets b a  a \r\n",
             "STORED\r\nNOT_STORED\r\nNOT_STORED\r\nSTORED\r\nSTORED\r\n"
             "VALUE a 4294967295 4 3\r\n hi!\r\nVALUE a 4294967295 4 3\r\n hi!\r\nEND\r\n");
    converse("cas a 0 0 1 1\r\n1\r\nset a 0 0 1\r\n1\r\ncas a 0 0 1 0\r\n2\r\ntouch a 9\r\n"
             "cas a 0 0 1 1\r\n9\r\nincr a 1\r\ndecr a 11\r\ngat -1 a\r\ndelete a 0\r\n",
             "NOT_FOUND\r\nSTORED\r\nEXISTS\r\nTOUCHED\r\nSTORED\r\n10\r\n0\r\n"
             "VALUE a 0 1\r\n0\r\nEND\r\nNOT_FOUND\r\n");
    converse(" set  \x10\t\xff 0 0 1 \nv\r\nget \x10\t\xff\n",
             "STORED\r\nVALUE \x10\t\xff 0 1\r\nv\r\nEND\r\n");
    converse("set a 0 3000000000 1\r\nv\r\nset b 0 4294967295 1\r\nv\r\nget a b\r\n",
             "STORED\r\nSTORED\r\nVALUE a 0 1\r\nv\r\nEND\r\n");
}

static void noreply_silences_errors_too(void **state)
{
    (void)state;
    converse("set a 0 0 1 noreply\r\nx\r\nincr a 1 noreply\r\nincr a z noreply\r\n"
             "set a z 0 1 noreply\r\nx\r\nset a 0 0 1 noreply\r\nxyzset down 0 0 1 noreply\r\nx\r\n"
             "add a 0 0 70000 noreply\r\n<x*70000>\r\nverbosity 1 noreply\r\nget a\r\n"
             "delete a noreply\r\nflush_all noreply\r\n",
             "VALUE a 0 1\r\nx\r\nEND\r\n");
}

static void bad_text_leaves_the_stream_aligned(void **state)
{
    (void)state;
    converse("set <k*251> 0 0 4\r\nmn\r\n\r\nset a 4294967296 0 2\r\nmn\r\nset a 0 0 -1\r\n"
             "cas a 0 0 2\r\nmn\r\nget\r\nincr a\r\ndelete a 0 0\r\nmn\r\n",
             BAD_FORMAT BAD_FORMAT BAD_FORMAT BAD_FORMAT BAD_FORMAT BAD_FORMAT BAD_FORMAT "MN\r\n");
    converse("\r\n\nmx\r\nGET a\r\ngat x a\r\nset a 0 0 1\r\nabcmn\r\n",
             "ERROR\r\nERROR\r\nERROR\r\nERROR\r\nCLIENT_ERROR invalid exptime argument\r\n"
             "CLIENT_ERROR bad data chunk\r\nMN\r\n");
    converse("set a 0 0 0\r\n\r\nget a <k*251>\r\nget <k*250>\r\n",
             "STORED\r\n" BAD_FORMAT "END\r\n");
    converse("set a 0 +5 1\r\nv\r\nset a 0 -+5 1\r\nw\r\nmg a t v\r\n",
             "STORED\r\n" BAD_FORMAT "VA 1 t5\r\nv\r\n");
}

static void some_lines_close_the_connection(void **state)
{
    (void)state;
    converse_as(PLAIN, "mn\r\nquit\r\nmn\r\n", "MN\r\n", true);
    converse_as(PLAIN, "POST / HTTP/1.1\r\n\r\nflush_all\r\n", "", true);
    converse_as(PLAIN, "set <k*9000>\r\nmn\r\n", "", true);
    converse_as(PLAIN, "< *8189>getter a\r\n", "", true);
}

static void a_multi_get_streams_however_long(void **state)
{
    (void)state;
    converse("set a 0 0 1\r\nv\r\nget b< *30000>a <k*250>\r\nmn\r\n",
             "STORED\r\nVALUE a 0 1\r\nv\r\nEND\r\nMN\r\n");
    converse("set a 0 0 1\r\nv\r\ngats 5 a <k*30000> a\r\nmn\r\n",
             "STORED\r\nVALUE a 0 1 1\r\nv\r\n" BAD_FORMAT "MN\r\n");

    struct proto_rig rig;
    proto_rig_open(&rig, PLAIN);
    proto_rig_feed(&rig, "get", 3);
    for (int i = 0; i < 20000; i++) {
        proto_rig_feed(&rig, " absent", 7);
        assert_in_range(rig.input.size, 0, PROTO_LINE_MAX_BYTES);
    }
    proto_rig_feed(&rig, "\r\n", 2);
    assert_int_equal(rig.counters.get_misses, 20000);
    assert_int_equal(rig.output.size, strlen("END\r\n"));
    proto_rig_close(&rig);
}

static void a_failed_key_is_never_a_miss(void **state)
{
    (void)state;
    converse("set a 0 0 1\r\nv\r\nget down a down2\r\nget a down \r\nget b\r\nmg down v q\r\n",
             "STORED\r\nVALUE a 0 1\r\nv\r\nSERVER_ERROR no quorum\r\nVALUE a 0 1\r\nv\r\n"
             "SERVER_ERROR no quorum\r\nEND\r\nSERVER_ERROR no quorum\r\n");
}

static void large_values_go_by_blob(void **state)
{
    (void)state;
    converse("set a 0 0 16383\r\n<a*16383>\r\nset b 0 0 16384\r\n<b*16384>\r\n"
             "ms Yw== 20000 b k\r\n<c*20000>\r\nset b 0 0 20000\r\n<x*20002>get a b\r\nmg c v\r\n",
             "STORED\r\nSTORED\r\nHD kYw== b\r\nCLIENT_ERROR bad data chunk\r\n"
             "VALUE a 0 16383\r\n<a*16383>\r\nVALUE b 0 16384\r\n<b*16384>\r\nEND\r\n"
             "VA 20000\r\n<c*20000>\r\n");

    struct proto_rig rig;
    struct buffer input = expand("set a 0 0 20000\r\n<a*20000>\r\nget a\r\nset b 0 0 20000\r\nbb");
    proto_rig_open(&rig, PLAIN);
    proto_rig_feed(&rig, input.bytes, input.size);
    uint8_t *room;
    assert_int_equal(proto_body_room(&rig.parser, &room), 19998);
    assert_int_equal(rig.spliced, 1);
    proto_rig_close(&rig);
    buffer_free(&input);
}

#define TOO_LARGE "SERVER_ERROR object too large for cache\r\n"

static void only_a_plain_set_too_large_removes_the_old_value(void **state)
{
    (void)state;
    converse_as((struct proto_config){.value_max_bytes = 3},
                "set a 0 0 3\r\nold\r\nappend a 0 0 1\r\n!\r\nreplace a 0 0 4\r\nmn\r\n\r\n"
                "ms a 4 C1 q\r\nmn\r\n\r\nmg a v\r\nset a 0 0 4\r\nmn\r\n\r\nmg a v\r\n"
                "set cart 0 0 1\r\nx\r\nset cart 0 0 4\r\nmn\r\n\r\nmg cart v\r\n",
                "STORED\r\nNOT_STORED\r\n" TOO_LARGE TOO_LARGE "VA 3\r\nold\r\n" TOO_LARGE
                "EN\r\nSTORED\r\n" TOO_LARGE "VA 1\r\nx\r\n",
                false);
}

static void meta_returns_flags_in_order(void **state)
{
    (void)state;
    converse(
        "ms a 2 F7 T60 c s k Ox\r\nhi\r\nmg a l h f t s c O<o*31> k v\r\nmg b s k t O1\r\n"
        "mg a t T90\r\nmg a T30 t\r\nmg a v C1\r\nmg a v C2\r\nme a\r\nme b\r\n",
        "HD c1 s2 ka Ox\r\nVA 2 l0 h0 f7 t60 s2 c1 O<o*31> ka\r\nhi\r\nEN kb O1\r\n"
        "HD t60\r\nHD t30\r\nHD\r\nVA 2\r\nhi\r\nME a exp=30 la=0 cas=1 fetch=no cls=1 size=3\r\n"
        "EN\r\n");
    converse("ms YSBi 1 b q\r\nv\r\nmg YSBi b k\r\nmd YSBi k b\r\nmg YSBi q b\r\nmd a q\r\n",
             "HD kYSBi b\r\nHD kYSBi b\r\nNF\r\n");
    converse("ma a\r\nma a N10 J7 t v\r\nma a D9 MD v c\r\nma a C1 k\r\nma a E50 c T5 t\r\n"
             "ms b 1 MA N20 s\r\nx\r\nms b 1 MP s\r\ny\r\nmg b t v\r\nmd b x F3\r\nmg b f s t\r\n",
             "NF\r\nVA 1 t10\r\n7\r\nVA 1 c2\r\n0\r\nEX ka\r\nHD c50 t5\r\n"
             "HD s1\r\nHD s2\r\nVA 2 t20\r\nyx\r\nHD\r\nHD f3 s0 t-1\r\n");
}

static void meta_has_one_winner(void **state)
{
    (void)state;
    converse("mg a t N30\r\nmg a N30 t\r\nms a 1 T20\r\nv\r\nmg a R20\r\nmg a T50 R30\r\n"
             "mg a R60 c\r\nmg a R60 c\r\n",
             "HD t-1 W\r\nHD t30 Z\r\nHD\r\nHD\r\nHD\r\nHD c2 W\r\nHD c2 Z\r\n");
    converse("ms a 1\r\nv\r\nmd a I T9\r\nget a\r\nmg a c\r\nms a 1 I C1 T99\r\nw\r\nmg a t v\r\n"
             "ms a 1 I C99\r\nx\r\nms a 1\r\ny\r\nmg a\r\n",
             "HD\r\nHD\r\nVALUE a 0 1\r\nv\r\nEND\r\nHD c2 X W\r\nHD\r\nVA 1 t9 Z X\r\nw\r\n"
             "EX\r\nHD\r\nHD\r\n");
}

static void bad_meta_flags_are_named(void **state)
{
    (void)state;
    converse(
        "ms a 2 q Y\r\nmn\r\nmg a v v\r\nmg a Tx\r\nmg a O<o*32>\r\nmg Y=Q= b\r\nma a Dx\r\n"
        "ma a MX\r\nms a 0 MX\r\n\r\nmg\r\nms a\r\nmg a \xff\r\n",
        "CLIENT_ERROR invalid flag\r\nCLIENT_ERROR duplicate flag\r\n"
        "CLIENT_ERROR bad token in command line format\r\nCLIENT_ERROR opaque token too long\r\n"
        "CLIENT_ERROR error decoding key\r\nCLIENT_ERROR invalid or duplicate flag\r\n"
        "CLIENT_ERROR invalid mode for ma M token\r\nCLIENT_ERROR invalid mode for ms M "
        "token\r\n" BAD_FORMAT BAD_FORMAT "CLIENT_ERROR invalid flag\r\n");
}

static void admin_commands_reach_the_host(void **state)
{
    (void)state;
    converse("version\r\nstats \r\nstats x\r\nstats reset\r\nverbosity 1\r\ncache_memlimit 7\r\n"
             "cache_memlimit 8\r\nrefresh_certs\r\nshutdown\r\nslabs automove 1\r\n",
             "VERSION 1.6.45\r\nSTAT zone a??b\r\nEND\r\nERROR\r\nRESET\r\nOK\r\n"
             "MEMLIMIT_TOO_SMALL cannot set maxbytes to less than 8m\r\nOK\r\n"
             "SERVER_ERROR no TLS\r\nSERVER_ERROR: shutdown not enabled\r\nOK\r\n");
    converse(
        "verbosity invalid\r\nverbosity\r\nslabs automove x\r\nslabs enable\r\nlru mode odd\r\n"
        "lru tune 10 25 0.2 2\r\nlru temp_ttl -1\r\nlru_crawler sleep\r\nlru_crawler crawl all\r\n",
        "CLIENT_ERROR bad command line format\r\nCLIENT_ERROR bad command line format\r\n"
        "ERROR\r\nERROR\r\nERROR\r\nOK\r\nOK\r\nERROR\r\nOK\r\n");
    converse("config get cluster\r\nget AmazonElastiCache:cluster\r\n",
             "CONFIG cluster 0 22\r\n12\none|10.0.0.1|11211\n\r\nEND\r\n"
             "VALUE AmazonElastiCache:cluster 0 22\r\n12\none|10.0.0.1|11211\n\r\nEND\r\n");
    converse_as((struct proto_config){.refuse_flush = true, .refuse_dumps = true},
                "flush_all\r\nstats cachedump 1 0\r\nlru_crawler metadump all\r\n"
                "lru_crawler mgdump all\r\n",
                "CLIENT_ERROR flush_all not allowed\r\nCLIENT_ERROR stats cachedump not allowed\r\n"
                "ERROR metadump not allowed\r\nERROR key dump not allowed\r\n",
                false);
}

static void dumps_keep_odd_keys_harmless(void **state)
{
    (void)state;
    converse("ms YQpi 1 b q\r\nv\r\nms c 2 T5 F3 q\r\nvv\r\nlru_crawler metadump 2,1\r\n"
             "lru_crawler mgdump hash\r\nstats cachedump 1 0\r\nstats cachedump 2 0\r\n"
             "lru_crawler metadump 1,\r\n",
             "OK\r\nkey=a%0Ab exp=-1 la=1700000000 cas=1 fetch=no cls=1 size=4 flags=0\n"
             "key=c exp=1700000005 la=1700000000 cas=2 fetch=no cls=1 size=3 flags=3\nEND\r\n"
             "OK\r\nmg YQpi b\r\nmg c\r\nEN\r\nITEM c [2 b; 1700000005 s]\r\nEND\r\nEND\r\n"
             "BADCLASS invalid class id\r\n");
}

static void text_serves_nothing_before_login(void **state)
{
    (void)state;
    converse_as(
        (struct proto_config){.login = true},
        "get a\r\nmg a\r\nstats\r\nset x 0 0 6\r\nuser x\r\nset x 0 0 4\r\nuser\r\n"
        "set x 0 0 16385\r\n<x*16385>\r\nset x 0 0 14\r\nuser pass word\r\nget x\r\n",
        "CLIENT_ERROR unauthenticated\r\nCLIENT_ERROR unauthenticated\r\n"
        "CLIENT_ERROR unauthenticated\r\nCLIENT_ERROR authentication failure\r\n"
        "CLIENT_ERROR bad authentication token format\r\nCLIENT_ERROR auth token too long\r\n"
        "STORED\r\nEND\r\n",
        false);
}

#define WRONG_POLICY "CLIENT_ERROR command does not suit the conflicts policy of this key\r\n"

static void siblings_refuse_what_makes_no_sense(void **state)
{
    (void)state;
    converse(
        "vset cart 1 0 1 -\r\na\r\nset cart 2 0 1\r\nb\r\nget cart\r\nincr cart 1\r\n"
        "touch cart 1\r\nvget a\r\nvset cart 0 0 2 !\r\nmn\r\nvset cart 0 0 2 AAAA\r\nmn\r\n"
        "delete cart\r\nget cart\r\n",
        "STORED\r\nSTORED\r\nVALUE cart 2 1\r\nb\r\nEND\r\n" WRONG_POLICY WRONG_POLICY WRONG_POLICY
        "CLIENT_ERROR bad context\r\nCLIENT_ERROR bad context\r\n"
        "DELETED\r\nEND\r\n");
}

/* ---- Binary ---- */

struct packet {
    uint8_t opcode;
    uint16_t status;
    uint8_t cas;
    uint8_t extras_size;
    uint8_t extras[20];
    const char *key;
    const char *value; /* as for expand(), and '|' stands for NUL */
};

static void put_packet(struct buffer *out, uint8_t magic, struct packet packet)
{
    struct buffer key = expand(packet.key ? packet.key : "");
    struct buffer value = expand(packet.value ? packet.value : "");
    for (size_t i = 0; i < value.size; i++)
        value.bytes[i] = value.bytes[i] == '|' ? 0 : value.bytes[i];
    size_t size = packet.extras_size + key.size + value.size;
    uint8_t header[24] = {magic,
                          packet.opcode,
                          0,
                          (uint8_t)key.size,
                          packet.extras_size,
                          [7] = (uint8_t)packet.status,
                          [9] = (uint8_t)(size >> 16),
                          (uint8_t)(size >> 8),
                          (uint8_t)size,
                          0xde,
                          0xad,
                          0xbe,
                          0xef,
                          [23] = packet.cas};
    buffer_put(out, header, sizeof header);
    buffer_put(out, packet.extras, packet.extras_size);
    buffer_put(out, key.bytes, key.size);
    buffer_put(out, value.bytes, value.size);
    buffer_free(&key);
    buffer_free(&value);
}

#define ASK(...) put_packet(&input, 0x80, (struct packet){.opcode = __VA_ARGS__})
#define HEAR(...) put_packet(&output, 0x81, (struct packet){.opcode = __VA_ARGS__})

static void binary_stores_and_retrieves(void **state)
{
    (void)state;
    struct buffer input = {0}, output = {0};
    ASK(0x01, .extras_size = 8, .extras = {1, 2, 3, 4}, .key = "a b", .value = "7");
    HEAR(0x01, .cas = 1);
    ASK(0x12, .extras_size = 8, .key = "a b");
    HEAR(0x12, .status = 2, .value = "Data exists for key.");
    ASK(0x03, .extras_size = 8, .key = "b");
    HEAR(0x03, .status = 1, .value = "Not found");
    ASK(0x19, .key = "a b", .value = "0", .cas = 1);
    ASK(0x05, .extras_size = 20, .extras = {[7] = 2}, .key = "a b");
    HEAR(0x05, .cas = 3, .value = "|||||||H");
    ASK(0x0d, .key = "b");
    ASK(0x0c, .key = "b");
    HEAR(0x0c, .status = 1, .key = "b");
    ASK(0x0d, .key = "down");
    HEAR(0x0d, .status = 0x86, .value = "No quorum");
    ASK(0x24, .extras_size = 4, .key = "a b");
    HEAR(0x24, .cas = 3, .extras_size = 4, .extras = {1, 2, 3, 4}, .key = "a b", .value = "72");
    ASK(0x04, .key = "a b");
    HEAR(0x04);
    ASK(0x7f, .key = "k", .value = "skipped");
    HEAR(0x7f, .status = 0x81, .value = "Unknown command");
    ASK(0x07);
    HEAR(0x07);
    converse_bytes(PLAIN, &input, &output, true);

    ASK(0x11, .extras_size = 8, .key = "a", .value = "<v*20000>");
    ASK(0x09, .key = "a");
    HEAR(0x09, .cas = 1, .extras_size = 4, .value = "<v*20000>");
    ASK(0x11, .extras_size = 8, .key = "a", .value = "<v*70000>");
    HEAR(0x11, .status = 3, .value = "Too large.");
    ASK(0x09, .key = "a");
    ASK(0x00, .key = "a", .value = "unwanted");
    HEAR(0x00, .status = 4, .value = "Invalid arguments");
    converse_bytes(PLAIN, &input, &output, true);
}

static void binary_serves_nothing_before_login(void **state)
{
    (void)state;
    struct buffer input = {0}, output = {0};
    ASK(0x20);
    HEAR(0x20, .value = "PLAIN");
    ASK(0x21, .key = "CRAM-MD5", .value = "x");
    HEAR(0x21, .status = 0x20, .value = "Auth failure.");
    ASK(0x21, .key = "PLAIN", .value = "user|user|pass word");
    HEAR(0x21, .value = "Authenticated");
    ASK(0x0a);
    HEAR(0x0a);
    ASK(0x21, .key = "PLAIN", .value = "|user|wrong");
    HEAR(0x21, .status = 0x20, .value = "Auth failure.");
    ASK(0x00, .key = "a");
    HEAR(0x00, .status = 0x20, .value = "Auth failure.");
    converse_bytes((struct proto_config){.login = true}, &input, &output, true);

    ASK(0x20);
    HEAR(0x20, .status = 0x81, .value = "Unknown command");
    converse_bytes(PLAIN, &input, &output, false);
}

/* ---- Any input, cut anywhere ---- */

#define PICK(seed, choices) (choices)[random_below(seed, COUNT_OF(choices))]

static void put_random_text(struct buffer *out, uint64_t *seed)
{
    static const char *const lines[] = {"set a 1 0 2\r\n12",
                                        "append a 0 0 1 noreply\r\n3",
                                        "gets a b down a",
                                        "gat 5 a <k*250>",
                                        "ms YQ== 1 b k c Ox\r\n7",
                                        "mg YQ== b k v t N9",
                                        "md a I q",
                                        "ma a v N0 c",
                                        "vset cart 0 0 1 -\r\nv",
                                        "vget cart",
                                        "get a< *8190>b a",
                                        "set b 0 0 17000\r\n<b*17000>",
                                        "lru_crawler mgdump 1",
                                        "delete b noreply",
                                        "set b 0 0 66000\r\n<b*66000>"};
    struct buffer line = expand(PICK(seed, lines));
    buffer_put(out, line.bytes, line.size);
    buffer_put(out, "\r\n", 2);
    buffer_free(&line);
}

static void put_random_binary(struct buffer *out, uint64_t *seed)
{
    static const struct packet packets[] = {
        {.opcode = 0x01, .extras_size = 8, .key = "a", .value = "1"},
        {.opcode = 0x11, .extras_size = 8, .key = "b", .value = "<b*17000>"},
        {.opcode = 0x0e, .key = "b", .value = "<b*66000>"},
        {.opcode = 0x06, .extras_size = 20, .key = "a"},
        {.opcode = 0x1d, .extras_size = 4, .key = "a"},
        {.opcode = 0x0d, .key = "b"},
        {.opcode = 0x10},
        {.opcode = 0x50, .value = "x"}};
    put_packet(out, 0x80, PICK(seed, packets));
}

static struct buffer random_input(uint64_t *seed, bool binary)
{
    static const uint8_t damage[] = {' ', '\n', '\r', '0', '9', 'b', 0, 1, 0x80, 0xff};
    struct buffer input = {0};
    for (int i = 0; i < 16; i++) {
        size_t start = input.size;
        (binary ? put_random_binary : put_random_text)(&input, seed);
        size_t reach = input.size - start < 30 ? input.size - start : 30;
        if (!random_below(seed, 6))
            input.bytes[start + random_below(seed, reach)] = PICK(seed, damage);
    }
    return input;
}

static void replies_do_not_depend_on_where_input_is_cut(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 600; round++) {
        uint64_t seed = round;
        struct buffer input = random_input(&seed, round % 3 == 0);
        struct proto_rig whole, cut;
        proto_rig_open(&whole, PLAIN);
        proto_rig_feed(&whole, input.bytes, input.size);

        proto_rig_open(&cut, PLAIN);
        cut.fills_bodies = true;
        for (size_t at = 0, size; at < input.size; at += size) {
            bool filler = at + 64 < input.size && input.bytes[at] == input.bytes[at + 64];
            size = 1 + random_below(&seed, filler ? 4000 : 12);
            size = size < input.size - at ? size : input.size - at;
            cut.batch = 1 + random_below(&seed, RIG_BATCH_MAX);
            proto_rig_feed(&cut, input.bytes + at, size);
        }
        assert_bytes_equal(&cut.output, &whole.output);
        assert_int_equal(cut.closed, whole.closed);
        proto_rig_close(&whole);
        proto_rig_close(&cut);
        buffer_free(&input);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_stores_and_retrieves),
        cmocka_unit_test(noreply_silences_errors_too),
        cmocka_unit_test(bad_text_leaves_the_stream_aligned),
        cmocka_unit_test(some_lines_close_the_connection),
        cmocka_unit_test(a_multi_get_streams_however_long),
        cmocka_unit_test(a_failed_key_is_never_a_miss),
        cmocka_unit_test(large_values_go_by_blob),
        cmocka_unit_test(only_a_plain_set_too_large_removes_the_old_value),
        cmocka_unit_test(meta_returns_flags_in_order),
        cmocka_unit_test(meta_has_one_winner),
        cmocka_unit_test(bad_meta_flags_are_named),
        cmocka_unit_test(admin_commands_reach_the_host),
        cmocka_unit_test(dumps_keep_odd_keys_harmless),
        cmocka_unit_test(text_serves_nothing_before_login),
        cmocka_unit_test(siblings_refuse_what_makes_no_sense),
        cmocka_unit_test(binary_stores_and_retrieves),
        cmocka_unit_test(binary_serves_nothing_before_login),
        cmocka_unit_test(replies_do_not_depend_on_where_input_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

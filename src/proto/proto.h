/*
 * memcached's text, meta and binary protocols, without I/O.
 *
 *   bytes -> proto_parse -> requests -> (the ring runs the commands) -> proto_reply -> bytes
 *
 * A connection has one parser and one writer. Every request is answered exactly once, in the order
 * parsed, even where the answer is silence; a host that gets results early holds them until their
 * turn. Only the request's `context` and its key are needed for that.
 *
 * A multi-get becomes one request a key, so any number of keys takes bounded memory. If some key
 * fails, the other hits are still sent and one SERVER_ERROR line takes the place of END: the client
 * sees one terminator, and never takes the failure for a miss.
 */
#ifndef PROTO_PROTO_H
#define PROTO_PROTO_H

#include "model/command.h"

/* What `version` answers. Clients parse it strictly. */
#define PROTO_VERSION "1.6.45"

/* A longer line closes the connection, unless it is a get, gets, gat or gats. */
#define PROTO_LINE_MAX_BYTES 8192
/* Given this many bytes, proto_parse makes progress unless `admit_value` refuses. */
#define PROTO_INPUT_BYTES (PROTO_LINE_MAX_BYTES + BLOB_MIN_BYTES + 2)
#define PROTO_OPAQUE_MAX_BYTES 31

enum proto_dialect {
    PROTO_AUTO, /* the first byte decides */
    PROTO_TEXT, /* with meta */
    PROTO_BINARY,
    PROTO_DIALECT_COUNT,
};

struct proto_parser;

struct proto_config {
    uint32_t value_max_bytes;
    uint8_t dialect;
    bool login;        /* nothing is served before ADMIN_LOGIN succeeds, in either dialect */
    bool refuse_flush; /* -F */
    bool refuse_dumps; /* -X */
    bool refuse_watch; /* -W */
    bool allow_shutdown;
    /*
     * May be NULL. Asked, at the start of a batch, before room is made for a value of
     * BLOB_MIN_BYTES or more. After false the batch is empty, and the next one asks again. It may
     * also be asked again after true.
     */
    bool (*admit_value)(struct proto_parser *parser, size_t size);
};

/* How to word a reply. Copy it freely. It is opaque, but a `message` of 0 is no fixed reply. */
struct proto_context {
    uint8_t form;
    uint8_t traits;
    uint8_t opcode;
    uint8_t message;
    uint32_t echo; /* binary: the opaque; meta: the flags to return, four bits each */
    uint8_t opaque_size;
    uint8_t opaque[PROTO_OPAQUE_MAX_BYTES];
};

enum proto_kind {
    PROTO_COMMAND, /* run `command` (perhaps VERB_FLUSH), then proto_reply with its result */
    PROTO_FIXED,   /* nothing to run: proto_reply with a NULL key and result */
    PROTO_CLOSE,   /* likewise, then close once all is sent. Nothing is parsed after it */
    PROTO_ADMIN,   /* see proto/admin.h. Always the last of its batch */
};

enum admin_verb {
    ADMIN_STATS,  /* `word` is the group, empty for the general one */
    ADMIN_RESET,  /* stats reset */
    ADMIN_DETAIL, /* stats detail on, if `number` is 1, or off */
    ADMIN_DETAIL_DUMP,
    ADMIN_VERBOSITY, /* `number` */
    ADMIN_MEMLIMIT,  /* `number` megabytes, at least 8 */
    ADMIN_SHUTDOWN,  /* allowed by the config; has no reply */
    ADMIN_REFRESH_CERTS,
    ADMIN_DUMP,    /* list the ring's keys; at most `number` of them, unless that is 0 */
    ADMIN_CLUSTER, /* ElastiCache auto discovery */
    ADMIN_WATCH,   /* `number` is a set of enum watch_kind */
    ADMIN_LOGIN,   /* `word` is the user */
};

struct proto_span {
    const uint8_t *bytes;
    size_t size;
};

static inline bool span_equals(struct proto_span span, const char *text)
{
    return span.size == strlen(text) && (!span.size || memcmp(span.bytes, text, span.size) == 0);
}

/* As strcmp. */
static inline int span_compare(struct proto_span left, struct proto_span right)
{
    int order = memcmp(left.bytes, right.bytes, left.size < right.size ? left.size : right.size);
    return order ? order : (left.size > right.size) - (left.size < right.size);
}

struct proto_admin {
    struct proto_span word;
    struct proto_span password;
    uint32_t number;
    uint8_t verb;
};

/*
 * Keys, values and words point into the input or the parser, and last until the input changes or
 * the next proto_parse. If `command.blob` is set, the caller now owns one reference to it.
 */
struct proto_request {
    union {
        struct command command;
        struct proto_admin admin;
    };
    struct proto_context context;
    uint8_t kind;
};

/* Private but for `authenticated`, which the host sets when it accepts an ADMIN_LOGIN. */
struct proto_parser {
    const struct proto_config *config;
    struct proto_body *body; /* the large value being received */
    uint64_t discard;        /* bytes of a refused value still to come */
    int32_t keys_exptime;    /* of the multi-get being read */
    uint8_t keys_traits;
    uint8_t state;
    uint8_t dialect;
    bool authenticated;
};

/* The config outlives the parser. */
void proto_parser_open(struct proto_parser *parser, const struct proto_config *config);
/* After it, proto_parse consumes all input and makes no request. It may be repeated. */
void proto_parser_close(struct proto_parser *parser);

struct proto_batch {
    size_t count;    /* requests made */
    size_t consumed; /* bytes that must not be offered again */
};

/*
 * Makes up to `capacity` (at least 1) requests, and may rewrite the bytes that it consumes. A batch
 * may end early: more input is needed only when both `count` and `consumed` are 0. It allocates
 * only for a value of BLOB_MIN_BYTES or more, which always arrives as a blob.
 */
struct proto_batch proto_parse(struct proto_parser *parser, uint8_t *input, size_t size,
                               struct proto_request *requests, size_t capacity);

/*
 * Optional, to save a copy. With all input consumed, returns how many bytes of a large value are
 * still missing (0 if none) and where they go. Read into that, report with proto_body_filled, and
 * then call proto_parse as usual, even with no input.
 */
size_t proto_body_room(const struct proto_parser *parser, uint8_t **room);
void proto_body_filled(struct proto_parser *parser, size_t size);

/* Whether a large value, or the line end after it, has yet to come. */
bool proto_in_body(const struct proto_parser *parser);
/* The whole size of that value; 0 if there is none. */
size_t proto_body_size(const struct proto_parser *parser);

/* What the command behind a PROTO_FIXED request was about. */
enum proto_subject {
    SUBJECT_NONE,   /* the connection alone, or it is a malformed command for a key */
    SUBJECT_KEYS,   /* a list of keys */
    SUBJECT_SERVER, /* anything else */
};

enum proto_subject proto_fixed_subject(const struct proto_context *context);
/* Makes it a PROTO_FIXED request that is answered as denied, and releases its blob. */
void proto_deny(struct proto_request *request);

/* ---- Replies ---- */

/* memcached's counters of the same names. */
#define PROTO_COUNTERS(X)                                                                          \
    X(requests, METRIC_COUNTER, "Commands on items; each key of a multi-get counts")               \
    X(server_errors, METRIC_COUNTER, "Those that failed for want of space, a quorum or an origin") \
    X(space_failed, METRIC_COUNTER, "Those that failed for want of space")                         \
    X(origin_failed, METRIC_COUNTER, "Those that failed for want of an origin")                    \
    X(cmd_get, METRIC_COUNTER, "Keys asked for")                                                   \
    X(cmd_set, METRIC_COUNTER, "Storage commands")                                                 \
    X(cmd_flush, METRIC_COUNTER, "Flush commands")                                                 \
    X(cmd_touch, METRIC_COUNTER, "Keys asked to be touched")                                       \
    X(cmd_meta, METRIC_COUNTER, "Meta debug commands")                                             \
    X(get_hits, METRIC_COUNTER, "Keys asked for and found")                                        \
    X(get_misses, METRIC_COUNTER, "Keys asked for and not found")                                  \
    X(delete_misses, METRIC_COUNTER, "Deletes that removed nothing")                               \
    X(delete_hits, METRIC_COUNTER, "Deletes that removed an item")                                 \
    X(incr_misses, METRIC_COUNTER, "Increments of a missing key")                                  \
    X(incr_hits, METRIC_COUNTER, "Increments that succeeded")                                      \
    X(decr_misses, METRIC_COUNTER, "Decrements of a missing key")                                  \
    X(decr_hits, METRIC_COUNTER, "Decrements that succeeded")                                      \
    X(cas_misses, METRIC_COUNTER, "Compare-and-swaps of a missing key")                            \
    X(cas_hits, METRIC_COUNTER, "Compare-and-swaps that succeeded")                                \
    X(cas_badval, METRIC_COUNTER, "Compare-and-swaps whose token did not match")                   \
    X(touch_hits, METRIC_COUNTER, "Keys touched")                                                  \
    X(touch_misses, METRIC_COUNTER, "Keys asked to be touched and not found")                      \
    X(store_too_large, METRIC_COUNTER, "Writes refused for the size of the item")                  \
    X(store_no_memory, METRIC_COUNTER, "Writes refused for want of space")                         \
    X(auth_cmds, METRIC_COUNTER, "Attempts to log in")                                             \
    X(auth_errors, METRIC_COUNTER, "Attempts to log in that failed")

#define PROTO_COUNTER_FIELD(name, kind, help) _Atomic uint64_t name;

/* One thread at a time writes a set; any may read it. */
struct proto_counters {
    PROTO_COUNTERS(PROTO_COUNTER_FIELD)
};

/* All of `blob` goes out before the byte at `offset`. The host takes over one reference. */
struct proto_splice {
    size_t offset;
    struct blob *blob;
};

/* Replies are only ever appended; the host sends, empties, swaps and frees the two buffers. */
struct proto_writer {
    struct buffer bytes;
    struct buffer splices; /* of struct proto_splice, in order */
    struct proto_counters *counters;
    uint8_t failure; /* private, at first 0: what the current multi-get will end with */
};

/* Copies the result's value, or retains its blob if it has one. */
void proto_reply(struct proto_writer *writer, const struct proto_context *context,
                 const uint8_t *key, size_t key_size, const struct result *result);

/* ---- Across a restart ---- */

/* Once all that was parsed is answered. Of the writer it saves the state, and not the bytes. */
void proto_save(const struct proto_parser *parser, const struct proto_writer *writer,
                struct buffer *out);
bool proto_saved_authenticated(struct reader saved);
/* Into a parser that has just been opened. False if the bytes are malformed. */
bool proto_restore(struct proto_parser *parser, struct proto_writer *writer, struct reader saved);

#endif

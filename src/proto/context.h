/* What the fields of struct proto_context mean: the parsers' notes to the writers. */
#ifndef PROTO_CONTEXT_H
#define PROTO_CONTEXT_H

#include "proto/binary.h"
#include "proto/proto.h"

/* What was asked, in whichever dialect. */
enum form {
    FORM_OTHER,
    FORM_GET,
    FORM_GET_AND_TOUCH,
    FORM_KEYS_END, /* ends a multi-get whose last key did not */
    FORM_TOUCH,
    FORM_STORE,
    FORM_ADD,
    FORM_REPLACE,
    FORM_CAS,
    FORM_DELETE,
    FORM_INCREMENT,
    FORM_DECREMENT,
    FORM_FLUSH,
    FORM_DEBUG,
    FORM_VERSIONS,
    FORM_LOGIN,
    FORM_SERVER, /* from here on, commands to the server; this is any without a form of its own */
    FORM_STATS,
    FORM_RESET,
    FORM_CACHEDUMP,
    FORM_METADUMP,
    FORM_MGDUMP,
    FORM_CLUSTER_CONFIG,
    FORM_CLUSTER_KEY,
    FORM_COUNT,
};

enum proto_trait {
    TRAIT_META = 1 << 0,
    TRAIT_BINARY = 1 << 1,
    TRAIT_QUIET = 1 << 2,  /* text: say nothing at all; meta and binary: omit the usual outcome */
    TRAIT_CAS = 1 << 3,    /* text: show the token */
    TRAIT_LAST = 1 << 4,   /* text: this key ends its multi-get */
    TRAIT_VALUE = 1 << 5,  /* meta: show the value */
    TRAIT_BASE64 = 1 << 6, /* meta: the key came encoded */
    TRAIT_KEY = 1 << 7,    /* binary: show the key */
};

#define ECHO_BITS 4

/* The flags that a meta reply can return. A context lists them from its lowest bits up. */
enum echo {
    ECHO_KEY = 1,
    ECHO_OPAQUE,
    ECHO_CAS,
    ECHO_SIZE,
    ECHO_TTL,
    ECHO_FLAGS,
    ECHO_FETCHED,
    ECHO_IDLE,
};

#define CLUSTER_KEY "AmazonElastiCache:cluster"

/*
 * Every fixed reply: X(name, text line, binary status, binary body). The first rows word the
 * statuses, in their order. Clients match memcached's texts, so those must not change.
 */
#define MESSAGES(X)                                                                             \
    X(NONE, "OK", OK, "")                                                                       \
    X(NOT_FOUND, "NOT_FOUND", NOT_FOUND, "Not found")                                           \
    X(EXISTS, "EXISTS", EXISTS, "Data exists for key.")                                         \
    X(NOT_STORED, "NOT_STORED", NOT_STORED, "Not stored.")                                      \
    X(NOT_NUMERIC, "CLIENT_ERROR cannot increment or decrement non-numeric value", NOT_NUMERIC, \
      "Non-numeric server-side value for incr or decr")                                         \
    X(TOO_LARGE, "SERVER_ERROR object too large for cache", TOO_LARGE, "Too large.")            \
    X(WRONG_POLICY, "CLIENT_ERROR command does not suit the conflicts policy of this key",      \
      NOT_SUPPORTED, "Does not suit the conflicts policy of this key")                          \
    X(NO_SPACE, "SERVER_ERROR out of memory storing object", NO_MEMORY, "Out of memory")        \
    X(NOT_JOINED, "SERVER_ERROR node has not joined a ring", TEMPORARY,                         \
      "Node has not joined a ring")                                                             \
    X(NO_QUORUM, "SERVER_ERROR no quorum", TEMPORARY, "No quorum")                              \
    X(IN_DOUBT, "SERVER_ERROR outcome unknown", TEMPORARY, "Outcome unknown")                   \
    X(OVERLOADED, "SERVER_ERROR overloaded", BUSY, "Overloaded")                                \
    X(BAD_CONTEXT, "CLIENT_ERROR bad context", INVALID, "Bad context")                          \
    X(TOO_MANY_VERSIONS, "SERVER_ERROR too many versions", NOT_STORED, "Too many versions")     \
    X(ORIGIN_FAILED, "SERVER_ERROR origin failed", TEMPORARY, "Origin failed")                  \
    X(OVER_QUOTA, "SERVER_ERROR out of memory storing object", NO_MEMORY, "Out of memory")      \
    X(TOO_MANY_FLUSHES, "SERVER_ERROR too many flushes", BUSY, "Too many flushes")              \
    X(MIGRATING, "SERVER_ERROR not during a migration", NOT_SUPPORTED, "Not while migrating")   \
    X(OK, "OK", OK, "")                                                                         \
    X(END, "END", OK, "")                                                                       \
    X(RESET, "RESET", OK, "")                                                                   \
    X(META_NOOP, "MN", OK, "")                                                                  \
    X(META_END, "EN", OK, "")                                                                   \
    X(VERSION, "VERSION " PROTO_VERSION, OK, PROTO_VERSION)                                     \
    X(MECHANISMS, "", OK, "PLAIN")                                                              \
    X(LOGGED_IN, "STORED", OK, "Authenticated")                                                 \
    X(LOGIN_FAILED, "CLIENT_ERROR authentication failure", AUTH_ERROR, "Auth failure.")         \
    X(LOGIN_FIRST, "CLIENT_ERROR unauthenticated", AUTH_ERROR, "Auth failure.")                 \
    X(NO_FLUSH, "CLIENT_ERROR flush_all not allowed", AUTH_ERROR, "Auth failure.")              \
    X(DENIED, "CLIENT_ERROR access denied", AUTH_ERROR, "Access denied")                        \
    X(UNKNOWN, "ERROR", UNKNOWN, "Unknown command")                                             \
    X(NO_GROUP, "ERROR", NOT_FOUND, "Not found")                                                \
    X(BAD_FORMAT, "CLIENT_ERROR bad command line format", INVALID, "Invalid arguments")         \
    X(BAD_LINE, "CLIENT_ERROR bad command line", INVALID, "")                                   \
    X(BAD_CHUNK, "CLIENT_ERROR bad data chunk", INVALID, "")                                    \
    X(BAD_EXPTIME, "CLIENT_ERROR invalid exptime argument", INVALID, "")                        \
    X(BAD_DELTA, "CLIENT_ERROR invalid numeric delta argument", INVALID, "")                    \
    X(BAD_FLAG, "CLIENT_ERROR invalid flag", INVALID, "")                                       \
    X(DUPLICATE_FLAG, "CLIENT_ERROR duplicate flag", INVALID, "")                               \
    X(TOO_MANY_FLAGS, "CLIENT_ERROR options flags are too long", INVALID, "")                   \
    X(BAD_TOKEN, "CLIENT_ERROR bad token in command line format", INVALID, "")                  \
    X(BAD_BASE64, "CLIENT_ERROR error decoding key", INVALID, "")                               \
    X(BAD_INITIAL_TOKEN, "CLIENT_ERROR invalid numeric initial value", INVALID, "")             \
    X(BAD_DELTA_TOKEN, "CLIENT_ERROR invalid numeric delta value", INVALID, "")                 \
    X(LONG_OPAQUE, "CLIENT_ERROR opaque token too long", INVALID, "")                           \
    X(BAD_STORE_MODE, "CLIENT_ERROR invalid mode for ms M token", INVALID, "")                  \
    X(BAD_COUNT_MODE, "CLIENT_ERROR invalid mode for ma M token", INVALID, "")                  \
    X(BAD_COUNT_FLAG, "CLIENT_ERROR invalid or duplicate flag", INVALID, "")                    \
    X(LONG_LOGIN, "CLIENT_ERROR auth token too long", INVALID, "")                              \
    X(BAD_LOGIN, "CLIENT_ERROR bad authentication token format", INVALID, "")                   \
    X(BAD_LOGIN_END, "CLIENT_ERROR bad command line termination", INVALID, "")                  \
    X(NO_CACHEDUMP, "CLIENT_ERROR stats cachedump not allowed", INVALID, "")                    \
    X(NO_DETAIL, "CLIENT_ERROR stats detail not allowed", NOT_FOUND, "Not found")               \
    X(BAD_DETAIL, "CLIENT_ERROR usage: stats detail on|off|dump", NOT_FOUND, "Not found")       \
    X(NO_METADUMP, "ERROR metadump not allowed", INVALID, "")                                   \
    X(NO_MGDUMP, "ERROR key dump not allowed", INVALID, "")                                     \
    X(NO_WATCH, "CLIENT_ERROR watch commands not allowed", INVALID, "")                         \
    X(NO_SHUTDOWN, "SERVER_ERROR: shutdown not enabled", INVALID, "")                           \
    X(BAD_SHUTDOWN, "CLIENT_ERROR invalid shutdown mode", INVALID, "")                          \
    X(BAD_SLAB, "CLIENT_ERROR Illegal slab id", INVALID, "")                                    \
    X(BAD_CLASS, "BADCLASS invalid class id", INVALID, "")                                      \
    X(SMALL_MEMLIMIT, "MEMLIMIT_TOO_SMALL cannot set maxbytes to less than 8m", INVALID, "")    \
    X(LARGE_MEMLIMIT, "MEMLIMIT_ADJUST_FAILED input value is megabytes not bytes", INVALID, "")

#define MESSAGE_NAME(name, line, status, body) MESSAGE_##name,

/* Any but MESSAGE_NONE in a context is the reply, whatever the result. */
enum proto_message {
    MESSAGES(MESSAGE_NAME)
};

_Static_assert((int)MESSAGE_OK == (int)STATUS_COUNT, "each status has its message");

#endif

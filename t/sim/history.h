/*
 * What clients asked and were told, as the checker takes it from the simulator or from a file.
 *
 * In a file each operation is a line of NAME=VALUE words, named like the fields below; a field that
 * is left out is zero:
 *
 *   key=k1 client=3 from_us=100 until_us=250 verb=set value=v17; fate=answered reply=ok token=9
 *
 * A value is a decimal number, or a run of pieces that each start with a letter and end with ';'.
 * No two operations write the same piece, so that a value names the writes that made it.
 */
#ifndef SIM_HISTORY_H
#define SIM_HISTORY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define HISTORY_EVERY_KEY "*" /* after a prefix: every key that starts with that */
#define HISTORY_NEVER UINT64_MAX

enum operation_verb {
    OP_GET,
    OP_TOUCH, /* gat */
    OP_CLAIM, /* mg with N: creates an empty item, and has one winner */
    OP_SET,
    OP_ADD,
    OP_REPLACE,
    OP_APPEND,
    OP_PREPEND,
    OP_DELETE,
    OP_INVALIDATE, /* md with I */
    OP_INCREMENT,
    OP_DECREMENT,
    OP_FLUSH,
    OP_CART_READ, /* vget; shows the union of the versions */
    OP_CART_ADD,  /* vset of what was read and one more piece */
    /* The rest are not commands, but losses that the settings permit. */
    /* At `from_us`, an item whose token is below `amount` is given up; with no amount, any is. */
    OP_EVICTION,
    OP_ROLLBACK, /* by `until_us`, what was written from `amount` to `from_us` may be undone */
    OP_VERB_COUNT,
};

enum operation_fate {
    FATE_ANSWERED, /* takes effect between `from_us` and `until_us` */
    FATE_DEGRADED, /* a read may be stale; a write takes effect later, unless superseded */
    FATE_DOUBTFUL, /* takes effect once at any later time, or never */
    FATE_REFUSED,  /* never takes effect */
    FATE_COUNT,
};

enum operation_reply {
    REPLY_NONE,
    REPLY_OK,
    REPLY_NOT_FOUND,
    REPLY_EXISTS,
    REPLY_NOT_STORED,
    REPLY_NOT_NUMERIC,
    REPLY_COUNT,
};

struct operation {
    char *key, *value, *shown;
    /*
     * A connection. Its answered operations on one key take effect in the order of `from_us`, and
     * so do its writes on all keys, unless they are `unordered`.
     */
    uint64_t client, unordered;
    uint64_t node, durability; /* the checker ignores these */
    uint64_t from_us, until_us;
    uint64_t verb, fate, reply;
    /* Asked. */
    uint64_t compare; /* a CAS token, or 0 */
    uint64_t amount;
    uint64_t ttl_s; /* 0 is never */
    uint64_t flags; /* of a read: told */
    uint64_t final; /* 1 on a read made after every degraded write was handed off */
    /* Told. */
    uint64_t token;
    uint64_t mortal;
    uint64_t won, lost, stale; /* meta's W, Z and X */
};

/* All zeroes is empty. */
struct history {
    struct operation *operations;
    size_t count, capacity;
    /* How far the nodes' wall clocks may differ from the true time, or HISTORY_NEVER. */
    uint64_t clock_error_us;
};

/* The operations on one key, and those on its prefixes, in the order of `from_us`. */
struct key_history {
    const struct operation **operations;
    size_t count;
    uint64_t clock_error_us;
};

/* Copies the operation and its strings; a NULL string becomes an empty one. */
void history_add(struct history *history, const struct operation *operation);
void history_free(struct history *history);
/* Adds the operation on a line, which it cuts up. False if that is malformed. */
bool history_parse(struct history *history, char *line);
void operation_print(FILE *out, const struct operation *operation);
const char *operation_verb_name(enum operation_verb verb);
/* For qsort, over pointers into one history. */
int operations_by_time(const void *left, const void *right);
/* The first moment at which what an operation with a `ttl_s` wrote may have expired. */
uint64_t operation_expiry_us(const struct operation *operation, uint64_t clock_error_us);

/* Whether an OK reply carries the item's value. */
static inline bool operation_shows_item(const struct operation *operation)
{
    return operation->verb <= OP_CLAIM;
}

static inline bool operation_only_reads(const struct operation *operation)
{
    return operation->verb == OP_GET || operation->verb == OP_CART_READ ||
           (operation->verb == OP_CLAIM && operation->fate == FATE_DEGRADED && !operation->won);
}

/* A plain set or delete. Such a delete supersedes earlier writes even if it finds nothing. */
static inline bool operation_is_blind(const struct operation *operation)
{
    return (operation->verb == OP_SET || operation->verb == OP_DELETE) && !operation->compare;
}

/* A time plus a span, either of which may be HISTORY_NEVER. */
static inline uint64_t history_after(uint64_t time_us, uint64_t span_us)
{
    return time_us > HISTORY_NEVER - span_us ? HISTORY_NEVER : time_us + span_us;
}

#endif

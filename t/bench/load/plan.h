/* What one run of the load generator does: its command line, parsed. */
#ifndef LOAD_PLAN_H
#define LOAD_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#define PLAN_PORTS_MAX 64
#define PLAN_NEW_KEYS_FIRST (UINT32_C(1) << 31) /* of those that --apart makes */

enum verb {
    VERB_GET,
    VERB_GETS,
    VERB_GAT,
    VERB_SET,
    VERB_ADD,
    VERB_REPLACE,
    VERB_APPEND,
    VERB_PREPEND,
    VERB_CAS, /* in a mix: a gets, then a cas with its token */
    VERB_INCR,
    VERB_DECR,
    VERB_DELETE,
    VERB_TOUCH,
    VERB_COUNT,
};

extern const char *const verb_names[VERB_COUNT + 1];

static inline bool verb_reads(enum verb verb)
{
    return verb <= VERB_GAT;
}

static inline bool verb_stores(enum verb verb)
{
    return verb >= VERB_SET && verb <= VERB_CAS;
}

/* Its result depends on the old value, so a later read could not be checked. */
static inline bool verb_alters(enum verb verb)
{
    return verb == VERB_APPEND || verb == VERB_PREPEND || verb == VERB_INCR || verb == VERB_DECR;
}

enum dialect {
    DIALECT_TEXT,
    DIALECT_META,
    DIALECT_BINARY,
    DIALECT_REDIS
};
enum order {
    ORDER_UNIFORM,
    ORDER_ZIPF,
    ORDER_SEQUENTIAL
};
enum filling {
    FILLING_RANDOM,
    FILLING_TEXT,
    FILLING_COUNTER
};

/* The option table in plan.c explains each field. */
struct plan {
    uint16_t ports[PLAN_PORTS_MAX];
    unsigned port_count;
    uint32_t mix[100], ttls[100]; /* a verb, and an expiry as it is sent, for each percent */
    uint64_t dialect, tls, connections, depth, multi, reconnect, rate;
    uint64_t keys, first_key, key_size, prefixes, order, skew, scan_percent, refill, apart, absent;
    uint64_t value_size, filling, generation;
    uint64_t duration_ms, operations, seed, pause;
};

/* Exits with the reason if the arguments are wrong. */
void plan_parse(struct plan *plan, int argc, char **argv);

#endif

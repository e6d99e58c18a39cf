/* The one command type that text, meta and binary requests become, and its result. */
#ifndef MODEL_COMMAND_H
#define MODEL_COMMAND_H

#include "model/row.h"

enum verb {
    VERB_GET, /* with options, also touch, gat and all of mg */
    VERB_SET,
    VERB_ADD,
    VERB_REPLACE,
    VERB_APPEND,
    VERB_PREPEND,
    VERB_DELETE,
    VERB_INCREMENT,
    VERB_DECREMENT,
    VERB_VERSIONS_GET, /* vget */
    VERB_VERSIONS_SET, /* vset; the value starts with the context (versions_context_put) */
    /*
     * The value is an encoded row, which takes effect if born later than the key's current one, and
     * else gets STATUS_NOT_STORED. One that is no hint gets STATUS_NOT_FOUND if the ring has
     * forgotten whether it came later.
     */
    VERB_OFFER,
    /* The verbs below have no key, and the ring runs them itself; evaluate() never sees them. */
    /*
     * Every partition; `exptime` is the delay. A host may give a prefix as the key. A primary gets
     * it for partition `flags`, with the names of any prefixes as the value.
     */
    VERB_FLUSH,
    /*
     * Live rows of partition `flags` from position `delta` on. The result's value is a run of
     * encoded rows (with empty values under OPTION_NO_VALUE; `cas` is intact and `stamp` holds the
     * value's size); its `number` is where to go on, or SCAN_END. Under OPTION_INTERNAL: the
     * keys that may have changed since the birth `compare_cas`, deleted ones included. A huge value
     * is left out: its row comes after SCAN_VALUE_LEFT_OUT, as by row_encode_without_value.
     */
    VERB_SCAN,
    VERB_COUNT,
};

#define SCAN_END (UINT64_C(1) << 32)
#define SCAN_VALUE_LEFT_OUT 0 /* a byte that starts no row */
#define EXPTIME_RELATIVE_MAX_S (30 * 24 * 60 * 60)

enum command_option {
    OPTION_COMPARE = 1 << 0,     /* only if the token equals `compare_cas` */
    OPTION_NEW_CAS = 1 << 1,     /* meta E: a new value's token is `new_cas` */
    OPTION_TOUCH = 1 << 2,       /* set the expiry of an existing item to `exptime` */
    OPTION_NO_VALUE = 1 << 3,    /* the reply shows no value */
    OPTION_NO_BUMP = 1 << 4,     /* do not count as a use */
    OPTION_CREATE = 1 << 5,      /* meta N: make a missing item, to expire at `create_exptime` */
    OPTION_CLAIM = 1 << 6,       /* mg: this reader may win the right to refill the item */
    OPTION_RECACHE = 1 << 7,     /* meta R: win if the item expires before `recache_exptime` */
    OPTION_INVALIDATE = 1 << 8,  /* meta I: mark the item stale rather than delete or refuse */
    OPTION_EMPTY = 1 << 9,       /* meta x: delete only the value */
    OPTION_UNLESS_CAS = 1 << 10, /* mg C: show no value if the token equals `compare_cas` */
    OPTION_TOO_LARGE = 1 << 11,  /* this delete stands for a set that was refused for its size */
    /* Meta flags act from left to right. These say which came first. */
    OPTION_TTL_BEFORE_TOUCH = 1 << 12,
    OPTION_TTL_BEFORE_CREATE = 1 << 13,
    OPTION_TOUCH_BEFORE_RECACHE = 1 << 14,
    OPTION_HINT = OPTION_CLAIM, /* of VERB_OFFER, which claims nothing: it may come twice */
    OPTION_CREATE_BEFORE_TOUCH = 1 << 15,
    /*
     * From the node itself, never a client. It runs at the primary and meets ROW_INTERNAL rows as
     * they are. A get gives the expiry as its `number`. An add, or a set with OPTION_COMPARE,
     * writes such a row, to expire at `delta`. Both times are ring time.
     */
    OPTION_INTERNAL = 1 << 16,
    OPTION_KEEP_BODY = OPTION_EMPTY, /* of such a set: the value is a new head for the page */
    OPTION_ALL_VERSIONS = 1 << 17,   /* of such a get: it answers as vget does, under any policy */
};

/* A view: it owns neither key nor value. */
struct command {
    const uint8_t *key;
    const uint8_t *value;
    struct blob *blob; /* as in struct row */
    uint64_t compare_cas;
    uint64_t new_cas;
    uint64_t delta;
    uint64_t initial;
    uint32_t value_size;
    uint32_t flags;
    int32_t exptime; /* as the client gave it: 0 never, negative past, over 30 days absolute */
    int32_t create_exptime;
    int32_t recache_exptime;
    uint32_t options;
    uint8_t key_size;
    uint8_t verb;
    bool siblings; /* the key's policy is conflicts=siblings; set by the coordinator */
};

enum status {
    STATUS_OK,
    STATUS_NOT_FOUND,
    STATUS_EXISTS,
    STATUS_NOT_STORED,
    STATUS_NOT_NUMERIC,
    STATUS_TOO_LARGE,
    STATUS_WRONG_POLICY, /* the command does not suit the key's `conflicts` policy */
    STATUS_NO_SPACE,
    STATUS_NOT_JOINED,
    STATUS_NO_QUORUM, /* the command did not and will not take effect */
    STATUS_IN_DOUBT,  /* it may or may not */
    STATUS_OVERLOADED,
    STATUS_BAD_CONTEXT,       /* vset: not a context that vget gave for this key */
    STATUS_TOO_MANY_VERSIONS, /* vset: the client must merge some first */
    STATUS_ORIGIN_FAILED,
    STATUS_OVER_QUOTA,       /* to a client as STATUS_NO_SPACE, but no fault of the ring */
    STATUS_TOO_MANY_FLUSHES, /* flush_prefix: see PREFIX_FLUSHES_MAX */
    STATUS_MIGRATING,        /* flush_prefix: the old pool has no such command */
    STATUS_COUNT,
};

static inline bool status_lacks_space(enum status status)
{
    return status == STATUS_NO_SPACE || status == STATUS_OVER_QUOTA;
}

enum result_mark {
    RESULT_WON = 1 << 0,       /* meta W */
    RESULT_STALE = 1 << 1,     /* meta X */
    RESULT_TAKEN = 1 << 2,     /* meta Z: another reader has won */
    RESULT_UNCHANGED = 1 << 3, /* the value is left out under OPTION_UNLESS_CAS */
    RESULT_SIBLINGS = 1 << 4,  /* vget: the value is a set of versions */
    /* These two answer only OPTION_INTERNAL. */
    RESULT_INTERNAL = 1 << 5,  /* the row is ROW_INTERNAL */
    RESULT_UNDECIDED = 1 << 6, /* of a miss: no delete, expiry or flush accounts for it */
};

/* A view: it does not own its value. */
struct result {
    const uint8_t *value;
    struct blob *blob;
    uint64_t cas;
    uint64_t number;     /* of incr and decr; of vget, the row's `born` */
    uint32_t value_size; /* bytes at `value`; 0 under OPTION_NO_VALUE */
    uint32_t item_size;  /* of the item's value, shown or not */
    uint32_t flags;
    int32_t ttl_s;   /* -1 is never */
    uint32_t idle_s; /* since the previous use on the answering node */
    bool fetched;    /* used there before */
    uint8_t status;
    uint8_t marks;
    uint8_t versions; /* that a hit under conflicts=siblings saw; otherwise 0 */
};

/* For forwarding. Encoded commands start with key_size:1 and the key. Decoding gives views. */
void command_encode(struct buffer *out, const struct command *command);
bool command_decode(struct reader *in, struct command *command);
void result_encode(struct buffer *out, const struct result *result);
bool result_decode(struct reader *in, struct result *result);

#endif

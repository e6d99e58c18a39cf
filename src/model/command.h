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
    VERB_VERSIONS_SET, /* vset */
    /* The value is an encoded row, which takes effect if born later than the key's current one. */
    VERB_OFFER,
    /* The verbs below have no key, and the ring runs them itself; evaluate() never sees them. */
    VERB_FLUSH, /* every partition; `exptime` is the delay */
    /*
     * Live rows of partition `flags` from position `delta` on. The result's value is a run of
     * encoded rows (with empty values under OPTION_NO_VALUE; `cas` is intact and `stamp` holds the
     * value's size); its `number` is where to go on, or SCAN_END.
     */
    VERB_SCAN,
    VERB_COUNT,
};

#define SCAN_END (UINT64_C(1) << 32)

enum command_option {
    OPTION_COMPARE = 1 << 0,  /* only if the token equals `compare_cas` */
    OPTION_NEW_CAS = 1 << 1,  /* meta E */
    OPTION_TOUCH = 1 << 2,    /* set the expiry of an existing item to `exptime` */
    OPTION_NO_VALUE = 1 << 3, /* the reply shows no value */
    OPTION_NO_BUMP = 1 << 4,  /* do not count as a use */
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
    uint16_t options;
    uint8_t key_size;
    uint8_t verb;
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
    STATUS_COUNT,
};

/* A view: it does not own its value. */
struct result {
    const uint8_t *value;
    struct blob *blob;
    uint64_t cas;
    uint64_t number;     /* of incr and decr */
    uint32_t value_size; /* bytes at `value`; 0 under OPTION_NO_VALUE */
    uint32_t item_size;  /* of the item's value, shown or not */
    uint32_t flags;
    int32_t ttl_s;   /* -1 is never */
    uint32_t idle_s; /* since the previous use on the answering node */
    bool fetched;    /* used there before */
    uint8_t status;
};

/* For forwarding. Encoded commands start with key_size:1 and the key. Decoding gives views. */
void command_encode(struct buffer *out, const struct command *command);
bool command_decode(struct reader *in, struct command *command);
void result_encode(struct buffer *out, const struct result *result);
bool result_decode(struct reader *in, struct result *result);

#endif

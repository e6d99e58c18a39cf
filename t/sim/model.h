/* What commands do to one key on a single memcached. It shares no code with the product. */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "base/buffer.h"
#include "history.h"

enum item_kind {
    ITEM_ABSENT,
    ITEM_NUMBER,
    ITEM_TEXT,
    ITEM_UNSEEN, /* any text that is no part of what a read showed; they all behave alike */
};

/* Compared and hashed as bytes: it has no padding, and what does not apply is zero. */
struct item {
    uint64_t value;   /* the number, or where the text first occurs in the model's `shown` */
    uint64_t token;   /* unless `token_known`, a bound: the token is higher */
    uint64_t born_us; /* the last answered write was no earlier */
    uint64_t mortal_us, dead_us; /* it may expire from the first time on, and has by the second */
    uint32_t size, flags;
    uint32_t kind;
    bool token_known, mortal, stale, claimed;
};

struct model {
    struct buffer shown; /* every value that a read of the key showed */
    struct buffer scratch;
    uint64_t clock_error_us;
    uint64_t horizon, evicted_us; /* what the evictions so far permit: by token, and by time */
    /* A doubtful set that was told a token has that one, rather than an earlier attempt's. */
    bool trusts_tokens;
};

/*
 * Applies an operation. False if an answered one would have been told something else, or if one of
 * another fate would have no effect; the item is then unspecified.
 */
bool model_apply(struct model *model, const struct operation *operation, struct item *item);
void model_evict(struct model *model, const struct operation *eviction);
/* Removes the item, if it can have expired or been evicted by `now_us`. */
bool model_vanish(const struct model *model, uint64_t now_us, struct item *item);
void model_print(FILE *out, const struct model *model, const struct item *item);

#endif

/* What each command means: a pure function of the command and the key's current row. */
#ifndef MODEL_EVALUATE_H
#define MODEL_EVALUATE_H

#include "model/command.h"
#include "model/delta.h"

enum command_class {
    CLASS_READ,        /* usually writes nothing, so any quorum may try it; it may degrade */
    CLASS_BLIND,       /* plain set: needs no current row, always writes; it may degrade */
    CLASS_DELETE,      /* plain delete: needs the row only for its reply; it may degrade */
    CLASS_MERGE,       /* set or vset of siblings: needs the row, yet commutes, so it may degrade */
    CLASS_CONDITIONAL, /* needs a majority */
};

struct evaluation {
    /* In. */
    const struct row *current; /* NULL if absent or a tombstone; never expired */
    uint64_t stamp;            /* for the row, should the command write */
    uint64_t born;             /* likewise */
    /* For CLASS_MERGE: (actor, stamp) is never used twice. Only the primary passes a `current`. */
    uint64_t actor;
    uint32_t now_s;           /* ring time */
    int64_t lead_s;           /* of that over Unix time, in which clients give dates */
    uint32_t value_max_bytes; /* for append; the entry node bounds what clients send */
    struct buffer *scratch;   /* overwritten by computed values; NULL on the read path */
    struct blob **made; /* unless NULL, may get such a value instead, for the caller to release */
    struct blob *spare; /* with `made`: as for delta_apply_shared */
    /* Out. Views into the command, `current` or `scratch`. */
    bool writes;
    struct row row; /* complete, if `writes`; the value's birth and token carry over on a touch */
    struct delta delta;    /* how `row` comes of `current`, if it does */
    struct result *result; /* filled whole, but for `idle_s` and `fetched`, which are zeroed */
};

enum command_class command_class(const struct command *command);

/*
 * For every keyed verb but VERB_OFFER. A CLASS_READ command needs no scratch, even to write.
 * An item that would be expired at once is written as a tombstone, by a plain set too.
 */
void evaluate(const struct command *command, struct evaluation *evaluation);

/*
 * The result of a command that is known to have written under `stamp` with `status`, when the
 * first result was lost. False if the reply needs more than that, as that of incr does.
 */
bool evaluate_again(const struct command *command, uint64_t stamp, enum status status,
                    struct result *result);

/* The client's exptime as a row's expires_s. */
uint32_t expiry_of(int32_t exptime, uint32_t now_s, int64_t lead_s);

#endif

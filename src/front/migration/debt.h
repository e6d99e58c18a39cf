/*
 * What an old server has missed, and its record in the ring, the value of an internal row:
 *
 *   version:1 repairer:8 since:8 flush:1 since:8 flush:1
 */
#ifndef FRONT_MIGRATION_DEBT_H
#define FRONT_MIGRATION_DEBT_H

#include "base/buffer.h"
#include "base/reader.h"

/* All zeroes is nothing. */
struct debt {
    uint64_t since; /* a birth: the writes and deletes from then on */
    bool flush;     /* and before those, a flush */
};

struct debt_record {
    uint64_t repairer; /* the member that is paying `taken`, or 0 */
    struct debt open, taken;
};

void debt_add(struct debt *debt, struct debt more);

static inline bool debt_record_empty(const struct debt_record *record)
{
    return !record->open.since && !record->taken.since;
}

void debt_record_encode(struct buffer *out, const struct debt_record *record);
/* What is no record gives an empty one. */
struct debt_record debt_record_decode(struct reader in);

#endif

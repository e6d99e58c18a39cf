/*
 * What a new primary must learn about a key before it runs a command: the latest row among its
 * electors, which is phase 1 of Paxos, and whether an earlier attempt of the command has written.
 * It writes only by replicate_rewrite.
 */
#ifndef CORE_PRIMARY_RECOVERY_H
#define CORE_PRIMARY_RECOVERY_H

#include "core/primary/primary.h"
#include "core/primary/proposal.h"

struct fetched_row {
    struct row row;     /* without its key */
    struct blob *value; /* NULL if it is huge, and was left out */
    uint64_t elector;
};

/* What the electors have said so far. */
struct recovery {
    uint64_t rewrite_below;   /* a row with a lower stamp is written again, whatever they say */
    bool fetched;             /* all have answered */
    uint64_t lowest, highest; /* of their stamps; the highest of those that count */
    struct fetched_row *best; /* the row with the highest */
    struct dedup_answer seen;
    uint32_t
        kept_bytes; /* of a value that the command keeps, so that it is not read to learn that */
    uint32_t rewritten_bytes; /* likewise of one that must be written again first */
    uint64_t huge_from;       /* the elector that is asked for its value, however large; or 0 */
};

/* Whether the electors may have a later row than this one of the primary's own. */
static inline bool recovery_needed(const struct primary *primary, const struct row *row)
{
    return primary->unreconciled && stamp_epoch(row->stamp) != primary->epoch;
}

/* Whether an earlier attempt wrote. Sets `needs_electors` if only they can say that it did not. */
struct dedup_answer recovery_earlier_attempt(const struct primary *primary,
                                             const struct proposal *proposal,
                                             const struct recovery *recovery, bool *needs_electors);
bool recovery_electors_answer(const struct primary *primary);
/* Sends each elector a FETCH with that tag. */
void recovery_ask(const struct primary *primary, const struct proposal *proposal,
                  struct recovery *recovery, uint64_t tag);
void recovery_release(struct recovery *recovery);
void recovery_note(const struct primary *primary, struct recovery *recovery,
                   const struct contact *from, const struct message_fetch_reply *reply);
/*
 * The row that recovery_reconcile would write again: `own`, or that of `recovery->best`. NULL if it
 * would write nothing, or only a new tombstone.
 */
const struct row *recovery_row_to_rewrite(const struct primary *primary,
                                          const struct proposal *proposal,
                                          const struct recovery *recovery, const struct row *own);
/* Forgets the electors' rows, so that they are asked again, and the best one's for its value. */
void recovery_want_value(struct recovery *recovery);
/* Writes the electors' best row again if they differ, or if it is below `rewrite_below`. */
void recovery_reconcile(struct primary *primary, const struct proposal *proposal,
                        const struct recovery *recovery, const struct row *own);

#endif

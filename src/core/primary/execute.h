/*
 * Runs one proposal at the primary: evaluates it on its key's row, and replicates what it writes or
 * answers it. It keeps no state: a proposal that must wait is run again from the top by
 * operation.h, so every step before the last must be safe to repeat.
 */
#ifndef CORE_PRIMARY_EXECUTE_H
#define CORE_PRIMARY_EXECUTE_H

#include "core/primary/recovery.h"

enum execute_step {
    STEP_DONE,
    STEP_LOAD,        /* its row is on disk */
    STEP_LOAD_HEADER, /* likewise, but a huge value is not needed yet */
    STEP_FETCH,       /* the electors must be asked */
    STEP_FLOW,        /* it waits for what a check of shared/flow.h has just found lacking */
    STEP_QUOTA,       /* its prefix must evict first */
    STEP_LATER,       /* it waits for room, a time slice or an intent */
};

/* Answers with an error. */
enum execute_step execute_refuse(struct primary *primary, const struct proposal *proposal,
                                 enum status status);
/*
 * A retry, which has a `first_epoch`, must not run twice. What was learned of the earlier attempt
 * decides:
 *
 *   the earlier attempt              a blind write      any other command
 *   was seen here or by an elector   is answered as it was then, once the key is reconciled
 *   may have been missed             is answered STATUS_IN_DOUBT
 *   was not seen, in this epoch      runs               runs
 *   was not seen, in the last one    runs               runs after the key is written again; but a
 *                                                       conditional one is in doubt if some read
 *                                                       may have shown the earlier attempt
 */
enum execute_step execute(struct primary *primary, const struct proposal *proposal,
                          struct recovery *recovery);

#endif

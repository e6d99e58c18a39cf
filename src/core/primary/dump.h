/*
 * VERB_SCAN at the primary: one piece of a partition's live rows, for dumps and backups. It only
 * reads.
 */
#ifndef CORE_PRIMARY_DUMP_H
#define CORE_PRIMARY_DUMP_H

#include "core/primary/primary.h"
#include "core/primary/proposal.h"

/* False if it must be tried later: the partition is unreconciled, or there is no time slice. */
bool dump_start(struct primary *primary, const struct proposal *proposal);

#endif

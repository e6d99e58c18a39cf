/* VERB_SCAN at the primary: one piece of a partition's live rows, for dumps and backups. */
#ifndef QUORUM_DUMP_H
#define QUORUM_DUMP_H

#include "quorum/lead.h"

/* False if it must be tried later: the partition is unsettled, or there is no time slice. */
bool dump_start(struct lead *lead, const struct order *order);

#endif

/* The primary's sweep for expired rows, which it replaces with tombstones. */
#ifndef REPAIR_EXPIRE_H
#define REPAIR_EXPIRE_H

#include "quorum/lead.h"

/* Starts a sweep if a row may have expired, and the last sweep is long enough ago. */
void expire_review(struct lead *lead);

/* Writes a tombstone over a live row, just scanned, if it has expired. True if it did. */
bool expire_row(struct lead *lead, const struct scanned_row *scanned);

#endif

/* The primary's sweep for expired rows, which it replaces with tombstones through the stream. */
#ifndef CORE_BACKGROUND_EXPIRY_H
#define CORE_BACKGROUND_EXPIRY_H

#include "core/primary/primary.h"

void expiry_open(struct node *node);
void expiry_close(struct node *node);
void expiry_begin(struct primary *primary);
void expiry_end(struct primary *primary);
/* Writes a tombstone over a live row, just scanned, if it has expired. True if it did. */
bool expiry_check_row(struct primary *primary, const struct scanned_row *scanned);
/* Starts a sweep if a row may have expired, and the last sweep is long enough ago. */
void expiry_review(struct primary *primary);

#endif

/*
 * The primary's sweep for expired rows and those of flushed prefixes, which it replaces with
 * tombstones through the stream.
 *
 * Writes with a TTL pay for the sweeps that they make necessary, so expired rows stay a bounded
 * share of a partition at any rate of writes. Other sweeps can wait, and ask admission control,
 * until so many prefixes await one that flushes could soon be refused.
 */
#ifndef CORE_BACKGROUND_EXPIRY_H
#define CORE_BACKGROUND_EXPIRY_H

#include "core/primary/primary.h"

void expiry_open(struct node *node);
void expiry_close(struct node *node);
void expiry_begin(struct primary *primary);
void expiry_end(struct primary *primary);
/* Writes a tombstone over a live row, just scanned, if it is dead. True if it did. */
bool expiry_check_row(struct primary *primary, const struct scanned_row *scanned);
/* Queues the partition's next step, if a row may be dead and a sweep is due. */
void expiry_review(struct primary *primary);
/* Starts queued steps. */
void expiry_run(struct node *node);

#endif

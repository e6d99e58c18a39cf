/*
 * Flushes at the primary. flush_all is a state record that moves the horizon past every row, now or
 * later. flush_prefix is one that lists the prefix, until the sweep of background/expiry.h has put
 * tombstones over its rows and no older hint is left.
 */
#ifndef CORE_PRIMARY_FLUSH_H
#define CORE_PRIMARY_FLUSH_H

#include "core/primary/primary.h"
#include "core/primary/proposal.h"

/* `at_s` is a ring time; one that has passed, or 0, means now. */
void flush_partition(struct primary *primary, uint32_t at_s, struct primary_reply reply);
/* Kills every row written so far, if a delayed flush has come due. */
void flush_if_due(struct primary *primary);
/* `names` is a run of encoded prefix names. It keeps `reply` only if it returns STATUS_OK. */
enum status flush_prefixes(struct primary *primary, struct reader names,
                           struct primary_reply reply);
/* No item is left of the prefixes flushed up to that stamp, and their tombstones have committed. */
void flush_forget_prefixes(struct primary *primary, uint64_t swept_stamp);

#endif

/*
 * Evicts the items of a prefix that is near its quota, those longest unused first. A horizon would
 * take other prefixes' items too, so the primary scans a partition and writes tombstones. Writers
 * wait for this, so admission control does not hold it back.
 */
#ifndef CORE_BACKGROUND_QUOTA_EVICTION_H
#define CORE_BACKGROUND_QUOTA_EVICTION_H

#include "core/shared/context.h"

void quota_eviction_open(struct node *node);
/* The rules have changed: the scans under way evict nothing. */
void quota_eviction_reconfigure(struct node *node);
void quota_eviction_close(struct node *node);
/* Starts on the prefixes that have an excess. */
void quota_eviction_run(struct node *node);

#endif

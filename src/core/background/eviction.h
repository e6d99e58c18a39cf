/*
 * Eviction as a replicated decision. An owner that is short of space asks the primaries of the
 * partitions that its store names: first to purge their dead rows, and then to evict the rows under
 * a stamp. The primary learns from the owners which of those are in use, writes these again under
 * fresh stamps, and raises the horizon over the rest. Replicas that evicted by themselves would be
 * refilled by repair for ever, and could expose an older version.
 *
 * This is the primary's side, which acts by rewrites and state records; eviction_ask.h is the
 * owner's. Writers wait for eviction, so admission control does not hold it back.
 */
#ifndef CORE_BACKGROUND_EVICTION_H
#define CORE_BACKGROUND_EVICTION_H

#include "core/primary/primary.h"
#include "core/shared/delivery.h"

void eviction_abandon(struct primary *primary);
bool eviction_on_evict(struct node *node, const struct delivery *delivery);
bool eviction_on_used(struct node *node, const struct delivery *delivery);
/* Moves the primary's eviction on, if it has one. */
void eviction_review(struct primary *primary);

#endif

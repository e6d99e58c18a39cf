/*
 * Eviction as a replicated decision. An owner that is short of space asks the primaries of the
 * partitions that its store names: first to purge their dead rows, and then to evict the rows under
 * a stamp. The primary learns from the owners which of those are in use, writes these again under
 * fresh stamps, and raises the horizon over the rest. Replicas that evicted by themselves would be
 * refilled by repair for ever, and could expose an older version.
 *
 * Writers wait for eviction, so admission control does not hold it back.
 */
#ifndef REPAIR_EVICT_H
#define REPAIR_EVICT_H

#include "quorum/lead.h"

void evict_tick(struct node *node);
/* Asks for as many evictions as the store needs. */
void evict_run(struct node *node);
void evict_abandon(struct lead *lead);

bool evict_on_evict(struct node *node, const struct delivery *delivery);
bool evict_on_used_ask(struct node *node, const struct delivery *delivery);
bool evict_on_used(struct node *node, const struct delivery *delivery);

/* Moves the lead's eviction on, if it has one. */
void evict_review(struct lead *lead);

#endif

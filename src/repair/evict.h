/*
 * Eviction as a replicated decision. An owner that is short of space asks a partition's primary to
 * evict. The primary learns from the owners which rows are in use, writes those again under fresh
 * stamps, and then raises the horizon over the oldest of the rest. Replicas that evicted by
 * themselves would be refilled by repair for ever, and could expose an older version.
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

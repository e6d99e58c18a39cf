/*
 * Eviction at an owner (eviction.h): asks the primaries for as much as its store needs, and tells
 * them which rows it has used. It writes its own list of asks, and the store's way of evicting.
 */
#ifndef CORE_BACKGROUND_EVICTION_ASK_H
#define CORE_BACKGROUND_EVICTION_ASK_H

#include "core/replica/partition.h"
#include "core/shared/delivery.h"

void eviction_ask_open(struct node *node);
void eviction_ask_close(struct node *node);
/* Asks for as many evictions as the store needs. */
void eviction_ask_run(struct node *node);
/* Nothing is evicted unless every member asks for it. */
bool eviction_agreed(const struct node *node);
/* Tells the store how it may evict. */
void eviction_ask_tick(struct node *node);
/* 0 unless the row is among those that may go. */
uint8_t eviction_uses_of(const struct node *node, const struct partition *partition,
                         const struct scanned_row *scanned, uint64_t below);
bool eviction_on_used_ask(struct node *node, const struct delivery *delivery);

#endif

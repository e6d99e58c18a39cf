/* The replica's answers to READ and FETCH. It writes nothing but the store's count of uses. */
#ifndef CORE_REPLICA_LOOKUP_H
#define CORE_REPLICA_LOOKUP_H

#include "core/replica/partition.h"
#include "core/shared/delivery.h"

/* Whether this replica's row may count in a quorum read under the state record `changed`. */
bool lookup_may_answer(const struct node *node, const struct store_key *key, uint64_t changed);
/*
 * Read repair: a replica that is catching up, and is shown a later stamp, asks for that key first.
 */
void lookup_repair(struct node *node, const struct partition *partition,
                   const struct store_key *key);
bool lookup_on_read(struct node *node, const struct delivery *delivery);
bool lookup_on_fetch(struct node *node, const struct delivery *delivery);

#endif

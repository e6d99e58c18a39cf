/*
 * A partition's intents (protocol/intent.h). They are replicated in its stream, and live in RAM
 * only. This writes `replica.intents` and nothing else.
 *
 * - Every state record carries all of them. Between two, each is added by INTENT, and removed by
 *   its write or by RELEASE.
 * - A replica does not answer for a key that has one, nor for any key while it may have missed
 *   some: see `missed_below`.
 * - A new primary takes over the latest list among its electors.
 */
#ifndef CORE_REPLICA_INTENTS_H
#define CORE_REPLICA_INTENTS_H

#include "core/protocol/request_id.h"
#include "core/replica/partition.h"
#include "core/shared/delivery.h"

bool intents_search(const struct partition *partition, uint64_t hash);

static inline bool intents_on(const struct partition *partition, uint64_t hash)
{
    return partition->replica.intents.count && intents_search(partition, hash);
}

/* The second step of prefetching, for a partition's intents and the place of one more. */
static inline void intents_prefetch(const struct partition *partition)
{
    if (partition->replica.intents.items) {
        cache_prefetch(partition->replica.intents.items);
        cache_prefetch(
            (const char *)&partition->replica.intents.items[partition->replica.intents.count] +
            sizeof(struct intent) - 1);
    }
}

/* NULL if the request has none. */
struct intent *intents_find(const struct partition *partition, uint64_t origin, uint64_t tag);
void intents_erase(struct partition *partition, struct intent *intent);
/* A request has one intent at a time, so this replaces that of an earlier attempt. */
void intents_add(struct node *node, struct partition *partition, const struct intent *intent);
/* NULL unless it has the intent of that very attempt. */
struct intent *intents_find_attempt(const struct partition *partition, uint64_t origin,
                                    uint64_t tag, uint8_t attempt);
/* Removes the intent of a request whose write has come. */
void intents_fulfil(struct partition *partition, const struct request_id *id);
/* Replaces the partition's intents with an encoded list; an empty reader is an empty list. */
void intents_replace(struct node *node, struct partition *partition, struct reader list);
/* A place after that of every intent and command so far. */
uint64_t intents_next_place(struct partition *partition);
/*
 * Whether one on `key`, or on any if that is empty, has an earlier place. Those become `awaited`.
 */
bool intents_precede(struct partition *partition, const struct store_key *key, uint64_t place);
bool intents_on_intent(struct node *node, const struct delivery *delivery);

#endif

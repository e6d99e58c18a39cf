#include "core/replica/intents.h"

#include "core/protocol/stream_messages.h"

bool intents_search(const struct partition *partition, uint64_t hash)
{
    for (unsigned i = 0; i < partition->replica.intents.count; i++)
        if (partition->replica.intents.items[i].hash == hash)
            return true;
    return false;
}

struct intent *intents_find(const struct partition *partition, uint64_t origin, uint64_t tag)
{
    for (unsigned i = 0; i < partition->replica.intents.count; i++)
        if (partition->replica.intents.items[i].tag == tag &&
            partition->replica.intents.items[i].origin == origin)
            return &partition->replica.intents.items[i];
    return NULL;
}

void intents_erase(struct partition *partition, struct intent *intent)
{
    struct intent *end = partition->replica.intents.items + --partition->replica.intents.count;
    partition->replica.intents.version++;
    if (intent < end)
        memmove(intent, intent + 1, (size_t)(end - intent) * sizeof *intent);
}

void intents_add(struct node *node, struct partition *partition, const struct intent *intent)
{
    struct intent *stale = intents_find(partition, intent->origin, intent->tag);
    if (stale)
        intents_erase(partition, stale);
    if (!partition->replica.intents.items ||
        partition->replica.intents.count >> partition->replica.intents.capacity_log2)
        partition->replica.intents.items =
            must_realloc(partition->replica.intents.items,
                         sizeof *intent << ++partition->replica.intents.capacity_log2);
    struct intent *added = &partition->replica.intents.items[partition->replica.intents.count++];
    *added = *intent;
    added->place = intents_next_place(partition);
    added->since_us = node->now.steady_us;
    partition->replica.intents.version++;
}

struct intent *intents_find_attempt(const struct partition *partition, uint64_t origin,
                                    uint64_t tag, uint8_t attempt)
{
    struct intent *intent = intents_find(partition, origin, tag);
    return intent && intent->attempt == attempt ? intent : NULL;
}

void intents_fulfil(struct partition *partition, const struct request_id *id)
{
    struct intent *intent = intents_find(partition, id->origin, id->tag);
    if (intent)
        intents_erase(partition, intent);
}

void intents_replace(struct node *node, struct partition *partition, struct reader list)
{
    partition->replica.intents.count = 0;
    while (list.left) {
        struct intent intent = intent_decode(&list);
        intents_add(node, partition, &intent);
    }
}

uint64_t intents_next_place(struct partition *partition)
{
    return ++partition->replica.intents.arrivals;
}

bool intents_precede(struct partition *partition, const struct store_key *key, uint64_t place)
{
    bool found = false;
    for (unsigned i = 0; i < partition->replica.intents.count; i++) {
        struct intent *intent = &partition->replica.intents.items[i];
        if ((!key->size || intent->hash == key->hash) && intent->place < place)
            found = intent->awaited = true;
    }
    return found;
}

bool intents_on_intent(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    struct intent intent;
    if (!message_decode_intent(delivery->in, &intent))
        return false;
    if (partition->replica.source != delivery->from)
        return true;
    if (partition->replica.intents.count >= INTENTS_MAX)
        return false;
    intents_add(node, partition, &intent);
    return true;
}

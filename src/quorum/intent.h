/*
 * Write intents, by which a client's pipelined writes keep their order across partitions.
 *
 * An intent says that a write of a key is on its way. Once a majority of the owners and every lease
 * holder have it, it is granted: whatever reaches the key from then on waits for that write. So the
 * write is certain to be seen, and the coordinator may send the client's next (see pipelining.h).
 *
 * A partition's intents are replicated in its stream and live in RAM only:
 * - Every state record carries all of them. Between two, each is added by INTENT, and removed by
 *   its write or by RELEASE.
 * - A replica does not answer for a key that has one, nor for any key while it may have missed
 *   some: see `gap` in struct partition.
 * - A new primary takes over the latest list among its electors.
 * - A write that was granted one runs only if that still stands. The primary breaks those of a
 *   coordinator that is out of reach, by a state record, which commits before anything is read.
 *
 * Intents on one key run in the order granted. Those of different clients may stand together only
 * if none is exclusive. Nothing waits to be granted, so there is no deadlock.
 */
#ifndef QUORUM_INTENT_H
#define QUORUM_INTENT_H

#include "quorum/lead.h"
#include "quorum/witness.h"

#define INTENTS_MAX 256 /* of a partition; more are denied */

struct intent {
    uint64_t hash;
    uint64_t coordinator, origin, tag; /* its id and incarnation, and the request */
    uint32_t client;
    uint8_t attempt; /* never 0 */
    bool exclusive;  /* the client may learn something from this write or an earlier one */

    /* At the primary. */
    bool awaited;
    uint64_t place; /* in the lead's order of arrival */
    uint64_t since_us;
};

enum intent_verdict {
    VERDICT_GRANTED,
    VERDICT_GRANTED_IF_HELD, /* by the coordinator's own replica, which completes the majority */
    VERDICT_DENIED,
    VERDICT_QUERY, /* release it, unless its write is still to come */
};

bool intent_search(const struct partition *partition, uint64_t hash);

static inline bool intent_on(const struct partition *partition, uint64_t hash)
{
    return partition->intent_count && intent_search(partition, hash);
}

/* The second step of prefetching, for a partition's intents and the place of one more. */
static inline void intents_prefetch(const struct partition *partition)
{
    if (partition->intents) {
        cache_prefetch(partition->intents);
        cache_prefetch((const char *)&partition->intents[partition->intent_count] +
                       sizeof(struct intent) - 1);
    }
}

/* Whether this node's replica has that intent of its own coordinator. */
bool intent_held(const struct node *node, const struct partition *partition, uint64_t tag,
                 uint8_t attempt);
/* The ticket's write has come. */
void intent_fulfil(struct partition *partition, const struct ticket *ticket);
void intents_encode(struct buffer *out, const struct partition *partition);
/* Skips an encoded list, and returns it. */
struct reader intents_read(struct reader *in);
/* Replaces the partition's intents with an encoded list; an empty reader is an empty list. */
void intents_replace(struct node *node, struct partition *partition, struct reader list);
void intents_close(struct node *node);

/* ---- At the primary ---- */

/* Gives its verdict later, unless it returns false for a denial at once. */
bool intent_ask(struct node *node, struct contact *from, uint32_t epoch, struct intent intent);
/* Answers those that have reached their majority. */
void intents_grant(struct node *node);
/* False if the order has no intent, or that has gone. */
bool intent_stands(const struct lead *lead, const struct order *order);
/* That of the first intent of its client on its key that is for it or a later command, or a new
 * one. */
uint64_t intent_place(const struct lead *lead, const struct order *order);
/* Whether an intent on the order's key, or on any if it has none, has an earlier place. */
bool intent_precedes(struct lead *lead, const struct order *order);
/* Removes the order's intent, which led to no write. */
void intent_drop(struct lead *lead, const struct order *order);
/* Asks after intents that have stood for long, and breaks those that nobody can answer for. */
void intents_review(struct lead *lead);

/* ---- From the coordinator ---- */

void intent_send(struct contact *to, uint32_t epoch, const struct intent *intent);
void intent_release(struct node *node, struct contact *to, const struct partition *partition,
                    uint64_t tag, uint8_t attempt);

bool intent_on_ask(struct node *node, const struct delivery *delivery);
bool intent_on_intent(struct node *node, const struct delivery *delivery);
bool intent_on_release(struct node *node, const struct delivery *delivery);

#endif

/*
 * A write intent, by which a client's pipelined writes keep their order across partitions.
 *
 * An intent says that a write of a key is on its way. Once a majority of the owners and every lease
 * holder have it, it is granted: whatever reaches the key from then on waits for that write. So the
 * write is certain to be seen, and the coordinator may send the client's next.
 *
 * coordinator/pipelining.h asks for intents, primary/grants.h grants them, and replica/intents.h
 * keeps them.
 */
#ifndef CORE_PROTOCOL_INTENT_H
#define CORE_PROTOCOL_INTENT_H

#include "base/buffer.h"
#include "base/reader.h"

#define INTENTS_MAX 256 /* of a partition; more are denied */

struct intent {
    uint64_t hash;
    uint64_t coordinator, origin, tag; /* its id and incarnation, and the request */
    uint32_t client;
    uint8_t attempt; /* never 0 */
    bool exclusive;  /* the client may learn something from this write or an earlier one */

    /* Not sent, and of use only at the primary. */
    bool awaited;
    uint64_t place; /* in the partition's order of arrival */
    uint64_t since_us;
};

enum intent_verdict {
    VERDICT_GRANTED,
    VERDICT_GRANTED_IF_HELD, /* by the coordinator's own replica, which completes the majority */
    VERDICT_DENIED,
    VERDICT_QUERY, /* release it, unless its write is still to come */
};

/* hash:8 coordinator:8 origin:8 tag client:4 attempt:1 exclusive:1 */
void intent_encode(struct buffer *out, const struct intent *intent);
struct intent intent_decode(struct reader *in);
/* count:2 and so many intents. */
void intent_list_encode(struct buffer *out, const struct intent *intents, unsigned count);
/* Returns a reader of whole intents, for intent_decode. */
struct reader intent_list_decode(struct reader *in);

#endif

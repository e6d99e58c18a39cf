/*
 * How far a request has come. It lies in the request's private bytes, and only this folder sees it.
 *
 *   WAITING -> READING (read.h) -> done, or WAITING for the primary if the owners do not agree
 *           -> FORWARDED -> done, or WAITING again after a failover
 *           -> DEGRADED (degraded.h), when no primary is to be had
 */
#ifndef CORE_COORDINATOR_PROGRESS_H
#define CORE_COORDINATOR_PROGRESS_H

#include "base/check.h"
#include "core/shared/context.h"

#define REQUEST_TIMEOUT_US (10 * SECOND_US)

enum request_stage {
    STAGE_WAITING,
    STAGE_READING,
    STAGE_FORWARDED,
    STAGE_DEGRADED,
};

typedef void request_done(struct node *node, struct request *request, const struct result *result);

enum intent_state {
    INTENT_NONE,
    INTENT_ASKED,
    INTENT_GRANTED,
    INTENT_DENIED,
};

/* Of a DEGRADED request. */
struct degraded {
    uint64_t started_us, acknowledge_at_us;
    unsigned needed, asked, answered, stored;
    bool owner_answered;
    struct buffer best; /* an encoded row, or empty */
    struct result result;
};

struct request_progress {
    STAILQ_ENTRY(request_progress) link; /* while it waits for the node to join, or for a flush */
    request_done *done;                  /* NULL for the host's `complete` */
    struct degraded *degraded;
    uint64_t tag, turn, started_us, progressed_us;
    uint32_t partition;
    struct policy policy;
    uint8_t stage, class;

    /* The chain of its client's requests on this key, in order: see requests.h. */
    bool overtakable; /* the next may be forwarded before this one has ended */
    bool followed;    /* a later one has been */
    struct request *same_bucket, *previous, *next;

    /* Its last attempt, or the primary that it asked for an intent. */
    struct contact *primary;
    uint64_t since; /* an attempt's stamp would be above this; if READING, the state's `changed` */
    uint32_t session, epoch;
    uint32_t first_epoch; /* of an attempt that may have happened, or 0 */
    uint8_t attempt;

    /* Of a quorum read. */
    bool read_tried, committed, hedged, local;
    uint8_t needed;
    uint16_t asked, answered; /* slots */
    uint64_t stamp;
    struct blob *row_reply; /* the READ_REPLY with the row, while others are awaited */
    struct transfer *value; /* of that row, if it is large */

    /* See pipelining.h. */
    struct write_queue *queue;
    TAILQ_ENTRY(request_progress) in_queue;
    uint8_t intent, intent_attempt;
    bool queued, held, passed;

    /* See credit.h. */
    bool credited, awaits_credit;
    struct contact *creditor; /* NULL if it needed none */
};

_Static_assert(sizeof(struct request_progress) <= REQUEST_PRIVATE_BYTES, "raise that bound");

STAILQ_HEAD(request_list, request_progress);

static inline struct request_progress *progress_of(const struct request *request)
{
    return (struct request_progress *)(void *)request->private_bytes;
}

/* NULL for NULL. */
static inline struct request *request_of(const struct request_progress *progress)
{
    return progress ? CONTAINER_OF(progress, struct request, private_bytes) : NULL;
}

static inline struct store_key request_key(const struct request *request)
{
    return (struct store_key){.bytes = request->command.key,
                              .size = request->command.key_size,
                              .hash = request->hash,
                              .partition = progress_of(request)->partition};
}

#endif

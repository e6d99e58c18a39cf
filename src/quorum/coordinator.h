/*
 * Sees a client's request through, on the node that it entered by.
 *
 *   WAITING -> READING (read.c) -> done, or on to the primary if the owners do not agree
 *           -> FORWARDED -> done, or WAITING again after a failover
 *           -> DEGRADED (degraded.c), when no primary is to be had
 *
 * A client's requests on one key form a chain. One may follow its leader to the same primary at
 * once only where a retry could not put them out of order; otherwise it waits for the leader's end.
 * Its writes of all keys are also in order: see pipelining.h.
 */
#ifndef QUORUM_COORDINATOR_H
#define QUORUM_COORDINATOR_H

#include "model/evaluate.h"
#include "quorum/lead.h"
#include "quorum/peek.h"

#define REQUEST_TIMEOUT_US (10 * SECOND_US)

enum stage {
    STAGE_WAITING,
    STAGE_READING,
    STAGE_FORWARDED,
    STAGE_DEGRADED,
};

typedef void request_done(struct node *node, struct request *request, const struct result *result);

/* ---- coordinator.c ---- */

void coordinator_open(struct node *node);
void coordinator_close(struct node *node);
/* As node_submit, for any verb but a whole flush. A NULL `done` is the host's `complete`. */
void coordinator_submit_since(struct node *node, struct request *request, request_done *done,
                              uint64_t arrived_us);

static inline void coordinator_submit(struct node *node, struct request *request,
                                      request_done *done)
{
    coordinator_submit_since(node, request, done, node->now.steady_us);
}

/* Takes a WAITING request as far as it can go now. */
void coordinator_dispatch(struct node *node, struct request *request);
/* NULL if that request has ended. */
struct request *coordinator_find(const struct node *node, uint64_t tag);
void coordinator_finish(struct node *node, struct request *request, const struct result *result);
void coordinator_fail(struct node *node, struct request *request, enum status status);
/* Sends a WAITING or READING request to the primary, now or when there is one. */
void coordinator_escalate(struct node *node, struct request *request);
void coordinator_answer(struct node *node, uint64_t tag, uint8_t attempt, enum outcome outcome,
                        const struct result *result);
/* Routes, links or the time have changed: every request is looked at before this turn ends. */
void coordinator_reconsider(struct node *node);
void coordinator_run(struct node *node);
bool coordinator_busy(const struct node *node);
bool coordinator_on_result(struct node *node, const struct delivery *delivery);

static inline enum command_class request_class(const struct command *command)
{
    if (command->verb < VERB_OFFER)
        return command_class(command);
    return CLASS_CONDITIONAL;
}

static inline struct store_key request_key(const struct request *request)
{
    return (struct store_key){.bytes = request->command.key,
                              .size = request->command.key_size,
                              .hash = request->hash,
                              .partition = request->progress.partition};
}

/* ---- read.c ---- */

/* False if the owners cannot decide this read, and the primary must. */
bool read_start(struct node *node, struct request *request);
/* Hedges a read whose partner is slow, or gives it up. */
void read_review(struct node *node, struct request *request);
/*
 * Evaluates a read on a row that is known to be current. False if that takes a write, as the row
 * has expired or the command claims something, and so the primary.
 */
bool read_evaluate(const struct command *command, const struct row *row, uint32_t now_s,
                   int64_t lead_s, const struct store_use *use, struct result *result);
bool read_on_read(struct node *node, const struct delivery *delivery);
bool read_on_reply(struct node *node, const struct delivery *delivery);

/* ---- degraded.c ---- */

/* Serves or fails a request that has no primary; on a node that is starting it may wait on. */
void degraded_start(struct node *node, struct request *request);
void degraded_review(struct node *node, struct request *request);
void degraded_free(struct degraded *degraded);
void degraded_on_peeked(struct node *node, const struct peeked *peeked);
bool degraded_on_hint_reply(struct node *node, const struct delivery *delivery);

/* ---- flush.c ---- */

void flush_submit(struct node *node, struct request *request, uint64_t arrived_us);
/* Whether to start a round. */
bool flush_due(const struct node *node);
void flush_start(struct node *node);

#endif

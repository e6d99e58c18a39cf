/*
 * Reads that need no primary. It writes the read's own progress, and which contacts to avoid.
 *
 * A sole voter or a lease holder answers alone. In a quorum read one replica gives the row and the
 * others only their stamps. The answer stands if R of them agree, under the same state record, and
 * one knows that the stamp is committed. Anything else is left WAITING, for the primary.
 */
#ifndef CORE_COORDINATOR_READ_H
#define CORE_COORDINATOR_READ_H

#include "core/protocol/request_messages.h"
#include "core/shared/delivery.h"

/*
 * Evaluates a read on a row that is known to be current. False if that takes a write, as the row
 * has expired or the command claims something, and so the primary.
 */
bool read_evaluate(const struct command *command, const struct row *row, uint32_t now_s,
                   int64_t lead_s, const struct store_use *use, struct result *result);
/* As node_read_now. It writes nothing, so many threads may call it at once. */
bool read_alone(const struct node *node, const struct command *command, uint64_t hash,
                struct instant now, struct result *result);
/* False if the owners cannot decide this read, and the primary must. */
bool read_start(struct node *node, struct request *request);
/* Hedges a read whose partner is slow, or gives it up. False if the primary must decide. */
bool read_review(struct node *node, struct request *request);
/* Takes a replica's answer to a READING request. False if the primary must decide. */
bool read_take_reply(struct node *node, struct request *request, const struct delivery *delivery,
                     const struct message_read_reply *reply);

#endif

/*
 * Keeps a client's writes in the order sent, whatever their keys, without a round trip for each.
 *
 * They queue here, and a write is let go to its primary once all before it are certain to be seen:
 * each has ended, has been granted an intent (protocol/intent.h), has run on a partition that only
 * this node keeps, or is of the same key. The intents of a whole queue are asked for at once, and
 * then its writes go at once. The last write needs none, so a client that does not pipeline pays
 * nothing.
 *
 * A write that is denied its intent goes without, and those behind it give theirs up and wait for
 * its end. So an intent never waits for anything that could wait for an intent.
 *
 * It writes its own queues, and the fields of a request's progress that name it.
 */
#ifndef CORE_COORDINATOR_PIPELINING_H
#define CORE_COORDINATOR_PIPELINING_H

#include "core/protocol/request_messages.h"
#include "core/replica/partition.h"
#include "core/shared/delivery.h"

/* Takes a WAITING request as far as it can go now. */
typedef void pipelining_dispatch(struct node *node, struct request *request);

/* `dispatch` is given each write when it may go. */
void pipelining_open(struct node *node, pipelining_dispatch *dispatch);
void pipelining_close(struct node *node);
/*
 * Takes a client's write, and dispatches it when it may go. A read that creates
 * what it misses is one, but tries a quorum read meanwhile.
 */
void pipelining_submit(struct node *node, struct request *request);
/* The write need not be waited for: it has run on this node alone, or is a degraded one. */
void pipelining_pass(struct node *node, struct request *request);
/* Of a write that is held: what it waits for may have changed, or may never come. */
void pipelining_review(struct node *node, struct request *request);
void pipelining_end(struct node *node, struct request *request, const struct result *result);
/* When a write of the client last ended well, if it has others in flight; or 0. */
uint64_t pipelining_progressed_us(struct node *node, uint64_t client);
/* Takes the primary's word on an intent, whose request may have ended. */
void pipelining_take_verdict(struct node *node, struct contact *from,
                             const struct partition *partition,
                             const struct message_verdict *message);
bool pipelining_on_verdict(struct node *node, const struct delivery *delivery);
void pipelining_run(struct node *node);
bool pipelining_busy(const struct node *node);

#endif

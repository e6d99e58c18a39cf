/*
 * Keeps a client's writes in the order sent, whatever their keys, without a round trip for each.
 *
 * They queue here, and a write is let go to its primary once all before it are certain to be seen:
 * each has ended, has been granted an intent (intent.h), has run on a partition that only this node
 * keeps, or is of the same key. The intents of a whole queue are asked for at once, and then its
 * writes go at once. The last write needs none, so a client that does not pipeline pays nothing.
 *
 * A write that is denied its intent goes without, and those behind it give theirs up and wait for
 * its end. So an intent never waits for anything that could wait for an intent.
 */
#ifndef QUORUM_PIPELINING_H
#define QUORUM_PIPELINING_H

#include "quorum/intent.h"

enum intent_state {
    INTENT_NONE,
    INTENT_ASKED,
    INTENT_GRANTED,
    INTENT_DENIED,
};

void pipelining_open(struct node *node);
void pipelining_close(struct node *node);

/*
 * Takes a client's write, and passes it to coordinator_dispatch when it may go. A read that creates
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
void pipelining_answer(struct node *node, struct contact *from, const struct partition *partition,
                       uint64_t tag, uint8_t attempt, enum intent_verdict verdict);
bool pipelining_on_verdict(struct node *node, const struct delivery *delivery);

void pipelining_run(struct node *node);
bool pipelining_busy(const struct node *node);

#endif

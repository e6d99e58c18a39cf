/*
 * Intents at the primary (protocol/intent.h). It writes the partition's intents and its own queue.
 *
 * - Intents on one key run in the order granted. Those of different clients may stand together only
 *   if none is exclusive. Nothing waits to be granted, so there is no deadlock.
 * - A write that was granted one runs only if that still stands. The primary breaks those of a
 *   coordinator that is out of reach, by a state record, which commits before anything is read.
 */
#ifndef CORE_PRIMARY_GRANTS_H
#define CORE_PRIMARY_GRANTS_H

#include "core/primary/primary.h"
#include "core/primary/proposal.h"
#include "core/shared/delivery.h"

void grants_open(struct node *node);
void grants_close(struct node *node);
/* Some intent may have reached its majority. */
void grants_reconsider(struct node *node);
bool grants_busy(const struct node *node);
/*
 * Takes an intent from a coordinator. Gives its verdict later, unless it returns false for a denial
 * at once.
 */
bool grants_ask(struct node *node, struct contact *from, uint32_t epoch, struct intent intent);
bool grants_on_ask(struct node *node, const struct delivery *delivery);
bool grants_on_received(struct node *node, const struct delivery *delivery);
/* Grants the intents that have reached their majority. */
void grants_run(struct node *node);
/* NULL if the proposal was granted none, or that has gone. */
struct intent *grants_intent_of(const struct primary *primary, const struct proposal *proposal);
/*
 * A proposal's place among the commands on its key. If its client has an intent there, for this
 * command or a later one, it is the first such intent's, so that the client never waits for itself.
 */
uint64_t grants_place(const struct primary *primary, const struct proposal *proposal);
/*
 * Removes an intent. Until a follower hears of it, that merely leaves the key's reads to the
 * primary.
 */
void grants_release(struct primary *primary, struct intent *intent);
/* Removes the proposal's intent, which led to no write. */
void grants_drop(struct primary *primary, const struct proposal *proposal);
/* Asks after intents that have stood for long, and breaks those that nobody can answer for. */
void grants_review(struct primary *primary);

#endif

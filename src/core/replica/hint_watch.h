/*
 * What a node knows of the hints that the members hold, itself included. A hint must lose to a
 * later delete, so this decides whether a delete needs a tombstone, and when that may go.
 *
 * An acknowledged hint is on two members or more. So both decisions can do without the word of one
 * member, as long as the others are sure to have kept their copies.
 */
#ifndef CORE_REPLICA_HINT_WATCH_H
#define CORE_REPLICA_HINT_WATCH_H

#include "core/shared/delivery.h"

/* Who may still hold an acknowledged hint that no other member has delivered. */
enum hints_left {
    HINTS_LEFT_NOWHERE,
    HINTS_LEFT_AWAY,   /* only members that have not answered for some time */
    HINTS_LEFT_COMING, /* one that can be expected to deliver it */
};

void hint_watch_open(struct node *node);
void hint_watch_close(struct node *node);
void hint_watch_tick(struct node *node);
/* Some member may have lost hints just now. */
void hint_watch_note_loss(struct node *node);

/* Of the hints for that partition that were born up to `born`. */
enum hints_left hint_watch_left(struct node *node, uint32_t partition, uint64_t born);
/* True only if every acknowledged hint has been delivered, and no import runs. */
bool hint_watch_clear(const struct node *node);

bool hint_watch_on_hinted(struct node *node, const struct delivery *delivery);

#endif

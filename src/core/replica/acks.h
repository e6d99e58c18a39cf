/*
 * The receiving end of each node's stream: acknowledges barriers as the journal passes them, and
 * holds other answers back for the journal. It writes each contact's `from`, and the node record.
 *
 * Barriers are acknowledged, not rows, and one barrier covers every partition. Whenever a replica
 * stops following it says so with a REJECT, which the link delivers before any later ACK. So an
 * acknowledged barrier means: "I have all that you sent before it, and have promised no higher
 * epoch." This holds only while a barrier, the rows before it and the REJECT share one link.
 */
#ifndef CORE_REPLICA_ACKS_H
#define CORE_REPLICA_ACKS_H

#include "core/shared/delivery.h"

/* Queues a barrier for its acknowledgement. */
void acks_take_barrier(struct node *node, struct contact *from, uint64_t offset, unsigned flags);
bool acks_on_barrier(struct node *node, const struct delivery *delivery);
/*
 * Returns where to send exactly one message, which reaches the contact once the journal, as it is
 * now, is written or else synced.
 */
struct peer *acks_after_journal(struct node *node, struct contact *to, bool synced);
/*
 * Acknowledges, and sends what was held, as far as the journal has come. True if it has
 * acknowledged more. This node's own primaries get no message, and must be told by the caller.
 */
bool acks_send(struct node *node, struct contact *to);

#endif

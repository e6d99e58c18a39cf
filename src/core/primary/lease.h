/*
 * Leases, which let a replica answer reads from its own RAM. They assume only that clocks run at
 * rates within 9% of each other's. One exchange with each node covers all partitions, in both
 * roles.
 *
 * Followers support their primary: for LEASE_US from its asking, no successor that they elect will
 * commit. For as long as a majority does, the primary leases the partition to itself and to the
 * followers that are up to date, and a write under W=all waits for each holder or for its lease to
 * end. Every duration is counted by its holder from before it asked, and honoured by its giver for
 * longer.
 */
#ifndef CORE_PRIMARY_LEASE_H
#define CORE_PRIMARY_LEASE_H

#include "core/shared/delivery.h"

void leases_open(struct node *node);
void leases_close(struct node *node);
/*
 * This node has come to lease other keys. Primaries went by the old ones in choosing which writes
 * wait for it, so it drops its leases and asks again; and so did its own, for those in flight.
 */
void leases_restart(struct node *node);
void lease_tick(struct node *node);
bool lease_on_ask(struct node *node, const struct delivery *delivery);
bool lease_on_grant(struct node *node, const struct delivery *delivery);

#endif

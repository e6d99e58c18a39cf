/*
 * Leases, which let a replica answer reads from its own RAM. They assume only that clocks run at
 * rates within 9% of each other's.
 *
 * Replicas vouch for their primary: for LEASE_US from its asking, no successor that they elect will
 * commit. For as long as a majority vouches, the primary leases the partition to itself and to the
 * followers that are in step, and a write under W=all waits for each holder or for its lease to
 * end. Every duration is counted by the asker from before it asked, and honoured by the giver for
 * longer.
 */
#ifndef QUORUM_LEASE_H
#define QUORUM_LEASE_H

#include "quorum/core.h"

#define LEASE_US (350 * MILLISECOND_US)
#define LEASE_HONOURED(duration_us) ((duration_us) + (duration_us) / 5)
#define LEASE_HONOURED_US LEASE_HONOURED(LEASE_US)

void lease_tick(struct node *node);
bool lease_on_ask(struct node *node, const struct delivery *delivery);
bool lease_on_grant(struct node *node, const struct delivery *delivery);

#endif

/*
 * Changes a partition's owners to those that the ring wants, in the steps of state_record.h, and
 * attaches those that have come back. It acts by state records, of which one at a time is in
 * flight.
 */
#ifndef CORE_PRIMARY_OWNERS_H
#define CORE_PRIMARY_OWNERS_H

#include "core/primary/primary.h"

/* Replicates a state record, which attaches every node that it lists and that can follow. */
void owners_propose(struct primary *primary, const struct state_record *state, bool changes_reads);
/* Takes the next step towards the ring's placement. False if none is due. */
bool owners_move(struct primary *primary);
/*
 * Proposes a record if an owner has gone away or come back, or has room again. False if none has.
 */
bool owners_refresh(struct primary *primary);
/*
 * Whether the owners are those that the ring wants, and all that can be are attached and up to
 * date.
 */
bool owners_at_rest(const struct primary *primary);

#endif

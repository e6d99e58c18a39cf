/*
 * Gives an old server what it has missed. No list of that is kept: the ring holds every tombstone
 * of the migration, so it is enough to know since when, and to mirror all rows from then on. That
 * time is recorded in the ring, where it outlasts the node that noted it.
 */
#ifndef FRONT_MIGRATION_REPAIR_H
#define FRONT_MIGRATION_REPAIR_H

#include "front/migration/old_pool.h"

/* Starts the member's `repair`, which runs until the tasks are closed. */
void repair_open(struct old_pool *pool, size_t index);

#endif

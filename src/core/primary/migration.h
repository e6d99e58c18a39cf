/*
 * What a primary does for --migrate-from. While any member has that option, the ring can tell the
 * keys that it has never decided, and takes the old pool's items for those alone: no tombstone is
 * collected, and a flush or eviction, which leaves none, seals the partition's state record.
 */
#ifndef CORE_PRIMARY_MIGRATION_H
#define CORE_PRIMARY_MIGRATION_H

#include "core/primary/primary.h"

void migration_tick(struct node *node);
bool migration_running(const struct node *node);
/* `row` is the key's, with stamp 0 if there is none. */
bool migration_undecided(const struct primary *primary, const struct store_key *key,
                         const struct row *row);
/* For every new state record. */
void migration_seal(const struct primary *primary, struct state_record *state);
/* The partition is sealed by a migration that has ended on every member. */
bool migration_seal_expired(const struct primary *primary);

/* The birth of what a read brings in: before that of any degraded write, which must beat it. */
uint64_t migration_birth(const struct primary *primary, const struct store_key *key);
/* Counts an item that a client's command has brought over. */
void migration_count(struct node *node);
/* Those of the last minute. */
uint32_t migration_recent(const struct node *node);

#endif

/*
 * Collects tombstones, by a state record that raises the partition's floor for them.
 *
 * A tombstone goes once every owner has it on disk, or an owner that missed the delete would bring
 * the item back; and once no node has a hint that it must beat, or that hint would.
 *
 * Past the limit they go without those who are away. The record then lists the owners that were
 * left out as stale, until they have been compared (see state_trusts), and its floor on births
 * shuts out the hints that were not waited for.
 */
#ifndef CORE_BACKGROUND_TOMBSTONES_H
#define CORE_BACKGROUND_TOMBSTONES_H

#include "core/primary/primary.h"

void tombstones_begin(struct primary *primary);
void tombstones_end(struct primary *primary);
/* Somebody else has raised the floor to there, and a collection must not lower it again. */
void tombstones_cancel_below(struct primary *primary, uint64_t floor);
/* Only while the primary has no state record in flight. */
void tombstones_review(struct primary *primary);

#endif

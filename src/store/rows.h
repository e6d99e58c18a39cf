/* Changes to the RAM table that are not journaled. Owns the indexes, the summaries and
 * `dirty_bytes`. */
#ifndef STORE_ROWS_H
#define STORE_ROWS_H

#include "store/state.h"

/* What is looked at when a key enters RAM or leaves it. */
void rows_prefetch_absence(const struct store *store, const struct store_partition *partition,
                           uint64_t hash);
/* `copy` is a value_copy. The row has the key's bytes. */
void rows_put(struct store *store, const struct store_key *key, const struct row *row,
              uint64_t copy);
/* The delta's base must be in RAM, and `row` is the complete result. */
void rows_put_delta(struct store *store, const struct store_key *key, const struct row *row,
                    const struct delta *delta);
/* Brings the table's row of a key that is not in RAM there; NULL if the table has none. */
void rows_adopt(struct store *store, const struct store_key *key, const struct row *row);
/* Removes a key whose present row is `row`, in RAM or not. */
void rows_forget(struct store *store, const struct store_key *key, const struct row *row);
/* Takes a clean item out of RAM; if `memory_only`, its row out of the store. */
void rows_release(struct store *store, struct store_partition *partition, uint64_t hash,
                  struct index_slot slot);
/* Empties the partition's index at once. If it is large, most items are freed later. */
void rows_clear(struct store *store, struct store_partition *partition);
/* Frees some of those. False if there were none; until then no item may be moved or evicted. */
bool rows_free_cleared(struct store *store);

#endif

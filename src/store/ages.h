/* The age of rows, and advice on what to evict. Owns `ages`. */
#ifndef STORE_AGES_H
#define STORE_AGES_H

#include "store/state.h"

/* After the replay: all that the store has by then is one generation. */
void ages_open(struct store *store);
void ages_close(struct store *store);
/* Of a partition's rows, those stamped under `below` are older than all others, and no more are. */
void ages_restart(struct store *store, uint32_t number, uint64_t below);
/* Once a turn. */
void ages_review(struct store *store);
/* Whether the row is among the last to be put, provided that those come to at most `most_bytes`. */
bool ages_is_young(const struct store *store, uint32_t number, uint64_t stamp, uint64_t most_bytes);
/* A guess at the charge of the rows under the floors, which is not known until they are swept. */
uint64_t ages_sweep_yield(const struct store *store, const struct store_summary *summary);
/* A partition whose dead rows are worth a pass, which the caller must see to; or NULL. */
struct store_partition *ages_next_purge(struct store *store);

#endif

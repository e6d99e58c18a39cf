/*
 * Where the data log has the values of rows, with the rest of each row, so that a cold read needs
 * no lookup. Owns `locations`, which keeps the latest that fit in its share of RAM.
 *
 * A key has a location only while that is of its present row. Cleaning may have moved the value
 * since, which its checksum shows.
 */
#ifndef STORE_LOCATIONS_H
#define STORE_LOCATIONS_H

#include "store/state.h"

void locations_open(struct store *store);
void locations_close(struct store *store);
/* Those of a finished drain or load whose partition has not been cleared since it began. */
void locations_learn(struct store *store, const struct disk_job *job);
/* Before a key's row changes. */
void locations_forget(struct store *store, const struct store_key *key);
/* Sets all but the row's key and value. False if the key has none. */
bool locations_find(const struct store *store, const struct store_key *key,
                    struct located_row *found);
/* Once a turn. */
void locations_trim(struct store *store);

#endif

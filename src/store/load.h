/* Reads of one key from disk. */
#ifndef STORE_LOAD_H
#define STORE_LOAD_H

#include "store/state.h"

/* During the replay: blocks until the key is not STORE_ON_DISK. */
void load_now(struct store *store, const struct store_key *key);
void load_finish(struct store *store, struct disk_job *job);

void load_begin_turn(struct store *store);

#endif

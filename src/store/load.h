/* Reads of one key from disk. */
#ifndef STORE_LOAD_H
#define STORE_LOAD_H

#include "store/state.h"

void load_finish(struct store *store, struct disk_job *job);

#endif

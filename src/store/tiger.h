/*
 * The disk table's records in WiredTiger, unlogged: the journal is the log. Any failure of it ends
 * the process through the volume, naming the file.
 */
#ifndef STORE_TIGER_H
#define STORE_TIGER_H

#include "store/table.h"
#include "store/volume.h"

struct tiger;

/* False if a newer WiredTiger wrote the table, which this one could take for damage, or harm. */
bool tiger_check_version(const char *data_dir, struct storage_error *error);
struct tiger *tiger_open(struct volume *volume, uint64_t cache_bytes);
/* Checkpoints, and closes the engines too. */
void tiger_close(struct tiger *tiger);

/* An engine is for one thread at a time. Only one may write, and the calls below take that one. */
struct engine *tiger_engine(struct tiger *tiger);
/* Between these two an engine shows the records of one moment. They take any engine. */
void tiger_freeze(struct engine *engine);
void tiger_thaw(struct engine *engine);

void tiger_checkpoint(struct engine *engine);
/* Works for about a second. It checkpoints too. */
void tiger_compact(struct engine *engine);
uint64_t tiger_reusable_bytes(struct engine *engine);
/* About what the changes since the checkpoint take, beside the pages that they replace. */
uint64_t tiger_rewritten_bytes(struct engine *engine);

#endif

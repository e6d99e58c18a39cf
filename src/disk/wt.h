/*
 * The disk table's records in WiredTiger, unlogged: the journal is the log. Any failure of it ends
 * the process through the volume, naming the file.
 */
#ifndef DISK_WT_H
#define DISK_WT_H

#include "disk/volume.h"
#include "table/engine.h"

struct wt_connection;

/* False if a newer WiredTiger wrote the table, which this one could take for damage, or harm. */
bool wt_check_version(const char *data_dir, struct storage_error *error);
/*
 * WiredTiger's first start in a process takes up to a second of CPU, to calibrate a clock. So a
 * database that does not exist yet is made by its first change, and until then reads as empty.
 */
struct wt_connection *wt_open(struct volume *volume, uint64_t cache_bytes);
/* Whether a thread is at that now, and so makes no calls on files. For any thread. */
bool wt_is_calibrating(const struct wt_connection *wt);
/* Checkpoints, and closes the engines too. */
void wt_close(struct wt_connection *wt);

/* An engine is for one thread at a time. Those that write at once must write different keys. */
struct table_engine *wt_engine(struct wt_connection *wt);
/* Between these two an engine shows the records of one moment. */
void wt_snapshot_begin(struct table_engine *engine);
void wt_snapshot_end(struct table_engine *engine);

/* This and the next are for when no engine is writing. */
void wt_checkpoint(struct table_engine *engine);
/* Works for about a second, and returns false if that was too little. It checkpoints too. */
bool wt_compact(struct table_engine *engine);
uint64_t wt_reusable_bytes(struct table_engine *engine);
/* About what the changes since the checkpoint take, beside the pages that they replace. */
uint64_t wt_rewritten_bytes(struct table_engine *engine);

#endif

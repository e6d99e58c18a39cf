/* Reads of a range of positions, from RAM and disk. */
#ifndef STORE_SCAN_H
#define STORE_SCAN_H

#include "store/state.h"

/* As store_scan, with the rows under the floors too. */
void scan_everything(struct store *store, const struct store_scan *scan);
/* Runs a scan of a resident partition at once. */
void scan_everything_now(struct store *store, const struct store_scan *scan);
void scan_finish(struct store *store, struct disk_job *job);

#endif

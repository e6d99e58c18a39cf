/*
 * How WiredTiger reaches its files. It cannot go on after a write that failed, so here a write
 * that finds the disk full waits for space instead. Other failures end the process here, where the
 * file is known.
 */
#ifndef STORE_TIGER_FILES_H
#define STORE_TIGER_FILES_H

#include <wiredtiger.h>

#include "store/volume.h"

/* For wiredtiger_open, which looks the entry up among the program's exported symbols. */
#define TIGER_FILES_CONFIG "extensions=[local=(entry=tiger_files_install,early_load=true)]"

struct tiger_files {
    WT_FILE_SYSTEM interface;
    struct volume *volume;
    _Atomic uint64_t written_bytes;
};

/* The next wiredtiger_open on this thread uses `files`, which must outlive its connection. */
void tiger_files_prepare(struct tiger_files *files, struct volume *volume);
int tiger_files_install(WT_CONNECTION *connection, WT_CONFIG_ARG *config);

#endif

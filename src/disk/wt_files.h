/*
 * How WiredTiger reaches its files. It cannot go on after a write that failed, so here a write
 * that finds the disk full waits for space instead. Other failures end the process here, where the
 * file is known.
 */
#ifndef DISK_WT_FILES_H
#define DISK_WT_FILES_H

#include <wiredtiger.h>

#include "disk/volume.h"

/* For wiredtiger_open, which looks the entry up among the program's exported symbols. */
#define WT_FILES_CONFIG "extensions=[local=(entry=wt_files_install,early_load=true)]"

struct wt_files {
    WT_FILE_SYSTEM interface;
    struct volume *volume;
    _Atomic uint64_t written_bytes;
    atomic_bool awaits_install; /* from wt_files_prepare until WiredTiger first needs a file */
};

/* The next wiredtiger_open on this thread uses `files`, which must outlive its connection. */
void wt_files_prepare(struct wt_files *files, struct volume *volume);
int wt_files_install(WT_CONNECTION *connection, WT_CONFIG_ARG *config);

#endif

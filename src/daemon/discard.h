/* Deletes the data of a lone node that has no items, so that it can join a ring. */
#ifndef DAEMON_DISCARD_H
#define DAEMON_DISCARD_H

#include "disk/data_dir.h"

/* The store is closed. If this is interrupted, the directory is refused as incomplete. */
bool discard_data(const struct data_dir *dir, struct storage_error *error);

#endif

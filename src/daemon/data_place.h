/* Where a node keeps its data, when --data-dir does not say; and whether it can. */
#ifndef DAEMON_DATA_PLACE_H
#define DAEMON_DATA_PLACE_H

#include "options/options.h"

/*
 * Before the process gives up root. Fills in `data_dir` if the node needs one, and makes the
 * directory, except under --check-config. False after logging why the node could not use it.
 */
bool data_place_prepare(struct options *options);

#endif

/* The life of a ringcached process, from its parsed options to its exit status. */
#ifndef DAEMON_DAEMON_H
#define DAEMON_DAEMON_H

#include "daemon/inheritance.h"
#include "options/options.h"

/* Runs a node until it is stopped, and returns the exit status. */
int daemon_run(struct options *options, struct inheritance *inherited);

#endif

/* The process as its parent and the service manager see it. Calls that fail log the cause. */
#ifndef DAEMON_PROCESS_H
#define DAEMON_PROCESS_H

#include "daemon/options.h"

struct process {
    const struct options *options;
    int signals;               /* a signalfd of SIGTERM, SIGINT and SIGHUP */
    int parent;                /* under -d, until ready: the pipe on which the parent waits */
    int log;                   /* under -d, until ready: what standard error will become */
    unsigned connection_limit; /* -c, or less if descriptors are short */
    bool wrote_pid_file;
};

/* Whether -u names a user. */
bool process_check(const struct options *options);
/*
 * Before any thread starts: sets limits, goes into the background, gives the data directory and the
 * Unix socket to the user of -u, and becomes that user.
 */
bool process_start(struct process *process, const struct options *options);
/* Writes the pid file, and tells the parent and the service manager. */
void process_ready(struct process *process);
void process_stopping(void);
void process_end(struct process *process);

#endif

/* The process as its parent and the service manager see it. Calls that fail log the cause. */
#ifndef DAEMON_PROCESS_H
#define DAEMON_PROCESS_H

#include "options/options.h"

struct process {
    const struct options *options;
    int signals;               /* a signalfd of SIGTERM, SIGINT, SIGUSR1 and SIGHUP */
    int parent;                /* under -d, until ready: the pipe on which the parent waits */
    int log;                   /* under -d, until ready: what standard error will become, or -1 */
    unsigned connection_limit; /* -c, or less if descriptors are short */
    bool wrote_pid_file;
};

/* Whether -u names a user, and --logfile can be written. */
bool process_check(const struct options *options);

/* These three are for after process_check and before process_start, and log nothing. */
/* As access(), for the user that the process will be. */
bool process_user_may(const struct options *options, const char *path, int mode);
/* May be NULL. */
const char *process_user_home(const struct options *options);
/* Gives a new file the owner and group that it would have if that user had made it. Sets errno. */
bool process_give_away(const struct options *options, const char *path);

/* Before any thread starts: goes into the background, sets limits, and becomes the user of -u. */
bool process_start(struct process *process, const struct options *options);
/* Writes the pid file and the file of `ports`, and tells the parent and the service manager. */
void process_ready(struct process *process, const struct buffer *ports);
/* After a change of -c. */
void process_review_connection_limit(struct process *process);
void process_stopping(void);
/* The process will be ready again, as another program. It leaves the pid file to that. */
void process_restarting(void);
void process_end(struct process *process, bool restarts);

#endif

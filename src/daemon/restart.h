/*
 * ringctl restart: the process becomes the installed program, and keeps its sockets.
 *
 *   the old: restart_ask -> a trial -> `begin`: it stops -> restart_collect -> restart_execute
 *   the new: restart_admits -> it starts -> restart_resume
 *
 * Whatever can refuse does so in the trial, while the old one still serves.
 */
#ifndef DAEMON_RESTART_H
#define DAEMON_RESTART_H

#include "admin/control_job.h"
#include "daemon/host.h"
#include "daemon/inheritance.h"
#include "daemon/listeners.h"

struct restart {
    char *program; /* the path that the first process was started by */
    struct control_job *job;
    struct trial *trial;
    struct inheritance left; /* present from restart_ask until it is called off */
    bool begun;
    void (*begin)(struct restart *restart);
};

/* `restart` starts as all zeroes. */
void restart_open(struct restart *restart, const struct inheritance *inherited,
                  void (*begin)(struct restart *restart));
void restart_close(struct restart *restart);

/* Outside a turn, while the node serves. Refuses the job, or leaves it to the new program. */
void restart_ask(struct restart *restart, struct control_job *job, const struct host *host,
                 const struct listeners *listeners);
/* The process is to stop for good. Does nothing unless a restart was asked for. */
void restart_call_off(struct restart *restart);
/* After clients_halt: takes the connections that were saved. */
void restart_collect(struct restart *restart, struct clients *clients);
/* When all else is closed. Returns only after logging that no program could be run. */
void restart_execute(struct restart *restart, char **argv);

/* Adapts the options to a node that is running. False after logging what cannot change in place. */
bool restart_admits(const struct inheritance *inherited, struct options *options);
/* Once clients are accepted: serves the old connections again, answers ringctl, and frees it. */
void restart_resume(struct inheritance *inherited, struct clients *clients);

#endif

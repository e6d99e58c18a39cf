/* The world as the node sees it: its data directory, its disk, its links and its log. */
#ifndef DAEMON_HOST_H
#define DAEMON_HOST_H

#include "admin/daemon_state.h"
#include "daemon/volatile_memory.h"
#include "disk/data_dir.h"
#include "loop/offload.h"
#include "peer/transport.h"

struct host {
    struct daemon *daemon;
    struct loop *loop;
    struct node_config config;
    struct buffer settings, saved, predecessor;
    struct data_dir *dir; /* NULL on a node that keeps nothing */
    struct volatile_memory volatile_memory;
    struct disk *disk;
    struct prefaulter *prefaulter;
    struct transport *transport;
    struct event *turn;      /* asks the main loop for one */
    struct event *disk_wake; /* the same, by an eventfd */

    /* The ring's record on its way to disk. */
    struct buffer record;
    struct offload *saver;
    unsigned refused_saves; /* of this record, for want of space */
    struct event *save;
    struct deferred tell_saved;
};

/* Checks the data directory without locking it. Returns 0, or an exit status after logging. */
int host_check(const struct options *options);
/*
 * `host` starts as all zeroes. Locks the data directory and opens `daemon->turns->node`; false
 * after logging the cause. Takes the peer sockets over.
 */
bool host_open(struct host *host, struct daemon *daemon, struct loop *loop, struct peer_tls *tls,
               struct sockets *peers);
/* These two need a turn. The first is for when the options have been reloaded. */
void host_reconfigure(struct host *host);
void host_set_memory(struct host *host, uint64_t bytes);
/* When no other thread can take a turn. Also after a failed open. Leaves `dir` locked. */
void host_close(struct host *host);

#endif

/* The parts of a running ringcached. daemon.c opens and closes them; main thread only. */
#ifndef DAEMON_SERVER_H
#define DAEMON_SERVER_H

#include "admin/stats.h"
#include "base/budget.h"
#include "daemon/credentials.h"
#include "daemon/host.h"
#include "daemon/listeners.h"
#include "daemon/process.h"
#include "daemon/restart.h"

enum server_phase {
    SERVER_STARTING,
    SERVER_SERVING,
    SERVER_HANDING_OVER, /* before a restart: the node stops, and its clients are served */
    SERVER_CLOSING,      /* clients get their last answers */
    SERVER_STOPPING,     /* the node stops */
};

struct server {
    struct daemon daemon;
    struct options *options; /* the daemon's, for a reload to change */
    struct inheritance *inherited;
    struct credentials credentials;
    struct listeners listeners;
    struct process process;
    struct restart restart;
    struct turns turns;
    struct budget budget;
    struct loop loop;
    struct host host;
    struct stats stats;
    struct key_detail detail;
    struct clients_config clients_config;
    struct prefix_table *prefixes;
    struct discovery *discovery;
    struct control *control;
    struct status_page *status_page;
    struct event *tick, *signals;
    struct deferred supervise, start_serving;
    enum server_phase phase;
    uint64_t phase_since_us; /* of the two in which clients are waited for */
    unsigned unready_ticks;
};

#endif

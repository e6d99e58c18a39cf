/* Puts into effect the options that can change while the node runs. */
#ifndef DAEMON_RELOAD_H
#define DAEMON_RELOAD_H

#include "daemon/server.h"

/* Fills in their part of `clients_config`. The first time, before clients_open. */
void reload_configure_clients(struct server *server);
/* SIGHUP, outside a turn: reads --config and the credentials again, and logs the outcome. */
void reload_run(struct server *server);

#endif

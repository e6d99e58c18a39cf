/* The clients: each is connected to one machine, and pipelines its commands in bursts. */
#ifndef SIM_CLIENTS_H
#define SIM_CLIENTS_H

#include "world.h"

struct load *clients_new(void);
void clients_free(struct load *load);

/* Clients send bursts from now until clients_stop. */
void clients_start(struct world *world);
void clients_stop(struct world *world);
/* Has every client send a burst at that time, unless the load has stopped. */
void clients_rouse(struct world *world, uint64_t delay_us);
/* For world_await: a request is in flight. */
const char *clients_busy(struct world *world);
/* Has every client, once it is idle, set a new key through this machine. */
void clients_set_through(struct machine *machine);
/* Likewise, and pipelines a delete of that key behind it. */
void clients_set_and_delete_through(struct machine *machine);
/* Deletes every other key of the last clients_set_through. */
void clients_delete_some_through(struct machine *machine);
void clients_flush_through(struct machine *machine);
/* On a healed ring: reads every key, and sends every verb, and one through each machine. */
void clients_finish(struct world *world);

/* Before a turn and inside it: hands the machine's node the commands that have arrived. */
void clients_read_locally(struct machine *machine);
void clients_submit(struct machine *machine);
/* The node_host's `complete`; `context` is the machine. */
void clients_complete(void *context, struct request *request, const struct result *result);
/* The machine's process is gone, and its clients' connections with it. */
void clients_abandon(struct machine *machine);

#endif

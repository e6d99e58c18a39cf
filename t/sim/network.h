/*
 * TCP between the machines. Bytes arrive in order, late and in arbitrary pieces. A cut path holds
 * them back until it is mended, and a broken connection loses those that are on their way.
 */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include "world.h"

struct network *network_new(void);
void network_free(struct network *network);

/* The calls of a ring_host; `context` is the machine. */
void *network_dial(void *context, struct link *link, const char *address);
uint64_t network_send(void *context, void *handle, struct buffer *out);
void network_hang_up(void *context, void *handle);

/* Inside a turn: tells the machine's ring what has happened to its links. */
void network_deliver(struct machine *machine);
/* The machine's process is gone. Its peers hear of that at once only if it still has power. */
void network_abandon(struct machine *machine);

/* Cuts one direction for a while. Cuts may overlap. */
void network_cut(struct machine *from, struct machine *to, uint64_t span_us);
/* Breaks about half of the machine's connections. */
void network_break(struct machine *machine);

#endif

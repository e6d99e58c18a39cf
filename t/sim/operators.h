/* What operators do: the faults that change members and options, and the commands below. */
#ifndef SIM_OPERATORS_H
#define SIM_OPERATORS_H

#include "world.h"

/* Does what `ringctl recover` does, if a lost disk may have left a partition without a majority. */
void operators_recover(struct world *world);
/* The same for one node, on this machine alone. Runs the world until that is done. */
void operators_write_off(struct machine *machine, uint64_t id);
/* For that span, the machine's operator tries to remove any member that is cut off from it. */
void operators_remove_unreachable(struct machine *machine, uint64_t span_us);
/* For that span, the machine's operator tries `ringctl replicas --force`. */
void operators_set_replicas(struct machine *machine, unsigned replicas, uint64_t span_us);
/* Doubles the limit of each node that is full, and has nothing left that it may evict. */
void operators_make_room(struct world *world);

#endif

/* What goes wrong, and what operators do. */
#ifndef SIM_FAULTS_H
#define SIM_FAULTS_H

#include "world.h"

/* Schedules the seed's faults over the duration of the load. */
void faults_plan(struct world *world);
/* Starts one now, unless the ring's state makes it pointless or its data could not survive. */
void faults_strike(struct machine *victim, enum fault_kind kind, uint64_t span_us);
/* Counts a fault as active, and schedules the action that will lower `faults_active` again. */
void faults_end_with(world_action *action, struct machine *machine, uint64_t span_us,
                     uint64_t detail);
/* For world_await: one is planned or active. */
const char *faults_last(struct world *world);
/* Does what `ringctl recover` does, if a lost disk may have left a partition without a majority. */
void faults_recover(struct world *world);
/* `sides` has a bit for each machine on one of them. */
void faults_split(struct world *world, uint64_t sides, uint64_t span_us);
/* The machine is gone for good, and nobody is told. */
void faults_destroy(struct machine *victim);
/* `ringctl recover` on this machine; runs the world until that is done. */
void faults_write_off(struct machine *machine, uint64_t id);
/* For that span, its operator tries to remove any member that is cut off from it. */
void faults_remove_unreachable(struct machine *machine, uint64_t span_us);
/* A member, chosen at random. */
struct machine *faults_victim(struct world *world);
/* The primary of some partition, as some member knows it; NULL if that knows none. */
struct machine *faults_primary(struct world *world);

#endif

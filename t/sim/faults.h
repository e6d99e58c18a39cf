/* What goes wrong, and what operators do. `faults_active` counts those that have not yet ended. */
#ifndef SIM_FAULTS_H
#define SIM_FAULTS_H

#include "world.h"

/* Schedules the seed's faults over the duration of the load. */
void faults_plan(struct world *world);
/* Starts one now, unless the ring's state makes it pointless or its data could not survive. */
void faults_strike(struct machine *victim, enum fault_kind kind, uint64_t span_us);
/* Does what `ringctl recover` does, if a lost disk may have left a partition without a majority. */
void faults_recover(struct world *world);
/* A member, chosen at random. */
struct machine *faults_victim(struct world *world);
/* The primary of some partition, as some member knows it; NULL if that knows none. */
struct machine *faults_primary(struct world *world);

#endif

/* What goes wrong, and when. images.c and operators.c hold some of the kinds. */
#ifndef SIM_FAULTS_H
#define SIM_FAULTS_H

#include "world.h"

/* Schedules the seed's faults over the duration of the load. */
void faults_plan(struct world *world);
/* Starts one now, unless the ring's state makes it pointless or its data could not survive. */
void faults_strike(struct machine *victim, enum fault_kind kind, uint64_t span_us);
/* For world_await: one is planned or active. */
const char *faults_last(struct world *world);

/* `sides` has a bit for each machine on one of them. */
void faults_split(struct world *world, uint64_t sides, uint64_t span_us);
/* The machine is gone for good, and nobody is told. */
void faults_destroy(struct machine *victim);

/* A member, chosen at random. */
struct machine *faults_victim(struct world *world);
/* The primary of some partition, as some member knows it; NULL if that knows none. */
struct machine *faults_primary(struct world *world);

/* ---- For the kinds ---- */

/* Each returns whether it has struck. */
#define FAULT_DECLARATION(name) bool fault_##name(struct machine *victim, uint64_t span_us);
FAULTS(FAULT_DECLARATION)

/* Counts a fault as active, and schedules the action that must lower `faults_active` again. */
void faults_end_with(world_action *action, struct machine *machine, uint64_t span_us,
                     uint64_t detail);
world_action faults_end;
/* Returns true. */
bool faults_restart_after(struct machine *victim, uint64_t span_us);

#endif

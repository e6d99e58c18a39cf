/* A run from start to end: form the ring, load and trouble it, heal it, and judge. */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include "world.h"

/* The world has its settings, random stream, coverage and verbosity; the outcome is `failed`. */
void scenario_run(struct world *world);

#endif

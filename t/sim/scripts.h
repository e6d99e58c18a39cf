/* What happens to a loaded ring in each scenario, and what its clients may expect meanwhile. */
#ifndef SIM_SCRIPTS_H
#define SIM_SCRIPTS_H

#include "world.h"

/* Faults may still be active when it returns. */
void scripts_run(struct world *world);

#endif

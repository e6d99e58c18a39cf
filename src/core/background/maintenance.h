/*
 * Gives the store time for its own background work. While dead rows wait to be freed, writes pay
 * for that, so it keeps up with them. The rest can wait, and asks admission control.
 */
#ifndef CORE_BACKGROUND_MAINTENANCE_H
#define CORE_BACKGROUND_MAINTENANCE_H

#include "core/shared/context.h"

struct maintenance {
    uint64_t spent; /* the journal position up to which writes have paid */
    bool sweeping;  /* some partition lately had dead rows; set by the owner */
};

/* Once a turn. */
void maintenance_run(struct node *node, struct maintenance *maintenance);

#endif

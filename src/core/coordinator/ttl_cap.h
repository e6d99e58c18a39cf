/* A policy's `max-ttl`, applied to a command at the node that it enters by. */
#ifndef CORE_COORDINATOR_TTL_CAP_H
#define CORE_COORDINATOR_TTL_CAP_H

#include "core/shared/context.h"

/* Brings every expiry that the command can give an item forward to `max_ttl_s` from now. */
void ttl_cap_apply(const struct node *node, struct command *command, uint32_t max_ttl_s);

#endif

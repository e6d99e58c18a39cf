/* flush_all at the primary: a state record that moves the horizon past every row, now or later. */
#ifndef CORE_PRIMARY_FLUSH_H
#define CORE_PRIMARY_FLUSH_H

#include "core/primary/primary.h"
#include "core/primary/proposal.h"

/* `at_s` is a ring time; one that has passed, or 0, means now. */
void flush_partition(struct primary *primary, uint32_t at_s, struct primary_reply reply);
/* Kills every row written so far, if a delayed flush has come due. */
void flush_if_due(struct primary *primary);

#endif

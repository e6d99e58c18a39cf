/* Tells in the log what happens to the partitions, summed over all of them, once a second at most.
 */
#ifndef QUORUM_EVENTS_H
#define QUORUM_EVENTS_H

#include "quorum/core.h"

void events_log(struct node *node, const struct node_metrics *metrics);

#endif

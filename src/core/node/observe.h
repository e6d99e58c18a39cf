/* What a node says about itself. It may read every part, and writes none. */
#ifndef CORE_NODE_OBSERVE_H
#define CORE_NODE_OBSERVE_H

#include "core/replica/partition.h"

void observe_metrics(const struct node *node, struct node_metrics *metrics);
void observe_partition(const struct partition *partition, struct node_partition *view);
/* Whether the partition would have no filled majority if that node were removed, or may not. */
bool observe_needs(const struct node *node, const struct partition *partition, uint64_t id);
/* Only on a node that has a store. */
struct node_prefix observe_prefix(const struct node *node, size_t rule);

#endif

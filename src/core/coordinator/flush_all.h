/*
 * flush_all: a round of one request to the primary of each partition. One round runs at a time,
 * and answers all the flushes with its delay that came before it began. It writes only its own
 * lists.
 */
#ifndef CORE_COORDINATOR_FLUSH_ALL_H
#define CORE_COORDINATOR_FLUSH_ALL_H

#include "core/shared/context.h"

void flush_all_open(struct node *node);
void flush_all_close(struct node *node);
void flush_all_submit(struct node *node, struct request *request, uint64_t arrived_us);
bool flush_all_due(const struct node *node);
void flush_all_start(struct node *node);

#endif

/*
 * The deduplication table: which requests have written, as far as this node's replicas have seen.
 * It lives in RAM, and touches nothing else.
 *
 * An origin uses a slot for one request at a time (protocol/request_id.h). So one entry for each
 * slot is all that there is to remember, for as long as it matters.
 */
#ifndef CORE_REPLICA_DEDUP_H
#define CORE_REPLICA_DEDUP_H

#include "core/protocol/request_id.h"
#include "core/replica/partition.h"

void dedup_open(struct node *node);
void dedup_record(struct node *node, const struct request_id *id, uint64_t stamp);
struct dedup_answer dedup_lookup(const struct node *node, const struct request_id *id);
/* As dedup_lookup, but also unsure if the partition's replica may have missed the write. */
struct dedup_answer dedup_ask(const struct node *node, const struct partition *partition,
                              const struct dedup_query *query);
/* Frees the entries of origins that have long been silent. */
void dedup_tidy(struct node *node);
void dedup_close(struct node *node);

#endif

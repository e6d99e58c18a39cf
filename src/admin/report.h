/*
 * The node as JSON, for ringctl and the status page. All calls need a turn, and return a new
 * reference. Users' text has been through control_text. Ids and stamps are strings, since not every
 * JSON reader keeps 64 bits.
 */
#ifndef ADMIN_REPORT_H
#define ADMIN_REPORT_H

#include <jansson.h>

#include "admin/daemon_state.h"
#include "ring/members.h"

#define REPORT_NOT_JOINED "this node has not joined a ring yet; see ringctl status"

/* Appends the report's text, and releases it. Needs no turn. */
void report_encode(struct buffer *out, json_t *report);

/* Names no key or value. doc/operations.md describes it. */
json_t *report_status(const struct daemon *daemon, const struct node *node);

/* ---- Once joined ---- */

json_t *report_ring(const struct node *node);
/* The id and address of a present or former member. */
json_t *report_name(const struct ring *ring, uint64_t id);
/* For each partition, its primary as an index into the status's members (or -1); those moving. */
json_t *report_map(const struct node *node);
json_t *report_location(const struct node *node, uint32_t partition,
                        const struct node_replica *replicas, unsigned count);
/* The nodes to write off so that every partition can go on, and what that would cost. */
json_t *report_losses(const struct node *node);
/* The present `replicas`, and as `costs` a sentence for each thing that a change would give up. */
json_t *report_replica_change(const struct daemon *daemon, const struct ring *ring,
                              unsigned replicas);

#endif

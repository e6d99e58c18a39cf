/*
 * The traffic of the whole ring, for `ringctl top`. While somebody asks, each node sums its samples
 * up between turns, and gives that as its details (ring/members.h), behind the figures of its
 * prefixes. Main thread only.
 */
#ifndef ADMIN_RING_TRAFFIC_H
#define ADMIN_RING_TRAFFIC_H

#include "admin/ring_prefixes.h"

struct ring_traffic;

struct ring_traffic *ring_traffic_new(const struct daemon *daemon);
void ring_traffic_free(struct ring_traffic *traffic);

/* The rest need a turn. At every tick: answers those who have asked for details. */
void ring_traffic_tick(struct ring_traffic *traffic, const struct ring_prefixes *prefixes);
/*
 * As traffic_report, over "span_us", from the recent answers of all nodes, whom it asks again. Of
 * those "asked", so many have "answered", the first of them "age_us" ago.
 */
json_t *ring_traffic_report(struct ring_traffic *traffic);
/* The keys of this node's clients, over up to a minute. */
json_t *ring_traffic_hot_keys(const struct daemon *daemon);

#endif

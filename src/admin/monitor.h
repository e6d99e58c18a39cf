/*
 * Watches the node and its ring twice a second, whether or not anybody asks. It tells the other
 * nodes how this one is doing, and remembers what one look cannot show: how long something has
 * been amiss, and what happened before. Main thread only, and inside a turn, unless noted.
 */
#ifndef ADMIN_MONITOR_H
#define ADMIN_MONITOR_H

#include "admin/report_problems.h"

struct timeline;
struct monitor;

/* These two need no turn. */
struct monitor *monitor_open(const struct daemon *daemon);
void monitor_close(struct monitor *monitor);

/* At every tick. */
void monitor_tick(struct monitor *monitor);

/* The policies have other prefixes, whose counts start again. */
void monitor_restart_prefixes(struct monitor *monitor);

/* The ring as it is now. Release it with report_situation_free before the turn ends. */
void monitor_look(const struct monitor *monitor, struct report_situation *situation);
/* As of the last tick. With the lock, shared or not, on any thread. */
enum ring_health monitor_health(const struct monitor *monitor);
/* At some tick, the node knew every primary and had caught up. Needs no turn. */
bool monitor_was_ready(const struct monitor *monitor);
/* See ring_prefixes_report. */
json_t *monitor_prefixes(const struct monitor *monitor);
/* See ring_traffic_report. */
json_t *monitor_traffic(struct monitor *monitor);
/* Needs no turn. */
const struct timeline *monitor_timeline(const struct monitor *monitor);

#endif

/*
 * This node, as every part of the ring may see it: who it is, its view, the time and its log.
 * Only ring.c moves the time, and only src/ring/membership changes the identity and the view.
 */
#ifndef RING_LOCAL_LOCAL_H
#define RING_LOCAL_LOCAL_H

#include <stdarg.h>

#include "base/instant.h"
#include "base/repeat_filter.h"
#include "ring/api/host.h"
#include "ring/api/metrics.h"
#include "ring/api/vitals.h"
#include "ring/local/delay.h"
#include "ring/view/view.h"

#define SMALL_RING_MEMBERS 16 /* up to here, everybody is told everything at once */
#define SET_ASIDE_ADVICE "run `ringctl set-aside`, which keeps the old files, and start it again"

struct ring_local {
    const struct ring_config *config;
    struct ring_host host;
    struct ring_user user;

    struct ring_identity identity;
    uint64_t incarnation; /* new at each start */
    struct ring_view view;
    bool restored; /* opened from a saved record */
    bool joined;   /* the view has been applied, and the layer above told */
    bool has_left; /* and enough members have saved that */
    bool stopped;  /* after local_fatal */
    bool changed;  /* the layer above has yet to be told */

    struct ring_report report;
    bool reported;
    struct ring_vitals vitals;
    uint64_t vitals_version; /* rises when they change; 0 until there are any */

    struct instant now;
    uint64_t started_us; /* steady */
    /* The clock of all timeouts. It leaves out this node's own pauses, and is never 0. */
    uint64_t awake_us;
    uint64_t listened_us;      /* steady; the last turn that read the links */
    struct recent_delay pause; /* between two of those */
    uint64_t joined_us;

    uint64_t random;
    struct repeat_filter logged;
    struct ring_metrics metrics;
};

/* NULL on a router, and until the node has joined. */
static inline struct member *local_self(const struct ring_local *local)
{
    return view_find(&local->view, local->identity.self);
}

/* It has joined, or will on the strength of its saved record. */
static inline bool local_knows_ring(const struct ring_local *local)
{
    return local->joined || local->restored;
}

static inline unsigned local_member_count(const struct ring_local *local)
{
    return local->view.active + local->view.leaving;
}

static inline bool local_ring_is_small(const struct ring_local *local)
{
    return local_member_count(local) <= SMALL_RING_MEMBERS;
}

static inline uint64_t local_version(const struct ring_local *local)
{
    return local->joined ? local->view.version : 0;
}

static inline const char *text_or_empty(const char *text)
{
    return text ? text : "";
}

static inline uint64_t local_zone(const struct ring_local *local)
{
    return view_zone_key(text_or_empty(local->config->zone));
}

void local_log(const struct ring_local *local, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void local_vlog(const struct ring_local *local, enum log_level level, const char *format,
                va_list arguments) __attribute__((format(printf, 3, 0)));
/* For what recurs: an equal line is left out for a minute. */
void local_log_once(struct ring_local *local, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Tells the host that this node must not go on. It returns, with `stopped` set. */
void local_fatal(struct ring_local *local, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif

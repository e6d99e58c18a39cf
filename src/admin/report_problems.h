/* Judges a node's view of its ring: what is wrong, and what the operator should do about it. */
#ifndef ADMIN_REPORT_PROBLEMS_H
#define ADMIN_REPORT_PROBLEMS_H

#include <jansson.h>

#include "admin/metrics_page.h"

struct member_list {
    struct ring_member *members; /* in order of id */
    size_t count;
};

enum member_presence {
    PRESENCE_UP,
    PRESENCE_RELAYED,
    PRESENCE_LINKING, /* it or this node has just come, and there is no direct link yet */
    PRESENCE_STOPPED, /* cleanly, and so recently that it may be restarting */
    PRESENCE_DOWN,
};

struct report_situation {
    const struct options *options;
    const struct front *front;            /* or NULL */
    const struct ring_identity *identity; /* NULL until joined */
    unsigned replicas;
    struct member_list members;      /* active and leaving members */
    enum member_presence *presences; /* of each of them */
    struct member_list routers;      /* see ring_routers */
    struct metric_readings readings;
    struct ring_vitals vitals; /* this node's */
    bool starting, stopping;
    bool link_down_is_new;  /* others may not have told yet that a member is back */
    bool primaries_overdue; /* a partition has had none for longer than an election takes */
    const char *obstacle;   /* see ring_obstacle */
    const struct ring_conflict *conflict; /* or NULL */
    const char *vital_zone;               /* whose loss would cost majorities; NULL if none would */
    uint32_t vital_partitions;
};

enum ring_health {
    HEALTH_HEALTHY,
    HEALTH_SETTLING,
    HEALTH_UNHEALTHY,
};

struct report_verdict {
    enum ring_health health;
    uint32_t to_settle; /* partitions, on the member that has the most */
};

void report_situation_free(struct report_situation *situation);
/*
 * The sums over the members and routers that are up. `disk_bytes` counts those that are down too,
 * and `read_p99_us` is the greatest.
 */
struct ring_vitals report_situation_totals(const struct report_situation *situation);

/* How many of its partitions a member has still to receive, give away or catch up on. */
uint32_t member_unsettled_partitions(const struct ring_member *member);

/* {"health", "settled", "partitions_to_settle", "problems"}, the worst problems first. */
json_t *report_problems(const struct report_situation *situation, struct report_verdict *verdict);

#endif

/* Judges a node's view of its ring: what is wrong, and what the operator should do about it. */
#ifndef ADMIN_REPORT_PROBLEMS_H
#define ADMIN_REPORT_PROBLEMS_H

#include <jansson.h>

#include "admin/metrics_page.h"

struct member_list {
    struct ring_member *members; /* in order of id */
    size_t count;
};

struct report_situation {
    const struct options *options;
    const struct front *front;            /* or NULL */
    const struct ring_identity *identity; /* NULL until joined */
    struct member_list members;           /* active and leaving members */
    struct metric_readings readings;
    bool stopping;
    const char *obstacle;                 /* see ring_obstacle */
    const struct ring_conflict *conflict; /* or NULL */
    const char *vital_zone;               /* whose loss would cost majorities; NULL if none would */
    uint32_t vital_partitions;
};

/* How many of its partitions a member has still to receive, give away or catch up on. */
uint32_t member_unsettled_partitions(const struct ring_member *member);

/* {"health", "settled", "partitions_to_settle", "problems"}, the worst problems first. */
json_t *report_problems(const struct report_situation *situation);

#endif

/*
 * A module lists its metrics once, as a macro of rows X(name, kind, help). The list gives its
 * struct of values, `stats`, the Prometheus page and the manual.
 */
#ifndef BASE_METRIC_H
#define BASE_METRIC_H

#include <stdint.h>

enum metric_kind {
    METRIC_COUNTER,
    METRIC_GAUGE,
};

#define METRIC_FIELD(name, kind, help) uint64_t name;

#endif

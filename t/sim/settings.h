/* What one seed chooses before its run starts. Any choice can be pinned as NAME=NUMBER. */
#ifndef SIM_SETTINGS_H
#define SIM_SETTINGS_H

#include <stdio.h>

#include "quorum/policy.h"

enum scenario {
    SCENARIO_CHAOS,
    /* In these, clients must see no error. */
    SCENARIO_KILL_ONE,
    SCENARIO_FREEZE_ONE,
    SCENARIO_ROLLING_RESTART,
    SCENARIO_RESIZE,
    SCENARIO_WRONG_CLOCK,
    SCENARIO_CUT_LINK,
    SCENARIO_LOSE_ZONE,
    SCENARIO_FULL_DISK,
    SCENARIO_STALLED_JOIN,
    SCENARIO_LARGE_RING, /* only when pinned */
    SCENARIO_EAGER_CLIENTS,
    SCENARIO_LOST_REFUSAL, /* errors are allowed */
};

#define FAULTS(X)  \
    X(break_link)  \
    X(delay)       \
    X(cut_one_way) \
    X(cut_pair)    \
    X(isolate)     \
    X(split)       \
    X(freeze)      \
    X(clock_jump)  \
    X(kill)        \
    X(power_cut)   \
    X(blackout)    \
    X(lose_disk)   \
    X(slow_disk)   \
    X(full_disk)   \
    X(clean_stop)  \
    X(join)        \
    X(leave)       \
    X(month_away)  \
    X(lose_hints)

#define FAULT_ENUMERATOR(name) FAULT_##name,
enum fault_kind {
    FAULTS(FAULT_ENUMERATOR) FAULT_COUNT
};

/* Keys are named by a letter for their class, and a number. */
enum key_class {
    KEY_DEFAULT,
    KEY_PREFIXED,
    KEY_CART,
    KEY_CLASS_COUNT,
};

struct settings {
    unsigned scenario;
    unsigned nodes, routers, zones, replicas, partitions, expect;
    struct policy policy;
    struct policy_rule rules[KEY_CLASS_COUNT - 1];
    unsigned prefixed, carts;
    unsigned memory_only, memory_kb, disk_limit_kb, flush_interval_ms, sync_us;
    unsigned latency_us, window_bytes;
    unsigned batch_us; /* input waits this long for a turn, as on a busy machine */
    unsigned skew_ms, drift_ppm;
    unsigned clients, depth, hot_keys, cold_keys, padding_bytes, operations, duration_ms;
    unsigned expiry, flushes;
    unsigned observers; /* spare clients look for writes that took effect out of order */
    /* Checks that the product does not pass yet. */
    unsigned write_order, evict_waits;
    unsigned early;      /* the load starts while the ring still forms */
    unsigned tombstones; /* the run waits until all are collected */
    unsigned fault_count;
    unsigned faults[FAULT_COUNT]; /* 1 for each kind that may strike */
};

struct pins {
    char *const *words;
    size_t count;
};

/* Prints the choices to `trace` unless that is NULL. False if a pin names no choice. */
bool settings_choose(struct settings *settings, uint64_t seed, struct pins pins, FILE *trace);
struct policy settings_policy(const struct settings *settings, enum key_class class);
/* Whether the quorum is below a majority, with no lease to back it. */
bool settings_weak_reads(const struct settings *settings, struct policy policy);
bool settings_weak_writes(const struct settings *settings, struct policy policy);
const char *settings_fault_name(enum fault_kind kind);

static inline char key_class_letter(enum key_class class)
{
    return (char)('a' + class);
}

static inline bool settings_evict(const struct settings *settings)
{
    return settings->disk_limit_kb || (settings->memory_only && settings->cold_keys);
}

#endif

/* What one seed chooses before its run starts. Any choice can be pinned as NAME=NUMBER. */
#ifndef SIM_SETTINGS_H
#define SIM_SETTINGS_H

#include <stdio.h>
#include <sys/param.h>

#include "core/api/policy.h"

#define TIGHT_MEMORY_KB 128
#define AMPLE_MEMORY_KB 16384

/* In all but chaos, clients must see no error; scripts.c says which may see what. */
#define SCENARIOS(X)   \
    X(chaos)           \
    X(kill_one)        \
    X(freeze_one)      \
    X(rolling_restart) \
    X(resize)          \
    X(wrong_clock)     \
    X(cut_link)        \
    X(lose_zone)       \
    X(fill_disks)      \
    X(stalled_join)    \
    X(large_ring)      \
    X(eager_clients)   \
    X(lost_refusal)    \
    X(sick_disk)       \
    X(old_disk)        \
    X(odd_options)     \
    X(down_and_reboot) \
    X(lost_owners)     \
    X(wrong_remove)    \
    X(wrong_recover)   \
    X(long_absence)    \
    X(long_split)      \
    X(recount)

#define SCENARIO_ENUMERATOR(name) SCENARIO_##name,
enum scenario {
    SCENARIOS(SCENARIO_ENUMERATOR) SCENARIO_COUNT
};

#define FAULTS(X)    \
    X(break_link)    \
    X(delay)         \
    X(cut_one_way)   \
    X(cut_pair)      \
    X(isolate)       \
    X(split)         \
    X(freeze)        \
    X(clock_jump)    \
    X(kill)          \
    X(power_cut)     \
    X(blackout)      \
    X(lose_disk)     \
    X(slow_disk)     \
    X(full_disk)     \
    X(clean_stop)    \
    X(join)          \
    X(leave)         \
    X(month_away)    \
    X(lose_hints)    \
    X(remount)       \
    X(roll_back)     \
    X(hang_disk)     \
    X(clocks_step)   \
    X(limit_disk)    \
    X(diskless_join) \
    X(new_policies)  \
    X(rash_remove)   \
    X(new_replicas)  \
    X(reload)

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

enum keeping {
    KEEPING_NONE,
    KEEPING_ALL,
    KEEPING_FIRST, /* the founder alone */
};

struct policies {
    struct policy policy;
    struct policy_rule rules[KEY_CLASS_COUNT - 1];
};

struct settings {
    unsigned scenario;
    unsigned nodes, routers, zones, replicas, partitions, expect;
    unsigned other_replicas;     /* operators change to this number and back */
    struct policies policies[2]; /* nodes have the first, unless they are `mixed` or get new ones */
    unsigned mixed;
    unsigned in_place; /* a node that stops takes commands until it has drained */
    unsigned prefixed, carts;
    unsigned keeping;  /* which machines have evict=never for prefixed keys */
    unsigned quota_kb; /* of those keys, on every machine */
    unsigned memory_only, memory_kb, disk_limit_kb, flush_interval_ms, sync_us;
    unsigned latency_us, window_bytes;
    unsigned link_kb_s;   /* what each link carries; 0 is no limit */
    unsigned share_bytes; /* of each of the budget's shares for peers */
    unsigned batch_us;    /* input waits this long for a turn, as on a busy machine */
    unsigned skew_ms, drift_ppm;
    unsigned clients, depth, hot_keys, cold_keys, padding_bytes, operations, duration_ms;
    unsigned expiry, flushes;
    unsigned prefix_flushes; /* most flushes are of a prefix */
    unsigned observers;      /* spare clients look for writes that took effect out of order */
    unsigned early;          /* the load starts while the ring still forms */
    unsigned founder_copy;   /* the founder's disk is copied while it is alone */
    unsigned tombstones;     /* the run waits until all are collected */
    unsigned tombstone_limit, hint_age_ms;
    unsigned fault_count;
    unsigned faults[FAULT_COUNT]; /* 1 for each kind that may strike */
};

struct pins {
    char *const *words;
    size_t count;
};

/* Prints the choices to `trace` unless that is NULL. False if a pin names no choice. */
bool settings_choose(struct settings *settings, uint64_t seed, struct pins pins, FILE *trace);
/* Whether the quorum is below a majority, with no lease to back it. */
bool settings_weak_reads(const struct settings *settings, struct policy policy);
bool settings_weak_writes(const struct settings *settings, struct policy policy);
const char *settings_fault_name(enum fault_kind kind);
const char *settings_scenario_name(enum scenario scenario);

static inline struct policy policies_for(const struct policies *policies, enum key_class class)
{
    return class == KEY_DEFAULT ? policies->policy : policies->rules[class - 1].policy;
}

static inline char key_class_letter(enum key_class class)
{
    return (char)('a' + class);
}

/* The bounds of N in this run. */
static inline unsigned settings_least_replicas(const struct settings *settings)
{
    return MIN(settings->replicas, settings->other_replicas);
}

static inline unsigned settings_most_replicas(const struct settings *settings)
{
    return MAX(settings->replicas, settings->other_replicas);
}

/* Whether all members may come to ask for eviction, and to need it. */
static inline bool settings_evict(const struct settings *settings)
{
    return settings->disk_limit_kb || settings->quota_kb ||
           (settings->memory_only && settings->cold_keys) || settings->faults[FAULT_limit_disk] ||
           settings->faults[FAULT_diskless_join];
}

#endif

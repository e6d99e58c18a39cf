#include "settings.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/random.h"

struct chooser {
    uint64_t seed;
    struct pins pins;
    size_t pins_used;
    FILE *trace;
};

/* Each name has a random stream of its own, so that a pin leaves the other choices alone. */
static unsigned choose(struct chooser *chooser, const char *name, const unsigned *options,
                       size_t count)
{
    size_t size = strlen(name);
    unsigned choice = options[XXH3_64bits_withSeed(name, size, random_mix(chooser->seed)) % count];
    for (size_t i = 0; i < chooser->pins.count; i++) {
        const char *pin = chooser->pins.words[i];
        if (strncmp(pin, name, size) == 0 && pin[size] == '=') {
            choice = (unsigned)strtoul(pin + size + 1, NULL, 10);
            chooser->pins_used++;
        }
    }
    if (chooser->trace)
        fprintf(chooser->trace, "%s=%u ", name, choice);
    return choice;
}

#define CHOOSE(name, ...) \
    choose(chooser, name, (const unsigned[]){__VA_ARGS__}, COUNT_OF(((unsigned[]){__VA_ARGS__})))
#define SET(field, ...) (settings->field = CHOOSE(#field, __VA_ARGS__))
/* Scenarios other than chaos take the `calm` value. */
#define SET_IN_CHAOS(field, calm, ...) \
    (settings->scenario == SCENARIO_CHAOS ? SET(field, __VA_ARGS__) : SET(field, calm))

enum quorums {
    QUORUMS_MAJORITY,
    QUORUMS_LEASED,
    QUORUMS_WRITE_EVERY,
    QUORUMS_READ_EVERY,
    QUORUMS_READ_ONE,
    QUORUMS_BOTH_ONE,
};

static struct policy choose_policy(struct chooser *chooser, const struct settings *settings,
                                   const char *quorums, const char *durability)
{
    const uint8_t every = (uint8_t)settings->replicas;
    const struct policy policies[] = {
        [QUORUMS_LEASED] = {.read_quorum = 1, .write_quorum = QUORUM_ALL},
        [QUORUMS_WRITE_EVERY] = {.write_quorum = every},
        [QUORUMS_READ_EVERY] = {.read_quorum = every},
        [QUORUMS_READ_ONE] = {.read_quorum = 1},
        [QUORUMS_BOTH_ONE] = {.read_quorum = 1, .write_quorum = 1},
    };
    unsigned choice = settings->scenario == SCENARIO_CHAOS
                          ? CHOOSE(quorums, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 3, 4, 5)
                          : CHOOSE(quorums, QUORUMS_MAJORITY, QUORUMS_MAJORITY, QUORUMS_LEASED);
    struct policy policy = policies[choice % COUNT_OF(policies)];
    policy.durability =
        (uint8_t)CHOOSE(durability, DURABILITY_BUFFERED, DURABILITY_ONE_ASYNC, DURABILITY_ONE,
                        DURABILITY_ONE, DURABILITY_ONE, DURABILITY_QUORUM);
    return policy;
}

static void choose_ring(struct chooser *chooser, struct settings *settings)
{
    bool large = settings->scenario == SCENARIO_LARGE_RING;
    bool zoned = settings->scenario == SCENARIO_LOSE_ZONE;
    unsigned few = settings->scenario == SCENARIO_STALLED_JOIN ? 5 : 3;
    SET_IN_CHAOS(nodes, large ? 300 : zoned ? 6 : few, 1, 2, 3, 3, 3, 3, 3, 4, 4, 5, 5, 6, 7);
    SET_IN_CHAOS(replicas, 3, 1, 2, 3, 3, 3, 3, 3, 3, 3, 4, 5);
    if (large)
        SET(partitions, 1024);
    else
        SET(partitions, 1, 1, 2, 2, 3, 4, 8);
    SET(routers, 0, 0, zoned, 1);
    if (zoned)
        SET(zones, 3);
    else
        SET(zones, 1, 1, 2, 3);
    if (settings->scenario == SCENARIO_EAGER_CLIENTS)
        SET(expect, 0, 1);
    else
        SET_IN_CHAOS(expect, 0, 0, 0, 0, 1);
    settings->policy = choose_policy(chooser, settings, "quorums", "durability");
    for (unsigned class = KEY_PREFIXED; class < KEY_CLASS_COUNT; class ++)
        settings->rules[class - 1] = (struct policy_rule){
            .prefix = {(uint8_t)key_class_letter(class)},
            .prefix_size = 1,
            .policy = {.durability = settings->policy.durability, .siblings = class == KEY_CART},
        };
    if (SET(prefixed, 0, 0, 0, 1))
        settings->rules[KEY_PREFIXED - 1].policy =
            choose_policy(chooser, settings, "prefix_quorums", "prefix_durability");
    SET_IN_CHAOS(carts, 0, 0, 0, 0, 1);
}

static void choose_machines(struct chooser *chooser, struct settings *settings)
{
    SET_IN_CHAOS(memory_only, 0, 0, 0, 0, 0, 0, 0, 0, 1);
    bool tight = CHOOSE("tight", 0, 0, 0, 1) && settings->scenario == SCENARIO_CHAOS;
    SET(memory_kb, tight ? 128 : 16384);
    SET(cold_keys, tight ? 100 : 0);
    SET(disk_limit_kb, 0, 0, tight && !settings->memory_only ? 512 : 0);
    SET(flush_interval_ms, 100, 1000, 1000);
    SET(sync_us, 100, 1000, 5000, 20000);
    SET(latency_us, 50, 200, 1000, 5000);
    SET(window_bytes, 512, 65536, 65536);
    if (settings->scenario == SCENARIO_LARGE_RING)
        SET(batch_us, 20000);
    else
        SET(batch_us, 1, 1, 1, 1, 100, 2000);
    SET_IN_CHAOS(skew_ms, 0, 0, 0, 5, 100);
    SET(drift_ppm, 0, 100, 1000);
}

static void choose_load(struct chooser *chooser, struct settings *settings)
{
    SET(clients, 2, 3, 4, 6);
    SET(depth, 1, 2, 4, 8);
    SET(observers, 0, 1);
    SET(write_order, 0);
    SET(evict_waits, 0);
    SET(hot_keys, 1, 2, 3, 5);
    if (settings->cold_keys)
        SET(padding_bytes, 8000);
    else
        SET(padding_bytes, 0, 0, 0, 0, 300, 300, 300, 2 * BLOB_MIN_BYTES);
    SET(operations, 200, 400, 600);
    SET(duration_ms, 1500, 3000, 5000);
    SET(expiry, 0, 1, settings->scenario == SCENARIO_WRONG_CLOCK);
    SET(flushes, 0, 0, 0, 2);
    SET_IN_CHAOS(early, 0, 0, 0, 0, 0, 0, 0, 0, 1);
    SET(tombstones, 0, 0, 0, 0, 0, 0, 0, 1);
}

/* Each seed takes a few kinds: with all at once, the ring would seldom be well enough to err. */
static void choose_faults(struct chooser *chooser, struct settings *settings)
{
    SET(fault_count, 1, 2, 3, 4, 6, 8, 12);
    unsigned any = CHOOSE("faults", 1);
    for (unsigned kind = 0; kind < FAULT_COUNT; kind++)
        settings->faults[kind] = CHOOSE(settings_fault_name(kind), 0, 0, 0, any);
}

bool settings_choose(struct settings *settings, uint64_t seed, struct pins pins, FILE *trace)
{
    struct chooser *chooser = &(struct chooser){.seed = seed, .pins = pins, .trace = trace};
    *settings = (struct settings){0};
    if (CHOOSE("chaos", 0, 1, 1, 1, 1, 1, 1, 1))
        SET(scenario, SCENARIO_CHAOS);
    else
        SET(scenario, SCENARIO_KILL_ONE, SCENARIO_FREEZE_ONE, SCENARIO_ROLLING_RESTART,
            SCENARIO_RESIZE, SCENARIO_WRONG_CLOCK, SCENARIO_CUT_LINK, SCENARIO_LOSE_ZONE,
            SCENARIO_FULL_DISK, SCENARIO_STALLED_JOIN, SCENARIO_EAGER_CLIENTS);
    choose_ring(chooser, settings);
    choose_machines(chooser, settings);
    choose_load(chooser, settings);
    choose_faults(chooser, settings);
    if (trace)
        fputc('\n', trace);
    return chooser->pins_used == pins.count;
}

struct policy settings_policy(const struct settings *settings, enum key_class class)
{
    return class == KEY_DEFAULT ? settings->policy : settings->rules[class - 1].policy;
}

static bool below_majority(const struct settings *settings, unsigned quorum)
{
    return quorum != QUORUM_MAJORITY && 2 * quorum <= settings->replicas;
}

bool settings_weak_reads(const struct settings *settings, struct policy policy)
{
    return below_majority(settings, policy.read_quorum) && !policy_reads_by_lease(policy);
}

bool settings_weak_writes(const struct settings *settings, struct policy policy)
{
    return below_majority(settings, policy.write_quorum);
}

const char *settings_fault_name(enum fault_kind kind)
{
#define FAULT_NAME(name) #name,
    static const char *const names[] = {FAULTS(FAULT_NAME)};
    return names[kind];
}

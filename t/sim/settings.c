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
    (settings->scenario == SCENARIO_chaos ? SET(field, __VA_ARGS__) : SET(field, calm))

enum quorums {
    QUORUMS_MAJORITY,
    QUORUMS_LEASED,
    QUORUMS_WRITE_EVERY,
    QUORUMS_READ_EVERY,
    QUORUMS_READ_ONE,
    QUORUMS_BOTH_ONE,
};

/* `names` are those of the quorums, the durability and what degrades. */
static struct policy choose_policy(struct chooser *chooser, const struct settings *settings,
                                   const char *const *names)
{
    const uint8_t every = (uint8_t)settings->replicas;
    const struct policy policies[] = {
        [QUORUMS_LEASED] = {.read_quorum = 1, .write_quorum = QUORUM_ALL},
        [QUORUMS_WRITE_EVERY] = {.write_quorum = every},
        [QUORUMS_READ_EVERY] = {.read_quorum = every},
        [QUORUMS_READ_ONE] = {.read_quorum = 1},
        [QUORUMS_BOTH_ONE] = {.read_quorum = 1, .write_quorum = 1},
    };
    unsigned choice = settings->scenario == SCENARIO_chaos
                          ? CHOOSE(names[0], 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 3, 4, 5)
                          : CHOOSE(names[0], QUORUMS_MAJORITY, QUORUMS_MAJORITY, QUORUMS_LEASED);
    struct policy policy = policies[choice % COUNT_OF(policies)];
    policy.durability =
        (uint8_t)CHOOSE(names[1], DURABILITY_BUFFERED, DURABILITY_ONE_ASYNC, DURABILITY_ONE,
                        DURABILITY_ONE, DURABILITY_ONE, DURABILITY_QUORUM);
    policy.degrade =
        (uint8_t)CHOOSE(names[2], DEGRADE_WRITES, DEGRADE_WRITES, DEGRADE_NONE, DEGRADE_ALL);
    return policy;
}

static void choose_policies(struct chooser *chooser, struct settings *settings)
{
    static const char *const names[][2][3] = {
        {{"quorums", "durability", "degrade"},
         {"prefix_quorums", "prefix_durability", "prefix_degrade"}},
        {{"other_quorums", "other_durability", "other_degrade"},
         {"other_prefix_quorums", "other_prefix_durability", "other_prefix_degrade"}},
    };
    SET(prefixed, 0, 0, 0, 1);
    SET(keeping, KEEPING_NONE, KEEPING_ALL, KEEPING_ALL, KEEPING_FIRST);
    SET_IN_CHAOS(carts, 0, 0, 0, 0, 1);
    SET_IN_CHAOS(mixed, 0, 0, 0, 0, 1);
    for (unsigned i = 0; i < COUNT_OF(settings->policies); i++) {
        struct policies *policies = &settings->policies[i];
        policies->policy = choose_policy(chooser, settings, names[i][0]);
        for (unsigned class = KEY_PREFIXED; class < KEY_CLASS_COUNT; class ++)
            policies->rules[class - 1] = (struct policy_rule){
                .prefix = {(uint8_t)key_class_letter(class)},
                .prefix_size = 1,
                .policy = {.durability = policies->policy.durability,
                           .degrade = policies->policy.degrade,
                           .siblings = class == KEY_CART},
            };
        if (settings->prefixed)
            policies->rules[KEY_PREFIXED - 1].policy =
                choose_policy(chooser, settings, names[i][1]);
    }
}

static void choose_nodes(struct chooser *chooser, struct settings *settings)
{
    switch (settings->scenario) {
    case SCENARIO_chaos:
        SET(nodes, 1, 2, 3, 3, 3, 3, 3, 4, 4, 5, 5, 6, 7);
        break;
    case SCENARIO_large_ring:
        SET(nodes, 300);
        break;
    case SCENARIO_lose_zone:
        SET(nodes, 6);
        break;
    case SCENARIO_stalled_join:
    case SCENARIO_lost_owners:
    case SCENARIO_long_split:
        SET(nodes, 5);
        break;
    case SCENARIO_cut_link:
        SET(nodes, 3, 4, 5, 5);
        break;
    case SCENARIO_recount:
        SET(nodes, 3, 5, 5, 6, 7);
        break;
    case SCENARIO_wrong_remove:
    case SCENARIO_long_absence:
        SET(nodes, 3, 5);
        break;
    default:
        SET(nodes, 3);
    }
}

static void choose_ring(struct chooser *chooser, struct settings *settings)
{
    bool zoned = settings->scenario == SCENARIO_lose_zone;
    choose_nodes(chooser, settings);
    SET_IN_CHAOS(replicas, 3, 1, 2, 3, 3, 3, 3, 3, 3, 3, 4, 5);
    if (settings->scenario == SCENARIO_large_ring)
        SET(partitions, 1024);
    else
        SET(partitions, 1, 1, 2, 2, 3, 4, 8);
    SET(routers, 0, 0, zoned, 1);
    if (zoned)
        SET(zones, 3);
    else
        SET(zones, 1, 1, 2, 3);
    if (settings->scenario == SCENARIO_eager_clients)
        SET(expect, 0, 1);
    else
        SET_IN_CHAOS(expect, 0, 0, 0, 0, 1);
    choose_policies(chooser, settings);
}

static void choose_machines(struct chooser *chooser, struct settings *settings)
{
    SET_IN_CHAOS(memory_only, 0, 0, 0, 0, 0, 0, 0, 0, 1);
    bool tight = CHOOSE("tight", 0, 0, 0, 1) && settings->scenario == SCENARIO_chaos;
    SET(memory_kb, tight ? TIGHT_MEMORY_KB : AMPLE_MEMORY_KB);
    SET(cold_keys, tight || settings->scenario == SCENARIO_odd_options ? 100 : 0);
    bool limited = tight && !settings->memory_only;
    SET(disk_limit_kb, 0, limited ? 256 : 0, limited ? 512 : 0);
    SET(quota_kb, 0, tight && settings->prefixed && !settings->keeping ? 96 : 0);
    SET(flush_interval_ms, 100, 1000, 1000);
    SET(sync_us, 100, 1000, 5000, 20000);
    SET(latency_us, 50, 200, 1000, 5000);
    SET(window_bytes, 512, 65536, 65536);
    /* The other scenarios time their commands. */
    SET_IN_CHAOS(link_kb_s, 0, 0, 0, 500, 5000);
    SET_IN_CHAOS(share_bytes, 4u << 20, 1, 65536, 4u << 20);
    if (settings->scenario == SCENARIO_large_ring)
        SET(batch_us, 20000);
    else
        SET(batch_us, 1, 1, 1, 1, 100, 2000);
    SET_IN_CHAOS(skew_ms, 0, 0, 0, 5, 100);
    SET(tombstone_limit, 0, 0, 4, 1000000);
    SET(hint_age_ms, 600, 600, 5000);
    SET(drift_ppm, 0, 100, 1000);
}

static void choose_load(struct chooser *chooser, struct settings *settings)
{
    SET(clients, 2, 3, 4, 6);
    SET(depth, 1, 2, 4, 8);
    SET(observers, 0, 1);
    SET(hot_keys, 1, 2, 3, 5);
    if (settings->cold_keys)
        SET_IN_CHAOS(padding_bytes, 8000, 8000, 8000, 8000, 2 * BLOB_MIN_BYTES);
    else
        SET(padding_bytes, 0, 0, 0, 0, 300, 300, 300, 2 * BLOB_MIN_BYTES);
    SET(operations, 150, 300, 450);
    SET(duration_ms, 1500, 3000, 5000);
    SET(expiry, 0, 1, settings->scenario == SCENARIO_wrong_clock);
    SET(prefix_flushes, 0, 0, 0, 0, 1);
    SET(flushes, 0, 0, 0, 2);
    settings->flushes += 4 * settings->prefix_flushes;
    SET_IN_CHAOS(early, 0, 0, 0, 0, 0, 0, 0, 0, 1);
    SET(in_place, 0, settings->scenario == SCENARIO_rolling_restart);
    SET(tombstones, 0, 0, 0, 0, 0, 0, 0, 1);
}

/* Each seed takes a few kinds: with all at once, the ring would seldom be well enough to err. */
static void choose_faults(struct chooser *chooser, struct settings *settings)
{
    SET(fault_count, 1, 2, 3, 4, 6, 8, 12);
    unsigned any = CHOOSE("faults", 1);
    for (unsigned kind = 0; kind < FAULT_COUNT; kind++)
        settings->faults[kind] = CHOOSE(settings_fault_name(kind), 0, 0, 0, any);
    bool rolls_back = settings->scenario == SCENARIO_chaos
                          ? settings->faults[FAULT_roll_back]
                          : settings->scenario == SCENARIO_old_disk;
    SET(founder_copy, 0, 0, rolls_back && !settings->expect && !settings->memory_only);
    bool recounts = settings->scenario == SCENARIO_chaos ? settings->faults[FAULT_new_replicas]
                                                         : settings->scenario == SCENARIO_recount;
    if (recounts)
        SET(other_replicas, 1, 2, 3, 4, 5, 5, 5, 7);
    else
        settings->other_replicas = settings->replicas;
}

bool settings_choose(struct settings *settings, uint64_t seed, struct pins pins, FILE *trace)
{
    struct chooser *chooser = &(struct chooser){.seed = seed, .pins = pins, .trace = trace};
    *settings = (struct settings){0};
    if (CHOOSE("chaos", 0, 1, 1, 1, 1, 1))
        SET(scenario, SCENARIO_chaos);
    else
        SET(scenario, SCENARIO_kill_one, SCENARIO_freeze_one, SCENARIO_rolling_restart,
            SCENARIO_resize, SCENARIO_wrong_clock, SCENARIO_cut_link, SCENARIO_lose_zone,
            SCENARIO_fill_disks, SCENARIO_stalled_join, SCENARIO_eager_clients,
            SCENARIO_lost_refusal, SCENARIO_sick_disk, SCENARIO_old_disk, SCENARIO_old_disk,
            SCENARIO_down_and_reboot, SCENARIO_lost_owners, SCENARIO_wrong_remove,
            SCENARIO_wrong_recover, SCENARIO_long_absence, SCENARIO_long_split,
            SCENARIO_odd_options, SCENARIO_recount);
    if (settings->scenario >= SCENARIO_COUNT)
        return false;
    choose_ring(chooser, settings);
    choose_machines(chooser, settings);
    choose_load(chooser, settings);
    choose_faults(chooser, settings);
    if (trace)
        fputc('\n', trace);
    return chooser->pins_used == pins.count;
}

static bool below_majority(const struct settings *settings, unsigned quorum)
{
    return quorum != QUORUM_MAJORITY && 2 * quorum <= settings_most_replicas(settings);
}

bool settings_weak_reads(const struct settings *settings, struct policy policy)
{
    return below_majority(settings, policy.read_quorum) && !policy_reads_by_lease(policy);
}

bool settings_weak_writes(const struct settings *settings, struct policy policy)
{
    return below_majority(settings, policy.write_quorum);
}

#define NAME_OF(name) #name,

const char *settings_fault_name(enum fault_kind kind)
{
    static const char *const names[] = {FAULTS(NAME_OF)};
    return names[kind];
}

const char *settings_scenario_name(enum scenario scenario)
{
    static const char *const names[] = {SCENARIOS(NAME_OF)};
    return names[scenario];
}

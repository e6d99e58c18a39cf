#include "scenario.h"

#include <stdlib.h>

#include "checker.h"
#include "clients.h"
#include "damage.h"
#include "evictions.h"
#include "faults.h"
#include "health.h"
#include "machine.h"
#include "network.h"
#include "ring/members.h"

#define KILL_FAILOVER_US (500 * MILLISECOND_US)
#define FREEZE_FAILOVER_US SECOND_US
#define LEASE_FAILOVER_US SECOND_US
#define DETOUR_US (2 * SECOND_US)
#define OUTAGE_US (2 * SECOND_US)
#define QUIET_US (4 * SECOND_US)
#define STALL_US (6 * SECOND_US) /* longer than a new node waits for primaries */
/* How far ring time may be off on a ring whose clocks are right, through delayed heartbeats. */
#define RING_TIME_ERROR_US (300 * MILLISECOND_US)

static const char *faults_last(struct world *world)
{
    return world->faults_active ? "one lasts" : NULL;
}

static void await_recovery(struct world *world)
{
    world_await(world, faults_last, "the faults are over");
    world_await(world, health_unsettled, "the ring is settled");
}

static void form_ring(struct world *world)
{
    const struct settings *settings = &world->settings;
    for (unsigned i = 0; i < settings->nodes + settings->routers; i++)
        machine_new(world, i >= settings->nodes);
    for (unsigned i = 0; i < world->machine_count; i++)
        machine_start(world->machines[i]);
    damage_note_members(world, settings->early ? 1 : settings->nodes);
    if (settings->scenario == SCENARIO_EAGER_CLIENTS)
        return;
    if (settings->early)
        world_run(world, 50 * MILLISECOND_US);
    else
        world_await(world, health_diverged, "the ring has formed");
}

/* The fault falls into a burst of commands. */
static void strike_under_load(struct machine *victim, enum fault_kind kind, uint64_t span_us)
{
    struct world *world = victim->world;
    world_run(world, world_span(world, 500 * MILLISECOND_US));
    clients_rouse(world, 0);
    world_run(world, world_span(world, 4 * (world->settings.latency_us + world->settings.sync_us)));
    faults_strike(victim, kind, span_us);
}

static void expect_failover(struct world *world, uint64_t victims, uint64_t within_us)
{
    for (unsigned class = 0; class < KEY_CLASS_COUNT; class ++)
        if (policy_reads_by_lease(settings_policy(&world->settings, class)))
            within_us = LEASE_FAILOVER_US;
    world->expectation =
        (struct expectation){.plain_succeed = true, .within_us = within_us, .exempt = victims};
}

static void lose_one(struct world *world, enum fault_kind kind, uint64_t within_us)
{
    struct machine *victim = faults_victim(world);
    expect_failover(world, UINT64_C(1) << victim->index, within_us);
    strike_under_load(victim, kind,
                      world_one_in(world, 2) ? OUTAGE_US : world_span(world, OUTAGE_US));
    await_recovery(world);
}

/* Six nodes take turns in three zones. */
static void lose_zone(struct world *world)
{
    unsigned first = (unsigned)world_between(world, 0, 2);
    unsigned second = (first + 3) % world->settings.nodes;
    expect_failover(world, 1u << first | 1u << second, FREEZE_FAILOVER_US);
    strike_under_load(world->machines[first], FAULT_power_cut, OUTAGE_US);
    faults_strike(world->machines[second], FAULT_power_cut, OUTAGE_US);
    await_recovery(world);
}

static void fill_disks(struct world *world)
{
    world->expectation = (struct expectation){.all_succeed = true, .disks_full = true};
    for (unsigned i = 0; i < world->settings.nodes; i++)
        strike_under_load(faults_victim(world), FAULT_full_disk, OUTAGE_US);
    await_recovery(world);
}

static void cut_link(struct world *world)
{
    world->expectation = (struct expectation){.plain_succeed = true, .within_us = DETOUR_US};
    strike_under_load(faults_victim(world), FAULT_cut_pair, 2 * DETOUR_US);
    await_recovery(world);
}

static void restart_each(struct world *world)
{
    for (unsigned i = 0; i < world->settings.nodes; i++) {
        strike_under_load(world->machines[i], FAULT_clean_stop, world_span(world, SECOND_US));
        await_recovery(world);
    }
}

static void resize(struct world *world)
{
    for (unsigned i = 0; i < 3; i++) {
        strike_under_load(faults_victim(world), world_one_in(world, 2) ? FAULT_join : FAULT_leave,
                          0);
        await_recovery(world);
    }
}

/* Clients come to each node from its first moment: as it founds, joins and starts again. */
static void meet_starts(struct world *world)
{
    for (unsigned i = 0; i < world->machine_count; i++)
        clients_set_through(world->machines[i]);
    await_recovery(world);
    struct machine *joiner = machine_new(world, world_one_in(world, 4));
    machine_start(joiner);
    clients_set_through(joiner);
    await_recovery(world);
    struct machine *returner = faults_victim(world);
    machine_stop(returner);
    while (returner->node && !world->failed)
        world_run(world, MILLISECOND_US);
    world_run(world, world_span(world, OUTAGE_US));
    machine_start(returner);
    clients_set_through(returner);
    await_recovery(world);
}

/*
 * A full ring refuses sets and takes the deletes behind them, but the answers are lost with the
 * primary. The next primary has room, and must not run such a set after its delete.
 */
static void lose_refusals(struct world *world)
{
    world->expectation = (struct expectation){0};
    for (unsigned i = 0; i < world->settings.nodes; i++)
        faults_strike(world->machines[i], FAULT_full_disk, 600 * MILLISECOND_US);
    world_run(world, 500 * MILLISECOND_US);
    struct machine *coordinator = faults_victim(world);
    struct machine *primary = faults_primary(world);
    if (primary && primary != coordinator) {
        network_cut(primary, coordinator, SECOND_US);
        clients_set_and_delete_through(coordinator);
        world_run(world, 200 * MILLISECOND_US);
        faults_strike(primary, FAULT_kill, SECOND_US);
    }
}

static const char *joiner_outside(struct world *world)
{
    return world->machines[world->machine_count - 1]->id ? NULL : "it is in no ring";
}

static const char *joiner_alone(struct world *world)
{
    const struct machine *joiner = world->machines[world->machine_count - 1];
    return ring_members_up(node_ring(joiner->node)) > 1 ? NULL : "it has none";
}

/*
 * A joiner stands still, as when its store is slow to open, until its patience for primaries has
 * run out. Commands then find it with one link, and the others about to come up.
 */
static void stall_join(struct world *world)
{
    clients_stop(world);
    world_await(world, clients_busy, "all commands are answered");
    struct machine *joiner = machine_new(world, false);
    machine_start(joiner);
    world_await_closely(world, joiner_outside, "one more has joined");
    faults_strike(joiner, FAULT_freeze, STALL_US);
    world_await_closely(world, joiner_alone, "it has a link");
    clients_set_through(joiner);
    await_recovery(world);
}

static uint64_t sum_ring_metric(const struct world *world, size_t offset)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < world->machine_count; i++) {
        struct ring_metrics metrics;
        ring_metrics(node_ring(world->machines[i]->node), &metrics);
        sum += ((const uint64_t *)&metrics)[offset / sizeof(uint64_t)];
    }
    return sum;
}

#define RING_TOTAL(name) sum_ring_metric(world, offsetof(struct ring_metrics, name))

static void report_balance(struct world *world)
{
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (unsigned i = 0; i < world->settings.nodes; i++) {
        struct node_metrics metrics;
        node_metrics(world->machines[i]->node, &metrics);
        least = metrics.partitions_owned < least ? metrics.partitions_owned : least;
        most = metrics.partitions_owned > most ? metrics.partitions_owned : most;
    }
    world_trace(world, 0, "each node owns %" PRIu64 " to %" PRIu64 " partitions", least, most);
    if (world->settings.zones == 1 && most > least + 1)
        world_fail(world, "the placement is uneven");
}

static void measure_large_ring(struct world *world)
{
    uint64_t count = world->machine_count;
    uint64_t gossip_bytes = RING_TOTAL(gossip_bytes);
    world_trace(world, 0, "%" PRIu64 " nodes converged on %" PRIu64 " bytes of gossip each", count,
                gossip_bytes / count);
    report_balance(world);
    clients_stop(world);
    world_run(world, QUIET_US);
    uint64_t sent_bytes = RING_TOTAL(peer_bytes_sent);
    world_run(world, QUIET_US);
    world_trace(world, 0, "at rest each sends %" PRIu64 " bytes a second",
                (RING_TOTAL(peer_bytes_sent) - sent_bytes) * SECOND_US / QUIET_US / count);
    gossip_bytes = RING_TOTAL(gossip_bytes);
    clients_start(world);
    machine_start(machine_new(world, false));
    world_await(world, health_diverged, "one more has joined");
    world_trace(world, 0, "one more joined on %" PRIu64 " bytes of gossip each",
                (RING_TOTAL(gossip_bytes) - gossip_bytes) / count);
}

static void trouble(struct world *world)
{
    bool chaos = world->settings.scenario == SCENARIO_CHAOS;
    world->coverage->calm_runs += !chaos;
    world->expectation = (struct expectation){.all_succeed = !chaos};
    clients_start(world);
    switch (world->settings.scenario) {
    case SCENARIO_CHAOS:
        faults_plan(world);
        world_run(world, world->settings.duration_ms * MILLISECOND_US);
        break;
    case SCENARIO_KILL_ONE:
        lose_one(world, FAULT_kill, KILL_FAILOVER_US);
        break;
    case SCENARIO_FREEZE_ONE:
        lose_one(world, FAULT_freeze, FREEZE_FAILOVER_US);
        break;
    case SCENARIO_ROLLING_RESTART:
        restart_each(world);
        break;
    case SCENARIO_RESIZE:
        resize(world);
        break;
    case SCENARIO_WRONG_CLOCK:
        strike_under_load(faults_victim(world), FAULT_clock_jump, OUTAGE_US);
        break;
    case SCENARIO_CUT_LINK:
        cut_link(world);
        break;
    case SCENARIO_LOSE_ZONE:
        lose_zone(world);
        break;
    case SCENARIO_FULL_DISK:
        fill_disks(world);
        break;
    case SCENARIO_STALLED_JOIN:
        stall_join(world);
        break;
    case SCENARIO_EAGER_CLIENTS:
        meet_starts(world);
        break;
    case SCENARIO_LOST_REFUSAL:
        lose_refusals(world);
        break;
    default:
        measure_large_ring(world);
    }
    world_await(world, faults_last, "the faults are over");
    faults_recover(world);
    world_run(world, world_span(world, SECOND_US));
    clients_stop(world);
}

/* Tombstones stay until each applied hint's birth has passed, which a wrong clock may put off. */
static void outlive_degraded_births(struct world *world)
{
    bool hinted = false;
    for (size_t i = 0; i < world->history.count; i++)
        hinted |= world->history.operations[i].fate == FATE_DEGRADED ||
                  world->history.operations[i].fate == FATE_DOUBTFUL;
    if (hinted && world->farthest_wall_us > world_time_us(world) + 60 * SECOND_US)
        world->skipped_us += world->farthest_wall_us - world_time_us(world);
}

static void heal_and_judge(struct world *world)
{
    world_await(world, clients_busy, "all commands are answered");
    world_await(world, health_diverged, "the replicas agree");
    if (world->settings.tombstones) {
        outlive_degraded_births(world);
        world_await(world, health_tombstones, "the tombstones are collected");
    }
    if (world->failed)
        return;
    world->expectation = (struct expectation){.all_succeed = true};
    clients_finish(world);
    if (!world->failed && !history_check(&world->history, stdout))
        world_fail(world, "the history breaks a promise");
}

void scenario_run(struct world *world)
{
    world->network = network_new();
    world->load = clients_new();
    world->damage = damage_new();
    world->evictions = evictions_new(world);
    world->history.clock_error_us = world->settings.skew_ms * MILLISECOND_US + RING_TIME_ERROR_US;
    form_ring(world);
    if (!world->failed)
        trouble(world);
    heal_and_judge(world);

    world->coverage->simulated_ms += world->now_us / MILLISECOND_US;
    world->verbosity = 0;
    for (unsigned i = 0; i < world->machine_count; i++)
        machine_kill(world->machines[i]);
    for (unsigned i = 0; i < world->machine_count; i++)
        machine_free(world->machines[i]);
    network_free(world->network);
    clients_free(world->load);
    free(world->damage);
    evictions_free(world);
    free(world->events);
    history_free(&world->history);
}

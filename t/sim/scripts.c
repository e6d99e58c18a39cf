#include "scripts.h"

#include <sys/param.h>

#include "base/check.h"
#include "clients.h"
#include "damage.h"
#include "faults.h"
#include "health.h"
#include "large_ring.h"
#include "machine.h"
#include "network.h"
#include "operators.h"
#include "ring/members.h"

#define KILL_FAILOVER_US (500 * MILLISECOND_US)
#define FREEZE_FAILOVER_US SECOND_US
#define LEASE_FAILOVER_US SECOND_US
#define DETOUR_US (2 * SECOND_US)
#define HANDOVER_US (2 * SECOND_US) /* by a node that is of no use */
#define BOOT_US SECOND_US
#define RELINK_US SECOND_US
#define OUTAGE_US (2 * SECOND_US)
#define STALL_US (6 * SECOND_US) /* longer than a new node waits for primaries */

static void await_recovery(struct world *world)
{
    world_await(world, faults_last, "the faults are over");
    world_await(world, health_unsettled, "the ring is settled");
}

/* Returns in the middle of a burst of commands. */
static void await_load(struct world *world)
{
    world_run(world, world_span(world, 500 * MILLISECOND_US));
    clients_rouse(world, 0);
    world_run(world, world_span(world, 4 * (world->settings.latency_us + world->settings.sync_us)));
}

static void strike_under_load(struct machine *victim, enum fault_kind kind, uint64_t span_us)
{
    await_load(victim->world);
    faults_strike(victim, kind, span_us);
}

static void expect_failover(struct world *world, uint64_t victims, uint64_t within_us)
{
    for (unsigned class = 0; class < KEY_CLASS_COUNT; class ++)
        if (policy_reads_by_lease(policies_for(world->settings.policies, class)) &&
            within_us < LEASE_FAILOVER_US)
            within_us = LEASE_FAILOVER_US;
    world->expectation =
        (struct expectation){.plain_succeed = true, .within_us = within_us, .exempt = victims};
}

static void chaos(struct world *world)
{
    world->expectation = (struct expectation){0};
    faults_plan(world);
    world_run(world, world->settings.duration_ms * MILLISECOND_US);
}

/* ---- Nodes that are down ---- */

static void lose_one(struct world *world, enum fault_kind kind, uint64_t within_us)
{
    struct machine *victim = faults_victim(world);
    expect_failover(world, machine_bit(victim), within_us);
    strike_under_load(victim, kind,
                      world_one_in(world, 2) ? OUTAGE_US : world_span(world, OUTAGE_US));
    await_recovery(world);
}

static void kill_one(struct world *world)
{
    lose_one(world, FAULT_kill, KILL_FAILOVER_US);
}

static void freeze_one(struct world *world)
{
    lose_one(world, FAULT_freeze, FREEZE_FAILOVER_US);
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

static struct machine *another(struct machine *machine)
{
    struct machine *other;
    do
        other = faults_victim(machine->world);
    while (other == machine);
    return other;
}

/* One is down, and a second loses power. When that is back, the two serve. */
static void down_and_reboot(struct world *world)
{
    struct machine *absent = faults_victim(world);
    world->expectation = (struct expectation){0};
    strike_under_load(absent, FAULT_kill, 3 * OUTAGE_US);
    world_run(world, OUTAGE_US);
    uint64_t span_us = world_span(world, SECOND_US);
    strike_under_load(another(absent), FAULT_power_cut, span_us);
    expect_failover(world, 0, FREEZE_FAILOVER_US);
    world->expectation.since_us = world_time_us(world) + span_us + RELINK_US;
    await_recovery(world);
}

/* Those that the absent member owns may keep their share of the limit, and the rest nothing. */
static const char *tombstones_piled_up(struct world *world)
{
    const struct settings *settings = &world->settings;
    uint64_t share = (uint64_t)settings->tombstone_limit * settings->nodes / settings->replicas /
                     settings->partitions;
    for (uint32_t partition = 0; partition < settings->partitions; partition++) {
        uint64_t kept = 0;
        bool owner_away = false;
        for (unsigned i = 0; i < settings->nodes; i++) {
            const struct machine *machine = world->machines[i];
            if (machine->store)
                kept = MAX(kept, store_summary(machine->store, partition)->tombstones);
            else
                owner_away = health_owners(world, partition) & machine_bit(machine);
        }
        if (kept > (owner_away ? share : 0))
            return "a partition keeps more";
    }
    return NULL;
}

/*
 * One is away while the others delete, and tombstones go without it. In half of the runs another
 * dies as it returns, so that it takes part in elections before it has been compared.
 */
static void long_absence(struct world *world)
{
    struct machine *absent = faults_victim(world);
    world_run(world, world->settings.hint_age_ms * MILLISECOND_US + SECOND_US);
    expect_failover(world, machine_bit(absent), KILL_FAILOVER_US);
    await_load(world);
    machine_kill(absent);
    world_run(world, OUTAGE_US);
    clients_stop(world);
    world_await(world, tombstones_piled_up, "tombstones are within their limit");
    world->expectation = (struct expectation){0};
    if (world_one_in(world, 2))
        faults_strike(another(absent), FAULT_kill, OUTAGE_US);
    machine_start(absent);
    clients_start(world);
    await_recovery(world);
}

/* Three of five go for good. The others are restarted, and then told to do without them. */
static void lost_owners(struct world *world)
{
    uint64_t lost = health_owners(world, 0);
    world->expectation = (struct expectation){0};
    await_load(world);
    for (unsigned i = 0; i < world->settings.nodes; i++)
        if (lost >> i & 1)
            faults_destroy(world->machines[i]);
    static const enum fault_kind restarts[] = {FAULT_kill, FAULT_clean_stop, FAULT_break_link};
    for (unsigned i = 0; i < world->settings.nodes; i++)
        if (!(lost >> i & 1))
            strike_under_load(world->machines[i], restarts[world_between(world, 0, 2)],
                              world_span(world, SECOND_US));
    world_await(world, faults_last, "the survivors are back");
    world_run(world, world_span(world, OUTAGE_US));
    struct machine *survivor = faults_victim(world);
    for (unsigned i = 0; i < world->settings.nodes; i++)
        if (lost >> i & 1)
            operators_write_off(survivor, world->machines[i]->id);
}

/* ---- Links and clocks ---- */

static void cut_link(struct world *world)
{
    world->expectation = (struct expectation){.plain_succeed = true, .within_us = DETOUR_US};
    strike_under_load(faults_victim(world), FAULT_cut_pair, 2 * DETOUR_US);
    await_recovery(world);
}

/*
 * Two of five are cut off, and take degraded writes. The others then delete some of those keys,
 * which they have never had, and have time to collect the tombstones.
 */
static void long_split(struct world *world)
{
    uint64_t age_us = world->settings.hint_age_ms * MILLISECOND_US;
    struct machine *one = faults_victim(world), *outside;
    uint64_t minority = machine_bit(one) | machine_bit(another(one));
    do
        outside = faults_victim(world);
    while (machine_bit(outside) & minority);
    world_run(world, age_us + SECOND_US);
    clients_stop(world);
    world_await(world, clients_busy, "all commands are answered");
    world->expectation = (struct expectation){0};
    faults_split(world, minority, age_us + 4 * OUTAGE_US);
    world_run(world, world_span(world, OUTAGE_US));
    clients_set_through(one);
    world_run(world, OUTAGE_US);
    clients_delete_some_through(outside);
    if (world->settings.prefix_flushes)
        clients_flush_through(outside);
    await_recovery(world);
}

static void wrong_clock(struct world *world)
{
    bool many = world_one_in(world, 2);
    strike_under_load(faults_victim(world), many ? FAULT_clocks_step : FAULT_clock_jump,
                      2 * OUTAGE_US);
    if (world_one_in(world, 2))
        return;
    struct machine *victim = faults_victim(world);
    expect_failover(world, machine_bit(victim), FREEZE_FAILOVER_US);
    strike_under_load(victim, FAULT_power_cut, BOOT_US + world_span(world, OUTAGE_US));
}

/* ---- Disks ---- */

static void fill_disks(struct world *world)
{
    world->expectation.disks_full = true;
    for (unsigned i = 0; i < world->settings.nodes; i++)
        strike_under_load(faults_victim(world), FAULT_full_disk, OUTAGE_US);
    await_recovery(world);
}

/*
 * A full ring refuses sets and takes the deletes behind them, but the answers are lost with the
 * primary. The next primary has room, and must not run such a set after its delete.
 */
static void lost_refusal(struct world *world)
{
    world->expectation = (struct expectation){0};
    for (unsigned i = 0; i < world->settings.nodes; i++)
        faults_strike(world->machines[i], FAULT_full_disk, 600 * MILLISECOND_US);
    world_run(world, 500 * MILLISECOND_US);
    struct machine *primary = faults_primary(world);
    if (!primary)
        return;
    struct machine *coordinator = another(primary);
    network_cut(&primary->host, &coordinator->host, SECOND_US);
    clients_set_and_delete_through(coordinator);
    world_run(world, 200 * MILLISECOND_US);
    faults_strike(primary, FAULT_kill, SECOND_US);
}

static void sick_disk(struct world *world)
{
    static const enum fault_kind kinds[] = {FAULT_hang_disk, FAULT_slow_disk, FAULT_full_disk};
    expect_failover(world, 0, HANDOVER_US);
    strike_under_load(faults_victim(world), kinds[world_between(world, 0, 2)], 2 * HANDOVER_US);
    await_recovery(world);
}

/*
 * One node goes back in time. In half of the runs a second has missed its last writes, and the two
 * come back while the third, which has them, is down.
 */
static void old_disk(struct world *world)
{
    struct machine *victim =
        world->settings.founder_copy ? world->machines[0] : faults_victim(world);
    expect_failover(world, machine_bit(victim), FREEZE_FAILOVER_US);
    await_load(world);
    if (!victim->image) {
        enum image_kind kind = images_choose(world);
        if (kind == IMAGE_STOPPED)
            machine_stop_and_wait(victim);
        images_take(victim, kind);
        machine_start(victim);
        await_recovery(world);
    }
    struct machine *bystander = world_one_in(world, 2) ? another(victim) : NULL;
    if (bystander) {
        /* It must have "seen it restart or sync a write since". */
        clients_set_through(bystander);
        world_run(world, world->settings.flush_interval_ms * MILLISECOND_US + SECOND_US);
        world->expectation = (struct expectation){0};
        machine_stop_and_wait(bystander);
        world_run(world, world_span(world, SECOND_US));
    }
    await_load(world);
    images_restore(victim);
    world_run(world, (victim->host.powered ? 0 : BOOT_US) + world_span(world, SECOND_US));
    for (unsigned i = 0; bystander && i < world->settings.nodes; i++)
        if (world->machines[i]->node)
            faults_strike(world->machines[i], FAULT_kill, SECOND_US + world_span(world, OUTAGE_US));
    machine_start(victim);
    if (bystander)
        machine_start(bystander);
    await_recovery(world);
}

/* ---- Operators ---- */

static void rolling_restart(struct world *world)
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

/* N changes and changes back, at times before the partitions have moved. */
static void recount(struct world *world)
{
    const struct settings *settings = &world->settings;
    const unsigned numbers[] = {settings->other_replicas, settings->replicas};
    for (unsigned i = 0; i < COUNT_OF(numbers) && !world->failed; i++) {
        await_load(world);
        operators_set_replicas(faults_victim(world), numbers[i], 0);
        if (!i && world_one_in(world, 3)) {
            world_run(world, 4 * (settings->sync_us + settings->latency_us) + SECOND_US / 4);
            continue;
        }
        world_await(world, health_diverged, "the partitions have moved");
        unsigned owners = (unsigned)__builtin_popcountll(health_owners(world, 0));
        if (!world->failed && owners != MIN(numbers[i], settings->nodes))
            world_fail(world, "a partition has %u owners, not %u", owners, numbers[i]);
    }
}

/* One node asks for eviction and has no room; the others have. */
static void odd_options(struct world *world)
{
    struct machine *victim = faults_victim(world);
    bool joins = world_one_in(world, 2);
    world_run(world, SECOND_US);
    expect_failover(world, joins ? UINT64_C(1) << world->machine_count : machine_bit(victim),
                    HANDOVER_US);
    strike_under_load(victim, joins ? FAULT_diskless_join : FAULT_limit_disk, 2 * HANDOVER_US);
    await_recovery(world);
}

/* An operator on the small side of a split tries to remove the nodes of the large one. */
static void wrong_remove(struct world *world)
{
    unsigned nodes = world->settings.nodes;
    unsigned first = (unsigned)world_between(world, 0, nodes - 1);
    uint64_t minority = 1u << first | 1u << (first + nodes / 2 - 1) % nodes;
    world->expectation = (struct expectation){0};
    await_load(world);
    uint64_t removals = world->coverage->removals;
    faults_split(world, minority, OUTAGE_US);
    operators_remove_unreachable(world->machines[first], OUTAGE_US);
    await_recovery(world);
    if (world->coverage->removals != removals)
        world_fail(world, "a minority has removed a member");
}

/* One of three is cut off, and told to recover without the others. They must not be harmed. */
static void wrong_recover(struct world *world)
{
    struct machine *loner = faults_victim(world);
    expect_failover(world, machine_bit(loner), FREEZE_FAILOVER_US);
    loner->shunned = true;
    strike_under_load(loner, FAULT_isolate, 2 * OUTAGE_US);
    world_run(world, SECOND_US);
    for (unsigned i = 0; i < world->settings.nodes; i++)
        if (i != loner->index)
            operators_write_off(loner, world->machines[i]->id);
    world_await(world, faults_last, "the split is over");
    world_run(world, OUTAGE_US);
    images_take(loner, IMAGE_EMPTY);
    images_restore(loner);
    machine_start(loner);
    loner->shunned = false;
    await_recovery(world);
}

/* Clients come to each node from its first moment: as it founds, joins and starts again. */
static void eager_clients(struct world *world)
{
    for (unsigned i = 0; i < world->machine_count; i++)
        clients_set_through(world->machines[i]);
    await_recovery(world);
    struct machine *joiner = machine_new(world, world_one_in(world, 4));
    machine_start(joiner);
    clients_set_through(joiner);
    await_recovery(world);
    struct machine *returner = faults_victim(world);
    machine_stop_and_wait(returner);
    world_run(world, world_span(world, OUTAGE_US));
    machine_start(returner);
    clients_set_through(returner);
    await_recovery(world);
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
static void stalled_join(struct world *world)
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

static void large_ring(struct world *world)
{
    large_ring_measure(world);
}

void scripts_run(struct world *world)
{
#define SCRIPT(name) name,
    static void (*const scripts[])(struct world *) = {SCENARIOS(SCRIPT)};
    world->expectation = (struct expectation){.all_succeed = true};
    scripts[world->settings.scenario](world);
}

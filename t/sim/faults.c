#include "faults.h"

#include <inttypes.h>

#include "clients.h"
#include "damage.h"
#include "disk.h"
#include "machine.h"
#include "network.h"

#define SPAN_MAX_US (4 * SECOND_US)
#define MONTH_US (30 * 24 * 3600 * SECOND_US)
#define ABSENCE_US (8 * SECOND_US) /* of the month, this much is lived through */
#define RESTART_POLL_US (5 * MILLISECOND_US)
#define NOTICE_US (200 * MILLISECOND_US) /* until all nodes know that a disk has room again */

static struct machine *any_machine(struct world *world)
{
    return world->machines[world_between(world, 0, world->machine_count - 1)];
}

struct machine *faults_victim(struct world *world)
{
    struct machine *machine;
    do
        machine = any_machine(world);
    while (!machine_is_member(machine));
    return machine;
}

void faults_end_with(world_action *action, struct machine *machine, uint64_t span_us,
                     uint64_t detail)
{
    machine->world->faults_active++;
    world_schedule(machine->world, span_us, action, machine, detail);
}

void faults_end(struct world *world, void *subject, uint64_t detail)
{
    (void)subject, (void)detail;
    world->faults_active--;
}

/* ---- The network ---- */

bool fault_break_link(struct machine *victim, uint64_t span_us)
{
    (void)span_us;
    network_break(&victim->host);
    return true;
}

static void end_delay(struct world *world, void *subject, uint64_t lag_us)
{
    ((struct machine *)subject)->host.lag_us -= lag_us;
    world_schedule(world, lag_us, faults_end, NULL, 0); /* when the last late packet is in */
}

bool fault_delay(struct machine *victim, uint64_t span_us)
{
    uint64_t lag_us = world_span(victim->world, 500 * MILLISECOND_US);
    victim->host.lag_us += lag_us;
    faults_end_with(end_delay, victim, span_us, lag_us);
    return true;
}

bool fault_cut_one_way(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    bool inbound = world_one_in(world, 2);
    for (unsigned i = 0; i < world->machine_count; i++) {
        struct machine *other = world->machines[i];
        if (other != victim && !world_one_in(world, 4))
            network_cut(&(inbound ? other : victim)->host, &(inbound ? victim : other)->host,
                        span_us);
    }
    return true;
}

static bool separate(struct machine *one, struct machine *other, uint64_t span_us)
{
    if (one == other)
        return false;
    network_cut(&one->host, &other->host, span_us);
    network_cut(&other->host, &one->host, span_us);
    return true;
}

bool fault_cut_pair(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    bool chaos = world->settings.scenario == SCENARIO_chaos;
    return separate(victim, chaos ? any_machine(world) : faults_victim(world), span_us);
}

bool fault_isolate(struct machine *victim, uint64_t span_us)
{
    for (unsigned i = 0; i < victim->world->machine_count; i++)
        separate(victim, victim->world->machines[i], span_us);
    return true;
}

void faults_split(struct world *world, uint64_t sides, uint64_t span_us)
{
    for (unsigned i = 0; i < world->machine_count; i++)
        for (unsigned j = 0; j < i; j++)
            if ((sides >> i ^ sides >> j) & 1)
                separate(world->machines[i], world->machines[j], span_us);
}

bool fault_split(struct machine *victim, uint64_t span_us)
{
    faults_split(victim->world, world_between(victim->world, 0, UINT32_MAX), span_us);
    return true;
}

/* ---- Processes and clocks ---- */

static void thaw(struct world *world, void *subject, uint64_t detail)
{
    (void)detail;
    struct machine *machine = subject;
    world->faults_active--;
    if (!--machine->freezes)
        world_trace(world, TRACE_EVENTS, "%s thaws", machine->name);
    machine_wake(machine);
}

bool fault_freeze(struct machine *victim, uint64_t span_us)
{
    victim->freezes++;
    damage_note_stall(victim, span_us);
    faults_end_with(thaw, victim, span_us, 0);
    return true;
}

static void set_clock_back(struct world *world, void *subject, uint64_t jump_us)
{
    ((struct machine *)subject)->wall_offset_us -= (int64_t)jump_us;
    world->faults_active--;
}

/* Up to a year, either way. */
static uint64_t choose_jump_us(struct world *world)
{
    uint64_t jump_us = world_between(world, 1, UINT64_C(1) << world_between(world, 18, 45));
    return world_one_in(world, 2) ? jump_us : -jump_us;
}

static void step_clock(struct machine *victim, uint64_t jump_us, uint64_t span_us)
{
    struct world *world = victim->world;
    victim->clock_stepped = true;
    victim->wall_offset_us += (int64_t)jump_us;
    world_trace(world, TRACE_EVENTS, "%s's clock jumps by %" PRId64 " ms", victim->name,
                (int64_t)jump_us / 1000);
    faults_end_with(set_clock_back, victim, span_us, jump_us);
}

bool fault_clock_jump(struct machine *victim, uint64_t span_us)
{
    step_clock(victim, choose_jump_us(victim->world), span_us);
    return true;
}

/* A wrong time server: all its machines, or most, step alike. */
bool fault_clocks_step(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    uint64_t jump_us = choose_jump_us(world);
    bool total = world_one_in(world, 2);
    for (unsigned i = 0; i < world->machine_count; i++)
        if (total || !world_one_in(world, 3))
            step_clock(world->machines[i], jump_us, span_us);
    return true;
}

static void restart(struct world *world, void *subject, uint64_t detail)
{
    struct machine *machine = subject;
    world->faults_active--;
    if (machine->stopping)
        faults_end_with(restart, machine, RESTART_POLL_US, detail);
    else
        machine_start(machine);
}

bool faults_restart_after(struct machine *victim, uint64_t span_us)
{
    damage_note_stall(victim, span_us);
    faults_end_with(restart, victim, span_us, 0);
    return true;
}

bool fault_kill(struct machine *victim, uint64_t span_us)
{
    machine_kill(victim);
    return faults_restart_after(victim, span_us);
}

bool fault_power_cut(struct machine *victim, uint64_t span_us)
{
    machine_cut_power(victim);
    return faults_restart_after(victim, span_us);
}

bool fault_blackout(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    bool total = !world_one_in(world, 3);
    for (unsigned i = 0; i < world->machine_count; i++)
        if (total || world_one_in(world, 2))
            fault_power_cut(world->machines[i], world_between(world, 0, span_us / 2));
    return true;
}

bool fault_clean_stop(struct machine *victim, uint64_t span_us)
{
    machine_stop(victim);
    return faults_restart_after(victim, span_us);
}

static void skip_month(struct world *world, void *subject, uint64_t detail)
{
    (void)subject, (void)detail;
    world_trace(world, TRACE_EVENTS, "a month passes");
    world->skipped_us += MONTH_US;
    world->faults_active--;
}

bool fault_month_away(struct machine *victim, uint64_t span_us)
{
    if (victim->world->month_planned)
        return false;
    victim->world->month_planned = true;
    faults_end_with(skip_month, victim, ABSENCE_US / 2, 0);
    machine_kill(victim);
    damage_note_stall(victim, MONTH_US + ABSENCE_US + span_us);
    return faults_restart_after(victim, ABSENCE_US + span_us);
}

/* ---- Disks ---- */

static void mend_disk(struct world *world, void *subject, uint64_t detail)
{
    (void)detail;
    struct machine *machine = subject;
    world_trace(world, TRACE_EVENTS, "%s's disk is well", machine->name);
    machine_slow_disk(machine, 1);
    sim_disk_set_full(machine->disk, false);
    world_schedule(world, NOTICE_US, faults_end, NULL, 0);
}

bool fault_slow_disk(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    uint64_t sync_us =
        world_span(world, world->settings.scenario == SCENARIO_chaos ? SECOND_US : 8 * SECOND_US);
    machine_slow_disk(victim, 1 + (unsigned)(sync_us / world->settings.sync_us));
    damage_note_stall(victim, span_us + 4 * sync_us);
    faults_end_with(mend_disk, victim, span_us, 0);
    return true;
}

bool fault_full_disk(struct machine *victim, uint64_t span_us)
{
    sim_disk_set_full(victim->disk, true);
    faults_end_with(mend_disk, victim, span_us, 0);
    return true;
}

static void release_disk(struct world *world, void *subject, uint64_t detail)
{
    struct machine *machine = subject;
    sim_disk_set_hung(machine->disk, --machine->disk_hangs);
    machine_wake(machine);
    faults_end(world, subject, detail);
}

bool fault_hang_disk(struct machine *victim, uint64_t span_us)
{
    sim_disk_set_hung(victim->disk, ++victim->disk_hangs);
    damage_note_stall(victim, span_us);
    faults_end_with(release_disk, victim, span_us, 0);
    return true;
}

/* A failed sync, or a volume mounted anew: what was not synced goes, without a reboot. */
static void remount(struct machine *victim)
{
    machine_kill(victim);
    sim_disk_crash(victim->disk, SIM_POWER_CUT);
    damage_note(victim, DAMAGE_REBOOT);
}

/* At times the others' storage fails too, or only their processes. */
bool fault_remount(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    bool shared = world_one_in(world, 3);
    for (unsigned i = 0; i < world->machine_count; i++) {
        struct machine *machine = world->machines[i];
        if (machine == victim || (shared && world_one_in(world, 2)))
            remount(machine);
        if (machine == victim || shared)
            fault_kill(machine, world_between(world, 0, span_us));
    }
    return true;
}

void faults_destroy(struct machine *victim)
{
    machine_cut_power(victim);
    damage_note(victim, DAMAGE_WIPE);
    victim->retired = true;
}

bool fault_lose_hints(struct machine *victim, uint64_t span_us)
{
    victim->loses_hints = true;
    damage_note_lost_hints(victim->world);
    return fault_kill(victim, span_us);
}

/* ---- The plan ---- */

void faults_strike(struct machine *victim, enum fault_kind kind, uint64_t span_us)
{
#define FAULT_FUNCTION(name) fault_##name,
    static bool (*const functions[])(struct machine *, uint64_t) = {FAULTS(FAULT_FUNCTION)};
    struct world *world = victim->world;
    if (!functions[kind](victim, span_us))
        return;
    world->coverage->faults[kind]++;
    expectation_note_fault(world);
    world_trace(world, TRACE_EVENTS, "** %s %s, %" PRIu64 " ms", settings_fault_name(kind),
                victim->name, span_us / MILLISECOND_US);
}

struct machine *faults_primary(struct world *world)
{
    const struct machine *informant = faults_victim(world);
    if (!informant->store)
        return NULL;
    struct node_partition view;
    node_partition(informant->node,
                   (uint32_t)world_between(world, 0, world->settings.partitions - 1), &view);
    for (unsigned i = 0; view.primary && i < world->machine_count; i++)
        if (world->machines[i]->id == view.primary && machine_is_member(world->machines[i]))
            return world->machines[i];
    return NULL;
}

/* Most faults are aimed at a primary, since that is where the protocol is hardest. */
static struct machine *choose_victim(struct world *world)
{
    struct machine *primary = world_one_in(world, 2) ? faults_primary(world) : NULL;
    return primary ? primary : faults_victim(world);
}

static void strike(struct world *world, void *subject, uint64_t kind)
{
    if (world->faults_barred) {
        world_schedule(world, world_span(world, 100 * MILLISECOND_US) + RESTART_POLL_US, strike,
                       subject, kind);
        return;
    }
    world->faults_planned--;
    uint64_t span_us = world_span(world, SPAN_MAX_US);
    if (world_one_in(world, 2))
        span_us += 600 * MILLISECOND_US;
    faults_strike(choose_victim(world), (enum fault_kind)kind, span_us);
    clients_rouse(world, span_us);
    clients_rouse(world, span_us / 2);
}

void faults_plan(struct world *world)
{
    const struct settings *settings = &world->settings;
    enum fault_kind kinds[FAULT_COUNT];
    unsigned count = 0;
    for (unsigned kind = 0; kind < FAULT_COUNT; kind++)
        if (settings->faults[kind])
            kinds[count++] = kind;
    uint64_t round_us = 3 * (settings->latency_us + settings->sync_us);
    uint64_t delay_us = 0;
    for (unsigned i = 0; count && i < settings->fault_count; i++) {
        /* A fault often falls into the recovery from the one before. */
        if (i && world_one_in(world, 3))
            delay_us += world_span(world, 800 * MILLISECOND_US);
        else
            delay_us = world_between(world, 0, settings->duration_ms * MILLISECOND_US);
        clients_rouse(world, delay_us);
        world->faults_planned++;
        world_schedule(world, delay_us + world_span(world, round_us), strike, NULL,
                       kinds[world_between(world, 0, count - 1)]);
    }
}

const char *faults_last(struct world *world)
{
    return world->faults_planned || world->faults_active ? "one lasts" : NULL;
}

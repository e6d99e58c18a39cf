#include "operators.h"

#include <stdlib.h>

#include "damage.h"
#include "evictions.h"
#include "faults.h"
#include "machine.h"
#include "ring/members.h"

#define JOINS_MAX 4
#define POLL_US (5 * MILLISECOND_US)
#define RELINK_US (2 * SECOND_US)
#define POLLS_MAX 1000

static bool stays(const struct machine *machine)
{
    return machine_is_member(machine) && !machine->leaving && machine->id;
}

static unsigned count_staying(const struct world *world)
{
    unsigned count = 0;
    for (unsigned i = 0; i < world->machine_count; i++)
        count += stays(world->machines[i]);
    return count;
}

/* Whether a running node has the other's address, as a seed or a member. */
static bool knows(const struct machine *machine, const struct machine *other)
{
    bool known = false;
    for (size_t i = 0; i < machine->config.ring.seed_count; i++)
        known |= machine->seeds[i] == other->address;
    size_t count;
    struct ring_member *members = ring_members(node_ring(machine->node), false, &count);
    for (size_t i = 0; i < count; i++)
        known |= members[i].id == other->id;
    free(members);
    return known;
}

/* No member dials a router, or a node that has yet to join, so each must know one that stays. */
static bool would_strand(const struct machine *victim)
{
    const struct world *world = victim->world;
    for (unsigned i = 0; i < world->machine_count; i++) {
        const struct machine *outsider = world->machines[i];
        bool stranded = outsider->node && !outsider->retired && (outsider->router || !outsider->id);
        for (unsigned j = 0; stranded && j < world->machine_count; j++) {
            const struct machine *other = world->machines[j];
            stranded = other == victim || !stays(other) || !knows(outsider, other);
        }
        if (stranded)
            return true;
    }
    return false;
}

/* ---- Members ---- */

/* An operator repeats a command until it is accepted and saved. */
static bool done(const struct ring *ring, enum ring_verdict verdict)
{
    return (verdict == RING_ACCEPTED || verdict == RING_NODE_IS_GONE) && ring_changes_saved(ring);
}

static bool remove_lost_node(struct machine *machine, struct ring *ring)
{
    return done(ring, ring_remove(ring, machine->lost_id, true));
}

static bool write_off_lost_nodes(struct machine *machine, struct ring *ring)
{
    const struct world *world = machine->world;
    bool all = true;
    for (unsigned i = 0; i < world->machine_count; i++)
        if (world->machines[i]->lost_id)
            all &= done(ring, ring_write_off(ring, world->machines[i]->lost_id));
    return all;
}

/* A node that lost its disk waits outside the ring until this is done. */
void operators_recover(struct world *world)
{
    /*
     * On a node that is cut off it gives up what the rest have, being a command "that says what
     * will be lost and asks". This operator reads that, and waits for the links.
     */
    if (damage_broke_majority(world))
        world_run(world, RELINK_US);
    for (unsigned i = 0; damage_broke_majority(world) && i < world->machine_count; i++) {
        struct machine *machine = world->machines[i];
        if (machine_is_member(machine) && machine->id && !machine->leaving)
            machine->operator_command = write_off_lost_nodes;
    }
}

void operators_write_off(struct machine *machine, uint64_t id)
{
    machine->lost_id = id;
    machine->operator_command = write_off_lost_nodes;
    for (unsigned i = 0; machine->operator_command && !machine->world->failed; i++) {
        if (i == POLLS_MAX)
            world_fail(machine->world, "%s does not write a lost node off", machine->name);
        world_run(machine->world, POLL_US);
    }
    machine->lost_id = 0;
}

bool fault_lose_disk(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    bool known_to_all = victim->index < world->settings.nodes && !world->settings.early;
    if (!damage_can_spare_disk(world) || !known_to_all || victim->lost_id || victim->leaving)
        return false;
    machine_cut_power(victim);
    damage_note(victim, DAMAGE_WIPE);
    struct machine *heir = faults_victim(world);
    if (heir != victim && !heir->lost_id && !heir->leaving &&
        count_staying(world) > world->settings.replicas && !would_strand(victim)) {
        victim->retired = true;
        heir->operator_command = remove_lost_node;
        heir->lost_id = victim->id;
        return true;
    }
    machine_wipe(victim);
    return faults_restart_after(victim, span_us);
}

bool fault_join(struct machine *victim, uint64_t span_us)
{
    (void)span_us;
    struct world *world = victim->world;
    if (world->machine_count >= world->settings.nodes + JOINS_MAX)
        return false;
    machine_start(machine_new(world, false));
    if (world_one_in(world, 3))
        machine_start(machine_new(world, false));
    return true;
}

static bool ask_to_leave(struct machine *machine, struct ring *ring)
{
    (void)machine;
    return ring_leave(ring, true) == RING_ACCEPTED && ring_changes_saved(ring);
}

bool fault_leave(struct machine *victim, uint64_t span_us)
{
    (void)span_us;
    struct world *world = victim->world;
    unsigned staying = count_staying(world);
    unsigned needed = world->settings.faults[FAULT_lose_disk] ? world->settings.replicas : 1;
    if (staying <= needed || victim->lost_id || !stays(victim) || would_strand(victim))
        return false;
    damage_note_members(world, staying - 1);
    victim->leaving = true;
    victim->operator_command = ask_to_leave;
    return true;
}

static void switch_off(struct world *world, void *subject, uint64_t detail)
{
    struct machine *machine = subject;
    machine->retired = true;
    machine_kill(machine);
    faults_end(world, subject, detail);
}

static bool remove_unreachable(struct machine *machine, struct ring *ring)
{
    struct world *world = machine->world;
    if (world->now_us > machine->operator_until_us)
        return true;
    for (unsigned i = 0; i < world->machine_count; i++) {
        struct machine *other = world->machines[i];
        if (!machine->host.cuts_from[i] || !stays(other) || other->lost_id || would_strand(other) ||
            ring_remove(ring, other->id, false) != RING_ACCEPTED)
            continue;
        world_trace(world, TRACE_EVENTS, "%s removes %s", machine->name, other->name);
        world->coverage->removals++;
        damage_note_members(world, count_staying(world) - 1);
        if (damage_can_spare_disk(world))
            damage_note(other, DAMAGE_WIPE);
        else /* "lost if all the nodes that hold its hint lose their data or are removed" */
            damage_note_lost_hints(world);
        other->leaving = true;
        other->operator_command = NULL;
        faults_end_with(switch_off, other, machine->operator_until_us - world->now_us + SECOND_US,
                        0);
        machine->lost_id = other->id;
        machine->operator_command = remove_lost_node;
        break;
    }
    return false;
}

void operators_remove_unreachable(struct machine *machine, uint64_t span_us)
{
    machine->operator_command = remove_unreachable;
    machine->operator_until_us = machine->world->now_us + span_us;
}

/* During a split, an operator on either side tries to remove a node that seems dead from there. */
bool fault_rash_remove(struct machine *victim, uint64_t span_us)
{
    if (victim->operator_command || victim->lost_id || victim->leaving ||
        !damage_can_spare_disk(victim->world))
        return false;
    operators_remove_unreachable(victim, span_us);
    return fault_split(victim, span_us);
}

/* ---- The number of replicas ---- */

static bool set_replicas(struct machine *machine, struct ring *ring)
{
    if (!machine->wanted_replicas)
        return ring_changes_saved(ring);
    if (ring_set_replicas(ring, machine->wanted_replicas, true) != RING_ACCEPTED)
        return machine->world->now_us > machine->operator_until_us;
    machine->wanted_replicas = 0;
    return false;
}

void operators_set_replicas(struct machine *machine, unsigned replicas, uint64_t span_us)
{
    damage_note_members(machine->world, replicas);
    machine->wanted_replicas = replicas;
    machine->operator_command = set_replicas;
    machine->operator_until_us = machine->world->now_us + span_us;
}

/* At times a second operator asks another member for the other number. */
bool fault_new_replicas(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    const unsigned numbers[] = {world->settings.other_replicas, world->settings.replicas};
    if (victim->operator_command || !victim->node)
        return false;
    bool back = ring_replicas(node_ring(victim->node)) == numbers[0];
    operators_set_replicas(victim, numbers[back], span_us);
    struct machine *rival = faults_victim(world);
    if (!rival->operator_command && world_one_in(world, 3))
        operators_set_replicas(rival, numbers[!back], span_us);
    return true;
}

/* ---- Options ---- */

static bool restart_now(struct machine *victim)
{
    return world_one_in(victim->world, 2) ? fault_kill(victim, 1) : fault_clean_stop(victim, 1);
}

static void swap_policies(struct machine *machine)
{
    const struct policies *policies = machine->world->settings.policies;
    machine->policies = &policies[machine->policies == policies];
}

bool fault_new_policies(struct machine *victim, uint64_t span_us)
{
    (void)span_us;
    swap_policies(victim);
    return restart_now(victim);
}

static void reload_later(struct world *world, void *subject, uint64_t detail)
{
    swap_policies(subject);
    machine_reload(subject);
    faults_end(world, subject, detail);
}

/* The victim at once and, in half of the cases, the others and the routers soon after. */
bool fault_reload(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    bool all = world_one_in(world, 2);
    for (unsigned i = 0; i < world->machine_count; i++)
        if (all || world->machines[i] == victim)
            faults_end_with(reload_later, world->machines[i],
                            world->machines[i] == victim ? 0 : world_span(world, span_us), 0);
    return true;
}

static void give_room(struct world *world, void *subject, uint64_t detail)
{
    struct machine *machine = subject;
    machine->disk_limit_kb = 0;
    if (machine->memory_only)
        machine->memory_kb = AMPLE_MEMORY_KB;
    restart_now(machine);
    faults_end(world, subject, detail);
}

static bool ring_evicts(const struct settings *settings)
{
    return settings->memory_only || settings->disk_limit_kb;
}

bool fault_limit_disk(struct machine *victim, uint64_t span_us)
{
    if (ring_evicts(&victim->world->settings) || victim->memory_only)
        return false;
    victim->disk_limit_kb = 1 + (unsigned)world_span(victim->world, 64);
    faults_end_with(give_room, victim, span_us, 0);
    return restart_now(victim);
}

bool fault_diskless_join(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    if (ring_evicts(&world->settings) || world->machine_count >= world->settings.nodes + JOINS_MAX)
        return false;
    struct machine *joiner = machine_new(world, false);
    joiner->memory_only = true;
    joiner->memory_kb = TIGHT_MEMORY_KB;
    machine_start(joiner);
    faults_end_with(give_room, joiner, span_us, 0);
    return true;
}

void operators_make_room(struct world *world)
{
    for (unsigned i = 0; i < world->machine_count; i++) {
        struct machine *machine = world->machines[i];
        if (!evictions_exhausted(machine))
            continue;
        world_trace(world, TRACE_EVENTS, "%s is given twice the room", machine->name);
        if (machine->config.memory_only) {
            machine->memory_kb *= 2;
            store_set_memory(machine->store, (uint64_t)machine->memory_kb << 10);
        } else {
            machine->disk_limit_kb *= 2;
            machine_kill(machine);
            machine_start(machine);
        }
    }
}

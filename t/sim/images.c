#include "images.h"

#include <stdlib.h>

#include "base/check.h"
#include "damage.h"
#include "disk.h"
#include "faults.h"
#include "health.h"
#include "machine.h"

#define POLL_US (50 * MILLISECOND_US)
#define POLLS_MAX 60

struct image {
    enum image_kind kind;
    struct sim_disk *disk; /* NULL stands for an empty one */
    struct buffer record;
};

const char *images_name(enum image_kind kind)
{
    static const char *const names[] = {"running_copy", "stopped_copy", "lone_founder",
                                        "empty_store",  "old_record",   "nothing"};
    return names[kind];
}

void images_drop(struct machine *machine)
{
    if (!machine->image)
        return;
    sim_disk_free(machine->image->disk);
    buffer_free(&machine->image->record);
    free(machine->image);
    machine->image = NULL;
}

enum image_kind images_choose(struct world *world)
{
    enum image_kind kind = world_between(world, 0, IMAGE_KIND_COUNT - 1);
    return kind == IMAGE_FOUNDER ? IMAGE_RUNNING : kind;
}

void images_take(struct machine *machine, enum image_kind kind)
{
    images_drop(machine);
    struct image *image = machine->image = must_calloc(1, sizeof *image);
    image->kind = kind;
    buffer_put(&image->record, machine->record.bytes, machine->record.size);
    if (kind >= IMAGE_NO_STORE)
        return;
    world_trace(machine->world, TRACE_EVENTS, "%s's disk is copied", machine->name);
    image->disk = sim_disk_copy(machine->disk);
    sim_disk_crash(image->disk, world_one_in(machine->world, 2) ? SIM_KILL : SIM_POWER_CUT);
}

void images_restore(struct machine *machine)
{
    struct world *world = machine->world;
    struct image *image = machine->image;
    expectation_note_fault(world);
    if (world_one_in(world, 2))
        machine_cut_power(machine);
    else
        machine_kill(machine);
    world_trace(world, TRACE_EVENTS, "%s's disk is put back: %s", machine->name,
                images_name(image->kind));
    world->coverage->images[image->kind]++;
    if (image->kind != IMAGE_OLD_RECORD)
        damage_note(machine, DAMAGE_WIPE);
    if (image->kind <= IMAGE_NO_STORE)
        machine_replace_disk(machine, image->disk);
    image->disk = NULL;
    if (image->kind == IMAGE_EMPTY) {
        machine_wipe(machine);
    } else if (image->kind != IMAGE_NO_STORE) {
        machine->record.size = 0;
        buffer_put(&machine->record, image->record.bytes, image->record.size);
    }
    machine->seedless = machine->index == 0 && world_one_in(world, 2);
    images_drop(machine);
}

/* ---- In chaos ---- */

static void await_links(struct world *world, void *subject, uint64_t polls)
{
    struct machine *victim = subject;
    machine_start(victim);
    if (polls < POLLS_MAX && !health_linked(victim)) {
        world_schedule(world, POLL_US, await_links, victim, polls + 1);
        return;
    }
    world->faults_barred = false;
    world->faults_active--;
}

static bool may_restore(const struct machine *victim)
{
    return victim->image && !victim->retired && !victim->leaving && !victim->lost_id &&
           damage_can_spare_disk(victim->world);
}

static void restore_at_once(struct world *world, void *subject, uint64_t detail)
{
    (void)detail;
    struct machine *victim = subject;
    world->faults_planned--;
    if (!may_restore(victim) || world->faults_barred)
        return;
    images_restore(victim);
    faults_restart_after(victim, world_span(world, SECOND_US));
}

/* Whether every node that it will meet has seen it run since the copy was made. */
static bool known_to_be_old(const struct machine *victim)
{
    const unsigned *faults = victim->world->settings.faults;
    enum image_kind kind = victim->image->kind;
    /* An empty store is what the founder began with, and it "takes itself for the whole ring". */
    bool founder = ring_identity(node_ring(victim->node))->founder == victim->id;
    return (kind == IMAGE_STOPPED || (kind == IMAGE_NO_STORE && !founder)) && !faults[FAULT_join] &&
           !faults[FAULT_diskless_join] && !faults[FAULT_lose_disk];
}

/*
 * A node "is found out by any peer that has seen it restart or sync a write since". Unless all
 * have, the others are left in peace until it has met them. Its refill gets no such grace.
 */
static void restore_when_calm(struct world *world, void *subject, uint64_t polls)
{
    struct machine *victim = subject;
    bool calm = !world->faults_active && !health_unsettled(world);
    if (!calm && polls < POLLS_MAX) {
        world_schedule(world, POLL_US, restore_when_calm, victim, polls + 1);
    } else if (!calm || !may_restore(victim)) {
        world->faults_planned--;
    } else if (known_to_be_old(victim)) {
        faults_strike(faults_victim(world), FAULT_isolate, 2 * SECOND_US);
        world_schedule(world, world_between(world, 0, 2 * SECOND_US), restore_at_once, victim, 0);
    } else {
        world->faults_planned--;
        images_restore(victim);
        world->faults_barred = true;
        faults_end_with(await_links, victim, world_span(world, SECOND_US), 0);
    }
}

static void copy_when_stopped(struct world *world, void *subject, uint64_t span_us)
{
    struct machine *victim = subject;
    if (victim->stopping) {
        world_schedule(world, POLL_US, copy_when_stopped, victim, span_us);
        return;
    }
    if (victim->id)
        images_take(victim, victim->node ? IMAGE_RUNNING : IMAGE_STOPPED);
    machine_start(victim);
    world->faults_active--;
    world_schedule(world, span_us, restore_when_calm, victim, 0);
}

bool fault_roll_back(struct machine *victim, uint64_t span_us)
{
    struct world *world = victim->world;
    if (!victim->store || victim->memory_only)
        return false;
    enum image_kind kind = images_choose(world);
    world->faults_planned++;
    if (!victim->image && kind == IMAGE_STOPPED) {
        machine_stop(victim);
        faults_end_with(copy_when_stopped, victim, POLL_US, span_us);
        return true;
    }
    if (!victim->image)
        images_take(victim, kind);
    world_schedule(world, span_us, restore_when_calm, victim, 0);
    return true;
}

#include "damage.h"

#include <limits.h>

#include "base/check.h"
#include "health.h"
#include "machine.h"

#define LOSSES_MAX 256
#define POLL_US (100 * MILLISECOND_US)

/* The ring's wounds just after a fault. */
struct loss {
    uint64_t time_us, healed_us;
    uint64_t stalled_us; /* until then, the wounded synced on time */
    unsigned reboots, wipes, copies;
};

struct damage {
    struct wound {
        enum damage_kind kind;
        uint64_t stalled_us, recovered_us;
    } wounds[WORLD_MACHINES_MAX];
    struct loss losses[LOSSES_MAX];
    unsigned loss_count;
    unsigned fewest_members;
    uint64_t stalled_us; /* the least over the open wounds */
    bool wounded, hints_lost;
};

struct damage *damage_new(void)
{
    struct damage *damage = must_calloc(1, sizeof *damage);
    damage->fewest_members = UINT_MAX;
    return damage;
}

/* From a write's reply until it is synced at the latest, on a well machine. */
static uint64_t unsynced_span_us(const struct settings *settings, enum durability durability)
{
    /* It may have to wait for a turn and for the sync before its own, and a reply travels. */
    uint64_t span_us = NODE_TICK_MS * MILLISECOND_US +
                       3 * (settings->sync_us + settings->batch_us + settings->latency_us);
    return durability == DURABILITY_ONE_ASYNC
               ? span_us
               : span_us + settings->flush_interval_ms * MILLISECOND_US;
}

static unsigned fewest_owners(const struct world *world)
{
    unsigned members = world->damage->fewest_members;
    return members < world->settings.replicas ? members : world->settings.replicas;
}

/* The replicas that an acknowledged write has reached at least. */
static unsigned copies(const struct world *world)
{
    return fewest_owners(world) / 2 + 1;
}

static unsigned count_wounds(const struct world *world, enum damage_kind kind)
{
    unsigned count = 0;
    for (unsigned i = 0; i < world->machine_count; i++)
        count += world->damage->wounds[i].kind == kind;
    return count;
}

static void poll_wounds(struct world *world, void *subject, uint64_t detail)
{
    struct damage *damage = subject;
    damage->wounded = world->faults_active || health_unsettled(world);
    if (damage->wounded) {
        world_schedule(world, POLL_US, poll_wounds, damage, detail);
        return;
    }
    for (unsigned i = 0; i < world->machine_count; i++)
        damage->wounds[i].kind = DAMAGE_NONE;
    for (unsigned i = 0; i < damage->loss_count; i++)
        if (damage->losses[i].healed_us == HISTORY_NEVER)
            damage->losses[i].healed_us = world_time_us(world);
}

void damage_note_stall(struct machine *machine, uint64_t span_us)
{
    struct wound *wound = &machine->world->damage->wounds[machine->index];
    uint64_t now_us = world_time_us(machine->world);
    if (now_us > wound->recovered_us)
        wound->stalled_us = now_us;
    uint64_t recovered_us =
        now_us + span_us + unsynced_span_us(&machine->world->settings, DURABILITY_BUFFERED);
    if (recovered_us > wound->recovered_us)
        wound->recovered_us = recovered_us;
}

static void record_loss(struct world *world)
{
    struct damage *damage = world->damage;
    uint64_t now_us = world_time_us(world);
    if (!damage->loss_count || damage->losses[damage->loss_count - 1].time_us != now_us)
        damage->loss_count++;
    CHECK(damage->loss_count <= LOSSES_MAX);
    damage->losses[damage->loss_count - 1] = (struct loss){
        .time_us = now_us,
        .healed_us = HISTORY_NEVER,
        .stalled_us = damage->stalled_us,
        .reboots = count_wounds(world, DAMAGE_REBOOT),
        .wipes = count_wounds(world, DAMAGE_WIPE),
        .copies = copies(world),
    };
}

void damage_note(struct machine *machine, enum damage_kind kind)
{
    struct world *world = machine->world;
    struct damage *damage = world->damage;
    struct wound *wound = &damage->wounds[machine->index];
    if (world->settings.memory_only)
        kind = DAMAGE_WIPE;
    if (kind == DAMAGE_EXIT || !machine_is_member(machine))
        return;
    if (!damage->wounded) {
        damage->wounded = true;
        damage->stalled_us = UINT64_MAX;
        world_schedule(world, POLL_US, poll_wounds, damage, 0);
    }
    if (kind > wound->kind)
        wound->kind = kind;
    damage_note_stall(machine, 0);
    if (wound->stalled_us < damage->stalled_us)
        damage->stalled_us = wound->stalled_us;
    record_loss(world);
}

void damage_note_lost_hints(struct world *world)
{
    world->damage->hints_lost = true;
}

void damage_note_members(struct world *world, unsigned count)
{
    if (count < world->damage->fewest_members)
        world->damage->fewest_members = count;
}

bool damage_can_spare_disk(const struct world *world)
{
    return count_wounds(world, DAMAGE_WIPE) + 1 < copies(world);
}

bool damage_broke_majority(const struct world *world)
{
    for (unsigned i = 0; i < world->damage->loss_count; i++) {
        const struct loss *loss = &world->damage->losses[i];
        if (loss->wipes && 2 * (loss->reboots + loss->wipes) >= fewest_owners(world))
            return true;
    }
    return false;
}

/* Whether every copy of some acknowledged write may be gone. */
static bool defeats(const struct loss *loss, enum durability durability)
{
    unsigned synced = durability == DURABILITY_QUORUM ? loss->copies : durability == DURABILITY_ONE;
    return loss->reboots + loss->wipes >= loss->copies && loss->wipes >= synced;
}

void damage_permit_losses(struct world *world, char *key, struct policy policy)
{
    struct operation operation = {.key = key, .verb = OP_ROLLBACK, .fate = FATE_DOUBTFUL};
    for (unsigned i = 0; i < world->damage->loss_count; i++) {
        const struct loss *loss = &world->damage->losses[i];
        if (!defeats(loss, policy.durability))
            continue;
        operation.from_us = loss->time_us;
        operation.until_us = loss->healed_us;
        /* The one replica that syncs at once may be the one that was wiped. */
        uint64_t span_us = unsynced_span_us(&world->settings,
                                            loss->wipes ? DURABILITY_BUFFERED : policy.durability);
        bool total = loss->wipes >= loss->copies || loss->stalled_us < span_us;
        operation.amount = total ? 0 : loss->stalled_us - span_us;
        history_add(&world->history, &operation);
        world->coverage->rollbacks++;
    }
}

bool damage_spares_hints(const struct world *world, struct policy policy)
{
    return !world->damage->hints_lost && !(policy.write_quorum == 1 && world->damage->loss_count);
}

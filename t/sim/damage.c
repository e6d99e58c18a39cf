#include "damage.h"

#include <limits.h>
#include <sys/param.h>

#include "base/check.h"
#include "core/replica/partition.h"
#include "health.h"
#include "machine.h"

#define LOSSES_MAX 256
#define PLACED_PARTITIONS_MAX 8
#define EVERY_MACHINE UINT64_MAX
#define POLL_US (100 * MILLISECOND_US)

/* The ring's wounds just after a fault. */
struct loss {
    uint64_t time_us, healed_us;
    uint64_t stalled_us;      /* until then, the wounded synced on time */
    uint64_t rebooted, wiped; /* a bit for each machine */
    unsigned copies;
    bool placed; /* `owners` held at the time */
};

struct damage {
    struct wound {
        enum damage_kind kind;
        uint64_t stalled_us, recovered_us;
        bool closed; /* nothing syncs its journal until a store is opened on it */
    } wounds[WORLD_MACHINES_MAX];
    struct loss losses[LOSSES_MAX];
    unsigned loss_count;
    unsigned fewest_members;
    uint64_t stalled_us; /* the least over the open wounds */
    bool wounded, hints_lost;
    /* As first placed: a bit for each machine, how many machines there were, and until when. */
    uint64_t owners[PLACED_PARTITIONS_MAX];
    unsigned placed_machines;
    uint64_t placed_until_us;
    uint64_t cutoff_us[PLACED_PARTITIONS_MAX]; /* when it last went on without absent hints */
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

static uint64_t wounded_by(const struct world *world, enum damage_kind kind)
{
    uint64_t machines = 0;
    for (unsigned i = 0; i < world->machine_count; i++)
        if (world->damage->wounds[i].kind == kind)
            machines |= machine_bit(world->machines[i]);
    return machines;
}

static unsigned count_of(uint64_t machines)
{
    return (unsigned)__builtin_popcountll(machines);
}

void damage_note_placement(struct world *world)
{
    struct damage *damage = world->damage;
    if (world->settings.partitions > PLACED_PARTITIONS_MAX)
        return;
    for (uint32_t partition = 0; partition < world->settings.partitions; partition++)
        damage->owners[partition] = health_owners(world, partition);
    damage->placed_machines = world->machine_count;
    damage->placed_until_us = HISTORY_NEVER;
}

static void end_placement(struct world *world)
{
    world->damage->placed_until_us = MIN(world->damage->placed_until_us, world_time_us(world));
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
    if (now_us > wound->recovered_us && !wound->closed)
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
        .rebooted = wounded_by(world, DAMAGE_REBOOT),
        .wiped = wounded_by(world, DAMAGE_WIPE),
        .placed =
            now_us <= damage->placed_until_us && world->machine_count == damage->placed_machines,
        .copies = copies(world),
    };
}

void damage_note(struct machine *machine, enum damage_kind kind)
{
    struct world *world = machine->world;
    struct damage *damage = world->damage;
    struct wound *wound = &damage->wounds[machine->index];
    damage_note_stall(machine, 0);
    wound->closed = true;
    if (kind == DAMAGE_WIPE)
        end_placement(world);
    if (machine->config.memory_only)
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
    if (wound->stalled_us < damage->stalled_us)
        damage->stalled_us = wound->stalled_us;
    record_loss(world);
}

void damage_note_replay(struct machine *machine)
{
    machine->world->damage->wounds[machine->index].closed = false;
}

void damage_note_lost_hints(struct world *world)
{
    world->damage->hints_lost = true;
}

void damage_note_members(struct world *world, unsigned count)
{
    end_placement(world);
    if (count < world->damage->fewest_members)
        world->damage->fewest_members = count;
}

bool damage_can_spare_disk(const struct world *world)
{
    return count_of(wounded_by(world, DAMAGE_WIPE)) + 1 < copies(world);
}

bool damage_broke_majority(const struct world *world)
{
    for (unsigned i = 0; i < world->damage->loss_count; i++) {
        const struct loss *loss = &world->damage->losses[i];
        if (loss->wiped && 2 * count_of(loss->rebooted | loss->wiped) >= fewest_owners(world))
            return true;
    }
    return false;
}

/*
 * Whether every copy of some acknowledged write may be gone, if only `owners` had any. This is the
 * table under "Durability", and "Surviving both at once takes `--durability quorum`."
 */
static bool defeats(const struct loss *loss, uint64_t owners, enum durability durability)
{
    unsigned synced = durability == DURABILITY_QUORUM ? loss->copies : durability == DURABILITY_ONE;
    return count_of((loss->rebooted | loss->wiped) & owners) >= loss->copies &&
           count_of(loss->wiped & owners) >= synced;
}

/* The least that any node has asked for such keys. */
static struct policy weakest_policy(const struct world *world, enum key_class class)
{
    struct policy policy = policies_for(&world->settings.policies[0], class);
    struct policy other = policies_for(&world->settings.policies[world->policies_mixed], class);
    policy.durability = MIN(policy.durability, other.durability);
    if (other.write_quorum == 1)
        policy.write_quorum = 1;
    return policy;
}

/* A write in flight beside it may have come after it, and have been answered first. */
static bool overlapped(const struct history *history, const struct operation *write)
{
    for (const struct operation *other = history->operations;
         other < history->operations + history->count; other++)
        if (other != write && other->verb < OP_EVICTION && !operation_only_reads(other) &&
            other->from_us <= write->until_us && other->until_us >= write->from_us &&
            strcmp(other->key, write->key) == 0)
            return true;
    return false;
}

/* "A request carries the settings of the node that it entered by": the last safe one stays. */
static uint64_t last_safe_write_us(const struct world *world, const char *key,
                                   const struct loss *loss, uint64_t owners)
{
    const struct operation *last = NULL;
    for (size_t i = 0; world->policies_mixed && i < world->history.count; i++) {
        const struct operation *write = &world->history.operations[i];
        if (write->verb >= OP_SET && write->verb <= OP_DECREMENT && write->fate == FATE_ANSWERED &&
            write->reply == REPLY_OK && write->until_us < loss->time_us &&
            !defeats(loss, owners, write->durability) && strcmp(write->key, key) == 0)
            last = write;
    }
    if (!last)
        return 0;
    return overlapped(&world->history, last) ? last->from_us : last->until_us + 1;
}

/*
 * "Writes that the durability mode allows a fault to lose may be undone until the ring has settled
 * again". Once a majority of the owners have lost their disks, "acknowledged writes may be lost,
 * and deleted items may return".
 */
void damage_permit_losses(struct world *world, char *key, enum key_class class)
{
    const struct damage *damage = world->damage;
    enum durability durability = weakest_policy(world, class).durability;
    for (const struct loss *loss = damage->losses; loss < damage->losses + damage->loss_count;
         loss++) {
        uint64_t owners =
            loss->placed ? damage->owners[world_partition_of(world, key)] : EVERY_MACHINE;
        if (!defeats(loss, owners, durability))
            continue;
        /* The one replica that syncs at once may be the one that was wiped. */
        unsigned wipes = count_of(loss->wiped & owners);
        uint64_t span_us =
            unsynced_span_us(&world->settings, wipes ? DURABILITY_BUFFERED : durability);
        bool total = wipes >= loss->copies || loss->stalled_us < span_us;
        history_add(
            &world->history,
            &(struct operation){.key = key,
                                .verb = OP_ROLLBACK,
                                .fate = FATE_DOUBTFUL,
                                .from_us = loss->time_us,
                                .until_us = loss->healed_us,
                                .amount = MAX(total ? 0 : loss->stalled_us - span_us,
                                              last_safe_write_us(world, key, loss, owners))});
        world->coverage->rollbacks++;
    }
}

void damage_watch_cutoffs(struct machine *machine)
{
    struct node *node = machine->node;
    if (node->counters.hint_cutoffs == machine->hint_cutoffs)
        return;
    machine->hint_cutoffs = node->counters.hint_cutoffs;
    for (uint32_t i = 0; i < MIN(node->identity.partitions, PLACED_PARTITIONS_MAX); i++) {
        const struct replica *replica = &node->partitions[i].replica;
        if (node->partitions[i].primary && replica->accepted.stamp > replica->committed)
            machine->world->damage->cutoff_us[i] = world_time_us(machine->world);
    }
}

/* "Past `--tombstone-limit`, it may also be lost if all those nodes are away". */
static bool cut_off(const struct world *world, const char *key)
{
    uint32_t partition = world_partition_of(world, key);
    uint64_t cutoff_us =
        partition < PLACED_PARTITIONS_MAX ? world->damage->cutoff_us[partition] : 0;
    for (size_t i = 0; cutoff_us && i < world->history.count; i++) {
        const struct operation *write = &world->history.operations[i];
        if (write->fate == FATE_DEGRADED && write->from_us < cutoff_us &&
            strcmp(write->key, key) == 0)
            return true;
    }
    return false;
}

/* "A degraded write is lost if all the nodes that hold its hint lose their data or are removed". */
bool damage_spares_hints(const struct world *world, const char *key, enum key_class class)
{
    const struct damage *damage = world->damage;
    struct policy policy = weakest_policy(world, class);
    for (unsigned i = 0; i < damage->loss_count; i++)
        if (policy.write_quorum == 1 ||
            defeats(&damage->losses[i], EVERY_MACHINE, policy.durability))
            return false;
    return !damage->hints_lost && !cut_off(world, key);
}

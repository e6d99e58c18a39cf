#include "expectation.h"

#include <sys/param.h>

#include "evictions.h"
#include "machine.h"

/* "A ring of N nodes or fewer has no stand-ins, so it degrades only with W or R below a majority."
 */
static bool has_stand_ins(const struct machine *machine, struct policy policy)
{
    const struct settings *settings = &machine->world->settings;
    return machine->most_members > settings_least_replicas(settings) ||
           settings_weak_reads(settings, policy) || settings_weak_writes(settings, policy);
}

static const char *wrongly_degraded(const struct machine *machine, struct policy policy, bool reads)
{
    if (!has_stand_ins(machine, policy))
        return "an answer was degraded on a ring of no more than N nodes";
    if (!policy.siblings &&
        (reads ? policy.degrade != DEGRADE_ALL : policy.degrade == DEGRADE_NONE))
        return "an answer was degraded although the policy forbids that";
    return NULL;
}

/*
 * "These times count from the fault, and add to what a command waits anyway behind others in its
 * pipeline": four hops and a sync for each.
 */
static uint64_t pipeline_us(const struct settings *settings)
{
    uint64_t hop_us = settings->latency_us + settings->batch_us;
    return (settings->depth - 1) * (4 * hop_us + settings->sync_us);
}

void expectation_note_fault(struct world *world)
{
    if (!world->expectation.struck_us)
        world->expectation.struck_us = world_time_us(world);
}

static bool disks_full(const struct world *world)
{
    bool full = world->expectation.disks_full;
    for (unsigned i = 0; i < world->machine_count; i++)
        full |= evictions_exhausted(world->machines[i]);
    return full;
}

const char *expectation_broken(const struct machine *machine, const struct operation *operation,
                               enum key_class class, enum status status)
{
    const struct world *world = machine->world;
    const struct expectation *expectation = &world->expectation;
    bool reads = operation_only_reads(operation);
    bool plain = operation->verb == OP_GET || operation_is_blind(operation);
    /* "A degraded write, a delete too, is refused when its holders have no room for hints." */
    bool needs_room = !reads && (operation->verb != OP_DELETE || operation->unordered);
    struct policy earlier = machine_earlier_policy(machine, class, operation->from_us);
    const char *fault =
        operation->fate == FATE_DEGRADED && wrongly_degraded(machine, earlier, reads)
            ? wrongly_degraded(machine, machine_policy(machine, class), reads)
            : NULL;
    if (fault)
        return fault;
    if (status == STATUS_OVER_QUOTA && (class != KEY_PREFIXED || !world->settings.quota_kb))
        return "a key without a quota was refused for one";
    if (status_lacks_space(status) && !needs_room)
        return "a read or a delete was refused for want of space";
    /* "Other commands that were in flight at that moment may get `SERVER_ERROR`." */
    if ((expectation->exempt & machine_bit(machine)) ||
        operation->from_us < expectation->since_us ||
        !(expectation->all_succeed || (plain && expectation->plain_succeed)))
        return NULL;
    /* "writes get `SERVER_ERROR out of memory storing object`; reads and deletes go on." */
    if (status == STATUS_NO_SPACE && disks_full(world))
        return NULL;
    if (operation->fate != FATE_ANSWERED)
        return "a command failed or was degraded where none may";
    if (expectation->within_us &&
        world_time_us(world) - MAX(operation->from_us, expectation->struck_us) >
            expectation->within_us + pipeline_us(&world->settings))
        return "a command took too long";
    return NULL;
}
